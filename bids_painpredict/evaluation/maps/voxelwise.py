"""Maps with a test at every voxel: a searchlight, and the mass-univariate GLM.

Nearby spheres share most of their voxels, and folds share most of their rows. So one Gram matrix
per fold serves a whole tile of centres, and a sphere costs only a small Cholesky solve.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import lapack
from scipy.spatial import KDTree
from scipy.special import stdtrit

from bids_painpredict.designs.registry import design_of
from bids_painpredict.evaluation.folds import Fold
from bids_painpredict.evaluation.maps.correction import (
    ALPHA,
    MaxTest,
    Part,
    TestedMap,
    discoveries,
    t_values,
)
from bids_painpredict.evaluation.statistic import Statistic, rated_rows
from bids_painpredict.models.features.exclusion import included_regions
from bids_painpredict.models.features.means import Voxels
from bids_painpredict.models.training import independent_units
from bids_painpredict.parallel import run_jobs
from bids_painpredict.settings import Analysis, Execution
from bids_painpredict.signals.scaling import centre_within
from bids_painpredict.study import Array, Atlas, groups_of

TILE = 4  # voxels along each side
MAX_VOXELS_PER_SPHERE = 600
VOXELS_PER_JOB = 512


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


def sphere_size(atlas: Atlas, radius: float) -> int:
    """About how many voxels a whole sphere holds."""
    return min(round(4 / 3 * np.pi * radius**3 / atlas.grid.voxel_mm3), len(atlas.voxel_regions))


@dataclass(frozen=True, eq=False)
class Searchlight:
    """Ridge in each sphere. Its penalty is the Gram matrix's mean diagonal, so nothing is tuned."""

    samples: VoxelSamples
    statistic: Statistic
    folds: Sequence[Fold]
    radius: float

    @cached_property
    def _indices(self) -> Array:
        return np.argwhere(self.statistic.study.atlas.labels > 0)[self.samples.voxels]

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self._indices @ self.statistic.study.atlas.grid.affine[:3, :3].T)

    @cached_property
    def _y(self) -> Array:
        targets = self.statistic.targets
        runs = rated_rows(self.statistic.study.run_of_row, targets)
        return centre_within(self.statistic.kind.encode(targets), runs).astype(np.float32)

    @cached_property
    def _rated_tests(self) -> list[Array]:
        return [fold.test[np.isfinite(self.statistic.targets[fold.test])] for fold in self.folds]

    @cached_property
    def _trains(self) -> Array:
        """Whether each fold trains on the rows that each other fold holds out."""
        firsts = [fold.test[0] for fold in self.folds]
        return np.array([np.isin(firsts, fold.train) for fold in self.folds], np.float32)

    def tiles(self) -> list[Array]:
        cells = (self._indices // TILE).T
        return groups_of(np.ravel_multi_index(tuple(cells), cells.max(axis=1) + 1))

    def decide(self, centres: Array) -> Array:
        """Held-out decision values (rows, centres, outputs)."""
        # The slack keeps a voxel that lies on the sphere when the affine is stored in float32.
        spheres = self._tree.query_ball_point(self._tree.data[centres], self.radius + 1e-3)
        union = np.unique(np.concatenate(spheres))
        x = self.samples.x[union]
        parts = [x.take(rows, axis=1) for rows in self._rated_tests]
        grams = np.tensordot(self._trains, [part @ part.T for part in parts], 1)
        own = [part @ self._y[rows] for part, rows in zip(parts, self._rated_tests, strict=True)]
        crosses = np.tensordot(self._trains, own, 1)
        weights = np.zeros((len(grams), len(union), len(centres), self._y.shape[1]), np.float32)
        for centre, sphere in enumerate(spheres):
            places = np.searchsorted(union, sphere)
            systems = grams.take(places, axis=1).take(places, axis=2)
            diagonals = np.einsum("fii->fi", systems)
            diagonals += diagonals.mean(axis=1, keepdims=True) + 1e-30
            weights[:, places, centre] = [
                lapack.sposv(system.T, cross, lower=True, overwrite_a=True)[1]
                for system, cross in zip(systems, crosses[:, places], strict=True)
            ]
        decisions = np.zeros((x.shape[1], *weights.shape[2:]), np.float32)
        for fold, fitted in zip(self.folds, weights, strict=True):
            decisions[fold.test] = np.tensordot(x.take(fold.test, axis=1), fitted, (0, 0))
        return decisions


def searchlight_map(
    samples: VoxelSamples,
    statistic: Statistic,
    folds: Sequence[Fold],
    analysis: Analysis,
    execution: Execution,
) -> TestedMap:
    light = Searchlight(samples, statistic, folds, analysis.searchlight_radius)
    test, tiles = MaxTest.draw(statistic, analysis.random_seed, held_out=True), light.tiles()
    found = test.conclude(run_jobs(_score_tile, (light, test), tiles, execution, "searchlight"))
    order = np.argsort(np.concatenate(tiles))
    return TestedMap(found.scores[order], found.p_values[order], found.threshold, found.nulls)


def _score_tile(shared: tuple[Searchlight, MaxTest], centres: Array) -> Part:
    light, test = shared
    return test.score(light.statistic.kind.decode(light.decide(centres)))


@dataclass(frozen=True)
class Glm:
    """Arrays are (voxels, outputs). With more than two classes, each stands against the rest."""

    slopes: Array
    t: Array
    degrees: int  # the fewest over the outputs
    correlations: TestedMap

    @property
    def bonferroni_threshold(self) -> float:
        return float(stdtrit(self.degrees, 1 - ALPHA / 2 / self.t.size))

    @property
    def fdr_threshold(self) -> float:
        return float(np.abs(self.t[discoveries(self.t, self.degrees)]).min(initial=np.inf))


def glm_map(samples: VoxelSamples, statistic: Statistic, seed: int, execution: Execution) -> Glm:
    regressors = statistic.kind.regressors(statistic.targets)
    starts = range(0, len(samples.x), VOXELS_PER_JOB)
    parts: list[Part] = []
    second_levels = []
    for regressor in regressors.T:
        single = Statistic(statistic.study, regressor)
        # One seed gives every class the same draws, so that the correction spans them all.
        test = MaxTest.draw(single, seed, held_out=False)
        parts += run_jobs(_score_voxels, (samples, test), starts, execution, "GLM")
        second_levels.append(_second_level(_slopes(samples.x, single)))
    slopes, t, degrees = zip(*second_levels, strict=True)
    found = test.conclude(parts)
    scores, p_values = (each.reshape(len(t), -1).T for each in (found.scores, found.p_values))
    correlations = replace(found, scores=scores, p_values=p_values)
    return Glm(np.transpose(slopes), np.transpose(t), min(degrees), correlations)


def _score_voxels(shared: tuple[VoxelSamples, MaxTest], start: int) -> Part:
    samples, test = shared
    return test.score(samples.x[start : start + VOXELS_PER_JOB].T)


def _slopes(x: Array, statistic: Statistic) -> Array:
    """(units, voxels) for each person, or each run of a lone person. Each run has its own level."""
    study, rated = statistic.study, np.flatnonzero(np.isfinite(statistic.targets))
    slopes = []
    for places in groups_of(independent_units(study, rated)):
        rows = rated[places]
        y = centre_within(statistic.targets[rows], groups_of(study.run_of_row[rows]))
        if y.any():
            slopes.append(x.take(rows, axis=1) @ (y / (y @ y)).astype(np.float32))
    return np.reshape(slopes, (-1, len(x))).astype(float)


def _second_level(slopes: Array) -> tuple[Array, Array, int]:
    count, total = len(slopes), slopes.sum(axis=0)
    if count < 2:
        return total, np.zeros_like(total), 0
    error = slopes.std(axis=0, ddof=1) / np.sqrt(count)
    return total / count, t_values(total / count, error), count - 1
