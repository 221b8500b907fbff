"""Clusters of voxels that follow the target: chosen in training, or by a run's own ratings."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from bids_painpredict.designs.catalogue import design_of
from bids_painpredict.designs.design import Sampling, Window
from bids_painpredict.models.features.feature_set import FeatureSet, positions_among
from bids_painpredict.models.training import Training
from bids_painpredict.settings import Analysis
from bids_painpredict.signals import correlations
from bids_painpredict.signals.correlations import (
    Membership,
    cluster_of_voxel,
    correlate,
    find_clusters,
    fisher_z,
)
from bids_painpredict.signals.scaling import centre_within
from bids_painpredict.study import Array, Atlas, Run, Study, fingerprint, groups_of
from bids_painpredict.study.arrays import distinct_columns
from bids_painpredict.target_kinds import TargetKind

MIN_SAMPLES_TO_CORRELATE = 3
# The first is the rule; the rest serve data too weak to pass it anywhere.
T_THRESHOLDS = (2.0, 1.5, 1.0, 0.5, 0.0)
MIN_SHARE_OF_REGIONS = 0.1  # that must have a cluster, for a threshold to serve


def correlation_map(
    run: Run,
    rows: Array,
    targets: Array,
    window: Window,
    min_samples: int = MIN_SAMPLES_TO_CORRELATE,
) -> Array:
    """r (voxels, columns) between a run's voxels and its targets at `rows`."""
    assert run.voxels is not None
    sampler, usable = design_of(run).usable_sampler(run, rows, window)
    if usable.sum() < min_samples:
        return np.zeros((len(run.atlas.voxel_regions), targets.shape[1]), np.float32)
    return correlations.correlate(run.voxels(), sampler, targets[usable])


class ClusterMeans(FeatureSet):
    """Two signals for each region: the means of its positive and of its negative clusters."""

    kernel = "gaussian"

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
    def membership_in(self, run: Run) -> Membership:
        """The voxels of each of a run's signals."""

    def _membership(self, signs: Array, atlas: Atlas) -> Membership:
        """`signs` has +1 or -1 for each voxel of a cluster, else 0; or a column per selection."""
        signals = self._signal_of_voxel(signs.reshape(len(signs), -1), atlas)
        return Membership.of(signals, 2 * int(self.included.sum()))

    def _signal_of_voxel(self, signs: Array, atlas: Atlas) -> Array:
        cluster = cluster_of_voxel(signs, atlas)
        if self.included.all():
            return cluster
        return np.where(cluster >= 0, positions_among(np.repeat(self.included, 2))[cluster], -1)

    def series(self, study: Study, run: Run) -> Array:
        assert run.voxels is not None
        # Among images, which voxels are empty throughout would depend on the other images.
        return self.membership_in(run).means(run.voxels(), design_of(run).has_time_series)

    def signal_names(self, atlas: Atlas) -> list[str]:
        return list(np.array(correlations.cluster_names(atlas))[np.repeat(self.included, 2)])

    def signal_regions(self, atlas: Atlas) -> Array:
        return np.repeat(np.flatnonzero(self.included), 2)


@dataclass(frozen=True, eq=False)
class GroupClusters(ClusterMeans):
    """Clusters that the training people share."""

    signs: Array  # (voxels,), or (voxels, selections)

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
        return [training.rows, _blind_targets(training)]

    @classmethod
    def _choose(cls, training: Training, sampling: Sampling) -> list["GroupClusters"]:
        atlas, included = training.study.atlas, training.included
        min_mm3 = training.signals.min_cluster_mm3
        maps = _t_maps(training) * included[atlas.voxel_regions]
        signs = [_adaptive_clusters(t, atlas, included, min_mm3) for t in maps]
        if len(signs) == 1:
            return [GroupClusters(included, sampling, signs[0])]
        every = GroupClusters(included, sampling, np.ascontiguousarray(np.transpose(signs)))
        return [_OneOfMany(included, sampling, one, every, i) for i, one in enumerate(signs)]

    def membership_in(self, run: Run) -> Membership:
        return self.memo.get(Membership, partial(self._membership, self.signs, run.atlas))

    @property
    def selected_signs(self) -> Array:
        return self.signs

    def signal_of_voxel(self, atlas: Atlas) -> Array:
        return self._signal_of_voxel(self.signs, atlas)


