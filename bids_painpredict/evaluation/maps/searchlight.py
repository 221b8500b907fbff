"""A searchlight: ridge regression in a sphere around each voxel, scored on held-out rows.

Nearby spheres share most of their voxels, and folds share most of their rows. So one Gram matrix
per fold serves a whole tile of centres, and a sphere costs only a small Cholesky solve.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import lapack
from scipy.spatial import KDTree

from bids_painpredict.evaluation.folds import Fold
from bids_painpredict.evaluation.maps.correction import MaxTest, Part, TestedMap
from bids_painpredict.evaluation.maps.voxel_samples import VoxelSamples
from bids_painpredict.evaluation.statistic import Statistic, rated_rows
from bids_painpredict.parallel import run_jobs
from bids_painpredict.settings import Analysis, Execution
from bids_painpredict.signals.scaling import centre_within
from bids_painpredict.study import Array, Atlas, groups_of

TILE = 4  # voxels along each side
MOST_VOXELS_PER_SPHERE = 600


def sphere_size(atlas: Atlas, radius: float) -> int:
    """About how many voxels a whole sphere holds."""
    return min(round(4 / 3 * np.pi * radius**3 / atlas.grid.voxel_mm3), len(atlas.voxel_regions))


@dataclass(frozen=True, eq=False)
class Searchlight:
    """The penalty is the mean diagonal of a sphere's training Gram matrix, so nothing is tuned."""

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
    found = test.conclude(run_jobs(_score, (light, test), tiles, execution, "searchlight"))
    order = np.argsort(np.concatenate(tiles))
    return TestedMap(found.scores[order], found.p_values[order], found.threshold, found.nulls)


def _score(shared: tuple[Searchlight, MaxTest], centres: Array) -> Part:
    light, test = shared
    return test.score(light.statistic.kind.decode(light.decide(centres)))
