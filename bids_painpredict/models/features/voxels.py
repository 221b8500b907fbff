"""Every voxel of the atlas."""

import numpy as np

from bids_painpredict.models.features.feature_set import (
    FeatureSet,
    positions_among,
    too_many_values,
)
from bids_painpredict.settings import Analysis
from bids_painpredict.study import Array, Atlas, Run, Study
from bids_painpredict.targets.kind import TargetKind


class Voxels(FeatureSet):
    name = "voxels"
    title = "Voxels"
    description = "the features came from each voxel's signal"
    signals = "voxels"
    needs_same_voxels = True
    ranks_regions = True

    @classmethod
    def fault(cls, study: Study, kind: TargetKind, analysis: Analysis) -> str | None:
        width = len(study.atlas.voxel_regions)
        return super().fault(study, kind, analysis) or too_many_values(
            "--features voxels", width, study
        )

    def series(self, study: Study, run: Run) -> Array:
        assert run.voxels is not None
        return np.asarray(run.voxels()[self.included[run.atlas.voxel_regions]]).T

    def signal_regions(self, atlas: Atlas) -> Array:
        return np.asarray(atlas.voxel_regions[self.included[atlas.voxel_regions]])

    def signal_of_voxel(self, atlas: Atlas) -> Array:
        return positions_among(self.included[atlas.voxel_regions])