@dataclass(frozen=True, eq=False)
class _OneOfMany(GroupClusters):
    """One permutation's clusters. Those of all are averaged in one pass over a run's voxels."""

    every: GroupClusters
    place: int

    def mean_responses(self, study: Study, run: Run) -> Array:
        responses = self.every.mean_responses(study, run)
        return responses.reshape(len(responses), self.every.signs.shape[1], -1)[:, self.place]

    def of_run(self, study: Study, run: Run) -> Array:
        features = self.every.remembered(study, run)
        return features.reshape(len(features), self.every.signs.shape[1], -1)[:, self.place]


def _blind_targets(training: Training) -> Array:
    """Targets that hold nothing of the conditions that training is blind to."""
    if not training.is_blind:
        return training.targets
    return centre_within(training.targets, training.groups)


def _t_maps(training: Training) -> Array:
    """(columns, voxels): a one-sample t over the training people's Fisher-z maps."""
    study, window = training.study, training.window
    maps, targets = [], _blind_targets(training)
    # Two samples give only a sign, which would drown longer runs' maps. So it is a last resort.
    longest = np.bincount(study.run_of_row[training.rows]).max()
    min_samples = MIN_SAMPLES_TO_CORRELATE if longest >= MIN_SAMPLES_TO_CORRELATE else 2
    for places in groups_of(training.units):
        rows, unit_targets = training.rows[places], targets[places]
        key = "z", study, window, min_samples, fingerprint(rows, unit_targets)
        find = partial(_mean_z_map, study, rows, unit_targets, window, min_samples)
        maps.append(training.memo.get(key, find))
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


def _mean_z_map(
    study: Study, rows: Array, targets: Array, window: Window, min_samples: int
) -> Array:
    """(columns, voxels): Fisher's z between voxels and targets, averaged over the rows' runs."""
    if targets.shape[1] > 1:
        # A flip of the targets only flips their map, and many permutations give the same targets.
        deviations = targets - targets.mean(axis=0)
        signs = np.sign(deviations[(deviations != 0).argmax(axis=0), range(targets.shape[1])])
        firsts, places = distinct_columns((deviations * signs).astype(np.float32))
        if len(firsts) < len(signs):
            distinct = targets[:, firsts] * signs[firsts]
            maps = _mean_z_map(study, rows, distinct, window, min_samples)[places]
            return np.multiply(maps, signs[:, None].astype(np.float32), out=maps)
    if not design_of(study).has_time_series:
        # Images keep their level, and a run may have only one, so a person's count together.
        images = [run.voxels()[:, at] for run, _, at in study.split_by_run(rows) if run.voxels]
        order = np.argsort(study.run_of_row[rows], kind="stable")
        r = correlate(np.hstack(images), np.arange(len(rows)), targets[order])
        return np.ascontiguousarray(fisher_z(r).T, np.float32)
    total = sum(
        len(places) * fisher_z(correlation_map(run, own_rows, targets[places], window, min_samples))
        for run, places, own_rows in study.split_by_run(rows)
    )
    return np.ascontiguousarray(np.transpose(total) / len(rows), np.float32)


def _adaptive_clusters(t: Array, atlas: Atlas, included: Array, min_mm3: float) -> Array:
    """Each voxel's sign, under the highest threshold at which enough regions have a cluster."""
    for threshold in T_THRESHOLDS:
        signs = find_clusters(t, threshold, atlas, min_mm3)
        covered = np.count_nonzero(np.bincount(atlas.voxel_regions[signs != 0]))
        if covered >= MIN_SHARE_OF_REGIONS * included.sum():
            return signs
    return find_clusters(t, 0.0, atlas, 0.0)


@dataclass(frozen=True, eq=False)
class OwnClusters(ClusterMeans):
    """Each run's clusters by its own ratings, as in Prato et al. (2009). That is circular."""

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
        if not fault and np.bincount(study.run_of_row).max() < MIN_SAMPLES_TO_CORRELATE:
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

    def membership_in(self, run: Run) -> Membership:
        return self._membership(self.signs[run], run.atlas)
