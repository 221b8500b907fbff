"""Each region's mean signal."""

import numpy as np

from bids_painpredict.models.features.feature_set import FeatureSet, positions_among
from bids_painpredict.study import Array, Atlas, Run, Study


class Regions(FeatureSet):
    name = "regions"
    title = "Region means"
    description = "the features came from each region's mean signal"
    ranks_regions = True

    def series(self, study: Study, run: Run) -> Array:
        return run.regions[:, self.included]

    def signal_names(self, atlas: Atlas) -> list[str]:
        return [atlas.regions[region] for region in np.flatnonzero(self.included)]

    def signal_regions(self, atlas: Atlas) -> Array:
        return np.flatnonzero(self.included)

    def signal_of_voxel(self, atlas: Atlas) -> Array:
        return np.asarray(positions_among(self.included)[atlas.voxel_regions])
