"""The paper's clusters, which each run's own ratings pick. They are circular."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from bids_painpredict.designs.design import Sampling
from bids_painpredict.models.features.cluster_means import (
    LEAST_SAMPLES_TO_CORRELATE,
    ClusterMeans,
    correlation_map,
)
from bids_painpredict.models.training import Training
from bids_painpredict.settings import Analysis
from bids_painpredict.signals.clusters import find_clusters
from bids_painpredict.study import Array, Run, Study
from bids_painpredict.targets.kind import TargetKind


@dataclass(frozen=True, eq=False)
class OwnClusters(ClusterMeans):
    signs: Mapping[Run, Array]

    name = "own-clusters"
    title = "Own clusters"
    description = (
        "voxels that correlated with the same run's ratings at |r| ≥ {min_correlation:g}, in "
        "face-connected clusters of at least {min_cluster_mm3:g} mm³, were averaged into a "
        "positive and a negative signal per region (Prato et al., 2009); this selection is "
        "circular (Kriegeskorte et al., 2009)"
    )
    circular = True

    @classmethod
    def fault(cls, study: Study, kind: TargetKind, analysis: Analysis) -> str | None:
        fault = super().fault(study, kind, analysis)
        if not fault and np.bincount(study.run_of_row).max() < LEAST_SAMPLES_TO_CORRELATE:
            return "--features own-clusters needs three samples or more in a run. Choose clusters."
        return fault

    @classmethod
    def _learns_from(cls, training: Training) -> list[Array]:
        every = training.circular_targets
        return [training.study.ratings[:, None] if every is None else every]

    @classmethod
    def _choose(cls, training: Training, sampling: Sampling) -> list[Self]:
        (targets,), rule = cls._learns_from(training), training.signals
        picks: list[dict[Run, Array]] = [{} for _ in targets.T]
        for run, places, own_rows in training.study.split_by_run(np.arange(len(targets))):
            rated = np.isfinite(targets[places, 0])
            r = correlation_map(run, own_rows[rated], targets[places][rated], sampling.window)
            for signs, column in zip(picks, r.T, strict=True):
                signs[run] = find_clusters(
                    column, rule.min_correlation, run.atlas, rule.min_cluster_mm3
                )
        return [cls(training.included, sampling, signs) for signs in picks]

    def signs_in(self, run: Run) -> Array:
        return self.signs[run]
