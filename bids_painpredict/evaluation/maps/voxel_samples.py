"""Every voxel's samples, which the searchlight and the GLM share."""

from dataclasses import dataclass

import numpy as np

from bids_painpredict.designs.registry import design_of
from bids_painpredict.evaluation.statistic import Statistic
from bids_painpredict.models.features.exclusion import included_regions
from bids_painpredict.models.features.voxels import Voxels
from bids_painpredict.settings import Analysis
from bids_painpredict.study import Array


@dataclass(frozen=True, eq=False)
class VoxelSamples:
    x: Array  # (voxels, rows), as `--features voxels` gives them, less each run's mean
    voxels: Array  # their positions among the atlas's voxels

    @classmethod
    def read(cls, statistic: Statistic, analysis: Analysis) -> "VoxelSamples":
        study = statistic.study
        included = included_regions(study.atlas, analysis.exclude_regions)
        design = design_of(study)
        window = design.window(study, np.arange(len(statistic.targets)), analysis)
        extractor = Voxels(included, design.sampling(window, Voxels.signals))
        voxels = np.flatnonzero(included[study.atlas.voxel_regions])
        x = np.empty((len(voxels), len(statistic.targets)), np.float32)
        for run, rows, _ in study.split_by_run(np.arange(x.shape[1])):
            samples = extractor.of_run(study, run)
            x[:, rows] = (samples - samples.mean(axis=0)).T
        return cls(x, voxels)
