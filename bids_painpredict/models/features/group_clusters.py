"""Clusters that the training people's maps agree on."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from bids_painpredict.designs.design import Sampling, Window
from bids_painpredict.designs.registry import design_of
from bids_painpredict.models.features.cluster_means import ClusterMeans, correlation_map
from bids_painpredict.models.features.feature_set import positions_among
from bids_painpredict.models.training import Training
from bids_painpredict.signals.clusters import cluster_of_voxel, correlate, find_clusters
from bids_painpredict.signals.connectivity import fisher_z
from bids_painpredict.study import Array, Atlas, Run, Study, fingerprint, groups_of

# The first is the rule; the rest serve data too weak to pass it anywhere.
T_THRESHOLDS = (2.0, 1.5, 1.0, 0.5, 0.0)
LEAST_SHARE_OF_REGIONS = 0.1


@dataclass(frozen=True, eq=False)
class GroupClusters(ClusterMeans):
    signs: Array

    name = "clusters"
    title = "Voxel clusters"
    description = (
        "voxels were selected inside each fold, by a one-sample t over the training data's "
        f"Fisher-z maps of correlation with the target (|t| ≥ {T_THRESHOLDS[0]:g}, lowered in "
        "steps where too few regions passed), kept in face-connected clusters of at least "
        "{min_cluster_mm3:g} mm³, and averaged into a positive and a negative signal per region "
        "(after Prato et al., 2009)"
    )
    selects_in_each_fold = True
    needs_same_voxels = True
    ranks_regions = True

    @classmethod
    def _learns_from(cls, training: Training) -> list[Array]:
        return [training.rows, training.targets]

    @classmethod
    def _choose(cls, training: Training, sampling: Sampling) -> list["GroupClusters"]:
        atlas, included = training.study.atlas, training.included
        least_mm3 = training.signals.min_cluster_mm3
        maps = _t_maps(training) * included[atlas.voxel_regions]
        signs = [_adaptive_clusters(t, atlas, included, least_mm3) for t in maps]
        if len(signs) == 1:
            return [GroupClusters(included, sampling, signs[0])]
        every = GroupClusters(included, sampling, np.ascontiguousarray(np.transpose(signs)))
        return [_OneOfMany(included, sampling, own, every, i) for i, own in enumerate(signs)]

    def signs_in(self, run: Run) -> Array:
        return self.signs

    @property
    def selected_signs(self) -> Array:
        return self.signs

    def signal_of_voxel(self, atlas: Atlas) -> Array:
        cluster = cluster_of_voxel(self.signs, atlas)
        return np.where(cluster >= 0, positions_among(np.repeat(self.included, 2))[cluster], -1)


@dataclass(frozen=True, eq=False)
class _OneOfMany(GroupClusters):
    """One permutation's clusters. Those of all are averaged in one pass over a run's voxels."""

    every: GroupClusters
    place: int

    def of_run(self, study: Study, run: Run) -> Array:
        features = self.every.remembered(study, run)
        return features.reshape(len(features), self.every.signs.shape[1], -1)[:, self.place]


def _t_maps(training: Training) -> Array:
    """(columns, voxels): a one-sample t over the training people's Fisher-z maps."""
    study, window = training.study, training.window
    maps = []
    for places in groups_of(training.units):
        rows, own = training.rows[places], training.targets[places]
        key = "z", study, window, fingerprint(rows, own)
        maps.append(training.memo.get(key, partial(_mean_z_map, study, rows, own, window)))
    mean, squares, scratch = np.zeros((3, *maps[0].shape), np.float32)
    for z in maps:
        mean += z
    mean /= len(maps)
    if len(maps) > 1:
        for z in maps:
            squares += np.square(np.subtract(z, mean, out=scratch), out=scratch)
        spread = np.sqrt(squares / (len(maps) * (len(maps) - 1)))
    else:
        # With one map there is no spread over people, so the map's own stands in.
        spread = mean.std(axis=1, keepdims=True)
    return np.asarray(mean / np.maximum(spread, 1e-6))


def _mean_z_map(study: Study, rows: Array, targets: Array, window: Window) -> Array:
    if not design_of(study).has_time_series:
        # Images keep their level, and a run may have only one, so a person's count together.
        images = [run.voxels()[:, own] for run, _, own in study.split_by_run(rows) if run.voxels]
        order = np.argsort(study.run_of_row[rows], kind="stable")
        r = correlate(np.hstack(images), np.arange(len(rows)), targets[order])
        return np.ascontiguousarray(fisher_z(r).T, np.float32)
    total = sum(
        len(places) * fisher_z(correlation_map(run, own_rows, targets[places], window))
        for run, places, own_rows in study.split_by_run(rows)
    )
    return np.ascontiguousarray(np.transpose(total) / len(rows), np.float32)


def _adaptive_clusters(t: Array, atlas: Atlas, included: Array, least_mm3: float) -> Array:
    for threshold in T_THRESHOLDS:
        signs = find_clusters(t, threshold, atlas, least_mm3)
        covered = np.count_nonzero(np.bincount(atlas.voxel_regions[signs != 0]))
        if covered >= LEAST_SHARE_OF_REGIONS * included.sum():
            return signs
    return find_clusters(t, 0.0, atlas, 0.0)
