"""Every voxel of the atlas."""

import numpy as np

from bids_painpredict.models.features.feature_set import positions_among
from bids_painpredict.models.features.wide import WideFeatureSet
from bids_painpredict.study import Array, Atlas, Run, Study


class Voxels(WideFeatureSet):
    name = "voxels"
    title = "Voxels"
    description = "the features came from each voxel's signal"
    signals = "voxels"
    needs_same_voxels = True
    ranks_regions = True

    @staticmethod
    def count_signals(atlas: Atlas, included: Array) -> int:
        return int(included[atlas.voxel_regions].sum())

    def series(self, study: Study, run: Run) -> Array:
        assert run.voxels is not None
        return np.asarray(run.voxels()[self.included[run.atlas.voxel_regions]]).T

    def signal_regions(self, atlas: Atlas) -> Array:
        return np.asarray(atlas.voxel_regions[self.included[atlas.voxel_regions]])

    def signal_of_voxel(self, atlas: Atlas) -> Array:
        return positions_among(self.included[atlas.voxel_regions])
