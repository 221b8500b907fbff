"""What both kinds of cluster share: a positive and a negative signal for each region."""

from abc import abstractmethod

import numpy as np

from bids_painpredict.designs.design import Window
from bids_painpredict.designs.registry import design_of
from bids_painpredict.models.features.feature_set import FeatureSet
from bids_painpredict.settings import Analysis
from bids_painpredict.signals import clusters
from bids_painpredict.study import Array, Atlas, Run, Study
from bids_painpredict.targets.kind import TargetKind

LEAST_SAMPLES_TO_CORRELATE = 3


def correlation_map(run: Run, rows: Array, targets: Array, window: Window) -> Array:
    """r (voxels, columns) between a run's voxels and its targets at `rows`."""
    assert run.voxels is not None
    sampler, usable = design_of(run).usable_sampler(run, rows, window)
    if usable.sum() < LEAST_SAMPLES_TO_CORRELATE:
        return np.zeros((len(run.atlas.voxel_regions), targets.shape[1]), np.float32)
    return clusters.correlate(run.voxels(), sampler, targets[usable])


class ClusterMeans(FeatureSet):
    @classmethod
    def fault(cls, study: Study, kind: TargetKind, analysis: Analysis) -> str | None:
        option = f"--features {cls.name}"
        if cause := study.atlas.neighbour_fault(option):
            return f"{cause} Choose regions."
        if design_of(study).one_target_per_person or kind.outputs > 1:
            return f"{option} needs ratings or two classes within a scan. Choose voxels."
        if len(study.run_of_row) == len(study.participants):
            return f"{option} needs several samples of each person. Choose voxels."
        return super().fault(study, kind, analysis)

    @abstractmethod
    def signs_in(self, run: Run) -> Array:
        """+1 or -1 for each voxel of a cluster, else 0; or such a column for each selection."""

    def series(self, study: Study, run: Run) -> Array:
        assert run.voxels is not None
        signs = self.signs_in(run).reshape(len(run.atlas.voxel_regions), -1)
        # Among images, which voxels are empty throughout would depend on the other images.
        skip_empty = design_of(run).has_time_series
        means = clusters.cluster_means(run.voxels(), signs, run.atlas, skip_empty)
        return means[..., np.repeat(self.included, 2)].reshape(len(means), -1)

    def signal_names(self, atlas: Atlas) -> list[str]:
        return list(np.array(clusters.cluster_names(atlas))[np.repeat(self.included, 2)])

    def signal_regions(self, atlas: Atlas) -> Array:
        return np.repeat(np.flatnonzero(self.included), 2)
