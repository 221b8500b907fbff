"""Every fold, target and regulariser of a spectral machine from one Krylov basis per column.

Rows come in consecutive blocks, such as people. A fold is the tuple of blocks that it holds out,
and each (fold, target) pair is one column of a shared matrix product.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import repeat
from typing import Self

import numpy as np

from bids_painpredict.machines.filters import Filter, lanczos
from bids_painpredict.study import Array

Folds = Sequence[tuple[int, ...]]
MAX_SOLVED_TARGETS = 100
# An eigendecomposition serves all targets, and costs as much as Lanczos on one for this many rows,
# or features.
ROWS_PER_TARGET, FEATURES_PER_TARGET = 4, 8


@dataclass(frozen=True, eq=False)
class Mixing:
    """The linear combinations that make many targets from a few solved ones.

    A spectral filter is linear in the targets. So a thousand sign flips of n people need n solves.
    """

    matrix: Array  # (solved targets, targets)

    @cached_property
    def _pairs(self) -> Array:
        first, second = np.triu_indices(len(self.matrix))
        return np.asarray(self.matrix[first] * self.matrix[second])

    def sums(self, totals: Array, products: Array, grams: Array) -> Array:
        """The sums of f, f y and f^2 as (3, targets, candidates), from the solved targets' sums of
        f (candidates, solved), and of the products f y and f f (candidates, solved, solved)."""
        forms, upper = np.concatenate([products, grams]), np.triu_indices(len(self.matrix))
        folded = (forms + np.tril(forms, -1).mT)[:, *upper].astype(self.matrix.dtype, copy=False)
        sums = np.concatenate([totals @ self.matrix, folded @ self._pairs])
        return sums.reshape(3, len(totals), -1).mT


def as_mixtures(y: Array) -> tuple[Array, Mixing | None]:
    """A basis (rows, solved) of y (rows, targets) with its mixing, or y and None at high rank."""
    max_rank = min(y.shape[1] // 2, len(y) // ROWS_PER_TARGET, MAX_SOLVED_TARGETS)
    if max_rank < 2:
        return y, None
    sketch = (y @ _random_directions(y.shape[1], max_rank + 1, y.dtype)).astype(float)
    squares, rotation = np.linalg.eigh(sketch.T @ sketch)
    kept = squares > max(50 * np.finfo(y.dtype).eps, 1e-6) ** 2 * squares[-1]
    if not 0 < kept.sum() <= max_rank:
        return y, None
    solved = (sketch @ (rotation[:, kept] * np.sqrt(len(y) / squares[kept]))).astype(y.dtype)
    return solved, Mixing(solved.T @ y / len(y))


@lru_cache(maxsize=8)
def _random_directions(size: int, count: int, dtype: np.dtype[np.floating]) -> Array:
    return np.random.default_rng(0).standard_normal((size, count)).astype(dtype)


@dataclass(frozen=True)
class Path:
    """A vector for every target and candidate, each as a combination of a few basis vectors."""

    basis: Array  # (solved targets or 1, steps, size)
    loadings: Array  # (solved targets, candidates, steps)
    mixing: Mixing | None = None

    def averaged(self, weights: Array) -> Array:
        """The vectors (size, targets), averaged with `weights` (targets, candidates)."""
        weights, dtype = weights[..., : self.loadings.shape[1]], self.basis.dtype
        if self.mixing is None:
            loadings = np.vecmat(weights, self.loadings).astype(dtype)
            return np.asarray(np.vecmat(loadings, self.basis).T)
        used = weights.any(axis=0)
        solved = self.loadings[:, used].astype(dtype) @ self.basis
        shares = self.mixing.matrix[:, None] * weights.T[used].astype(dtype)
        return np.asarray(solved.reshape(-1, solved.shape[2]).T @ shares.reshape(-1, len(weights)))

    def sums(self, y: Array) -> Array:
        """The sums of f, f y and f^2 as (3, targets, candidates), where the vectors are
        predictions f of y (size, solved targets)."""
        if self.mixing is None:
            basis = self.basis.astype(float)
            return _sums(self.loadings, basis.sum(axis=2), np.matvec(basis, y.T), basis @ basis.mT)
        f = (self.loadings.astype(y.dtype) @ self.basis).swapaxes(0, 1)
        return self.mixing.sums(f.sum(axis=2), f @ y, f @ f.mT)


@dataclass(frozen=True)
class EigenPath:
    """As `Path`, where all targets share one basis, in which each candidate is diagonal."""

    basis: Array  # (eigenvalues, size)
    gains: Array  # (candidates, eigenvalues)
    coordinates: Array  # (eigenvalues, targets)

    def averaged(self, weights: Array) -> Array:
        gains = weights[:, : len(self.gains)].astype(self.gains.dtype) @ self.gains
        return np.asarray(self.basis.T @ (gains.T * self.coordinates))

    def sums(self, y: Array) -> Array:
        f = (self.basis.T * self.gains[:, None]) @ self.coordinates
        return np.array(
            [f.sum(axis=1), np.einsum("crt,rt->ct", f, y), np.einsum("crt,crt->ct", f, f)], float
        ).mT


def _sums(loadings: Array, totals: Array, products: Array, grams: Array) -> Array:
    """The sums of f, f y and f^2 as (..., 3, targets, candidates), from those of the predictions
    that the basis vectors make, and the loadings (..., targets, candidates, steps)."""
    squares = np.vecdot(loadings @ grams, loadings)
    return np.stack([np.matvec(loadings, totals), np.matvec(loadings, products), squares], axis=-3)


@dataclass(frozen=True)
class Solution:
    """One kernel's model of the training rows, and those of the inner folds."""

    model: Path | EigenPath | None  # of coefficients on the training rows, or of features' weights
    inner: Sequence[Path | EigenPath]  # of each inner fold's held-out predictions, or its weights
    sums: Array  # of the held-out f, f y and f^2: (inner folds, 3, targets, candidates)
    # (inner folds, targets, candidates): how far a held-out f could move if the solve went on.
    error_bounds: Array | None = None


def solve_dual(
    kernel: Array,
    y: Array,
    blocks: Sequence[slice],
    spectral: Filter,
    tolerance: float,
    centre: bool = False,
    mixing: Mixing | None = None,
    *,
    outer: Folds = ((),),
    with_bounds: bool = False,
    with_models: bool = True,
) -> list[Solution]:
    """Solve for coefficients on the rows, given their whole kernel matrix and y (rows, targets).

    Each of the `outer` folds gets a solution, whose inner folds hold out one more block each.
    With `centre`, each fold takes its own training mean off the targets and the predictions.
    """
    targets, every = y.shape[1], range(len(blocks))
    # Holding out a and then b trains the same model as holding out b and then a.
    inner = [{b: frozenset([*fold, b]) for b in every if b not in fold} for fold in outer]
    distinct = dict.fromkeys(fold for by_block in inner for fold in by_block.values())
    folds = [*distinct, *map(frozenset, outer if with_models else ())]
    trains = np.array([[block not in fold for block in every] for fold in folds])
    masks = np.repeat(trains, block_sizes(blocks), axis=1)
    shares = np.repeat(masks / masks.sum(axis=1, keepdims=True), targets, axis=0).astype(y.dtype)
    times_kernel = _product(kernel, blocks, np.repeat(trains, targets, axis=0))
    predicted: dict[tuple[int, int], list[Array]] = {
        (folds.index(fold), block): [] for by_block in inner for block, fold in by_block.items()
    }

    def centred(vectors: Array) -> Array:
        return vectors - np.vecdot(vectors, shares)[:, None] if centre else vectors

    def multiply(vectors: Array) -> Array:
        # The held-out entries of this product are the predictions, so they cost nothing more.
        product = centred(times_kernel(vectors))
        by_fold = product.reshape(len(folds), targets, -1)
        for (fold, block), steps in predicted.items():
            steps.append(by_fold[fold, :, blocks[block]].copy())
        product *= shares
        return product

    start = shares * centred(np.tile(y.T, (len(folds), 1)))
    enough = tolerance * np.linalg.norm(start, axis=1)
    krylov = lanczos(multiply, start, spectral.resolution, enough, spectral.max_steps)
    loadings = krylov.filtered(spectral.response)
    loadings = loadings.reshape(len(folds), targets, *loadings.shape[1:])
    bounds = None
    if with_bounds:
        residuals = krylov.residuals(spectral.resolutions).T.reshape(loadings.shape[:3])
        bounds = residuals * np.sqrt(masks.sum(axis=1))[:, None, None]
    solutions = []
    for final, by_block in enumerate(inner, len(distinct)):
        keys = [(folds.index(fold), block) for block, fold in by_block.items()]
        paths = [Path(np.stack(predicted[key], axis=1), loadings[key[0]], mixing) for key in keys]
        sums = [path.sums(y[blocks[block]]) for path, block in zip(paths, by_block, strict=True)]
        inner_bounds = None if bounds is None else bounds[[fold for fold, _ in keys]]
        model = None
        if with_models:
            basis = krylov.basis[final * targets : (final + 1) * targets]
            model = Path(basis.compress(masks[final], axis=2), loadings[final], mixing)
        solutions.append(Solution(model, paths, np.array(sums, float), inner_bounds))
    return solutions


def solve_by_eigenvectors(
    kernel: Array, y: Array, blocks: Sequence[slice], spectral: Filter, centre: bool = False
) -> Solution:
    """As `solve_dual`, for many targets on few rows: each fold's kernel is decomposed once."""
    paths, rows = [], np.arange(len(y))
    for held_out in [*blocks, None]:
        train = rows if held_out is None else np.delete(rows, held_out)
        matrix, targets = kernel[train] / len(train), y[train]
        if centre:
            matrix -= matrix.mean(axis=0)
            matrix -= matrix[:, train].mean(axis=1, keepdims=True)
            targets -= targets.mean(axis=0)
        eigenvalues, vectors = np.linalg.eigh(matrix[:, train])
        gains = spectral.response(np.clip(eigenvalues, 0, 1, dtype=float)).astype(y.dtype)
        basis = vectors.T / len(y) if held_out is None else vectors.T @ matrix[:, held_out]
        paths.append(EigenPath(basis, gains, vectors.T @ targets))
    *inner, model = paths
    sums = [path.sums(y[block]) for path, block in zip(inner, blocks, strict=True)]
    return Solution(model, inner, np.array(sums))


def _product(kernel: Array, blocks: Sequence[slice], trains: Array) -> Callable[[Array], Array]:
    """vectors @ kernel, for vectors that are zero in the blocks which they do not train on."""
    columns = len(trains)
    if columns <= 3:
        return lambda vectors: np.vecmat(vectors, kernel)
    users = [np.flatnonzero(block) for block in trains.T]
    width = _padded(max(map(len, users)))
    if width > 0.8 * _padded(columns):
        whole = np.zeros((_padded(columns), len(kernel)), kernel.dtype)

        def at_once(vectors: Array) -> Array:
            whole[:columns] = vectors
            return np.asarray((whole @ kernel)[:columns])

        return at_once
    panels = [np.zeros((width, size), kernel.dtype) for size in block_sizes(blocks)]

    def skipping_zeros(vectors: Array) -> Array:
        result = np.zeros_like(vectors)
        for rows, used, panel in zip(blocks, users, panels, strict=True):
            panel[: len(used)] = vectors[used, rows]
            result[used] += (panel @ kernel[rows])[: len(used)]
        return result

    return skipping_zeros


def block_sizes(blocks: Sequence[slice]) -> Array:
    return np.array([rows.stop - rows.start for rows in blocks])


def _padded(columns: int) -> int:
    """The next multiple of four: BLAS works on four rows at a time, and is slow on the rest."""
    return 4 * math.ceil(columns / 4)


@dataclass(frozen=True)
class Moments:
    """Sums over each block's rows."""

    sizes: Array  # (blocks,)
    sums: Array  # of y: (blocks, targets)
    squares: Array  # of y: (blocks, targets)
    totals: Array  # (kernels, blocks, features)
    crosses: Array  # with y: (kernels, blocks, targets, features)
    grams: Array  # (kernels, blocks, features, features)

    @classmethod
    def of(cls, features: Iterable[Array], y: Array, blocks: Sequence[slice]) -> Self:
        """The moments of each kernel's features (rows, features) and of y (rows, targets)."""
        sides = np.vstack([np.ones(len(y), y.dtype), y.T])
        crosses, grams = [], []
        for x in features:
            crosses.append([sides[:, rows] @ x[rows] for rows in blocks])
            grams.append([x[rows].T @ x[rows] for rows in blocks])
        sizes = block_sizes(blocks).astype(y.dtype)
        squares = np.array([np.square(y[rows]).sum(axis=0) for rows in blocks])
        sums, both = np.array([y[rows].sum(axis=0) for rows in blocks]), np.array(crosses)
        return cls(sizes, sums, squares, both[:, :, 0], both[:, :, 1:], np.array(grams))

    def scaled(self, factor: float) -> Self:
        """The moments of the features times `factor`."""
        totals, crosses = self.totals * factor, self.crosses * factor
        return replace(self, totals=totals, crosses=crosses, grams=self.grams * factor**2)

    def select(self, kernels: Array, targets: Array) -> Self:
        if (len(kernels), len(targets)) == self.crosses.shape[::2]:
            return self
        crosses = self.crosses[kernels][:, :, targets]
        totals, grams = self.totals[kernels], self.grams[kernels]
        sums, squares = self.sums[:, targets], self.squares[:, targets]
        return type(self)(self.sizes, sums, squares, totals, crosses, grams)

    def training_means(self, sums: Array) -> Array:
        """Means over each fold's training rows (kernels, folds, ...), from sums by block.

        Fold b holds out block b, and the last fold holds out none.
        """
        trains = 1 - np.eye(len(self.sizes) + 1, len(self.sizes), dtype=sums.dtype)
        shares = trains / np.maximum(trains @ self.sizes, 1)[:, None]
        means = shares @ sums.reshape(*sums.shape[:2], -1)
        return np.asarray(means.reshape(len(sums), len(shares), *sums.shape[2:]))


def solve_primal(
    moments: Moments,
    spectral: Filter,
    tolerance: float,
    centre: bool = False,
    mixing: Mixing | None = None,
) -> list[Solution]:
    """Solve for each kernel's weights on its features, with options as in `solve_dual`."""
    operators, start = map(moments.training_means, (moments.grams, moments.crosses))
    squares = moments.training_means(moments.squares[None])
    if centre:
        means, y_means = map(moments.training_means, (moments.totals, moments.sums[None]))
        operators -= means[..., None] * means[..., None, :]
        start -= y_means[..., None] * means[..., None, :]
        moments = _measured_from(moments, means[:, :-1])
    targets, size = start.shape[2:]
    if targets * FEATURES_PER_TARGET > size:
        eigenvalues, vectors = np.linalg.eigh(operators)
        responses = np.moveaxis(spectral.response(np.clip(eigenvalues, 0, 1, dtype=float)), 0, 2)
        paths = responses[:, :, None].astype(start.dtype) * (start @ vectors)[..., None, :]
        bases = vectors.mT[:, :, None]
    else:
        # A residual r moves the predictions by at most r / sqrt(resolution).
        enough = tolerance * np.sqrt(spectral.resolution * squares)
        krylov = lanczos(
            lambda vectors: (vectors.reshape(start.shape) @ operators).reshape(vectors.shape),
            start.reshape(-1, size),
            spectral.resolution,
            np.broadcast_to(enough, start.shape[:3]).ravel(),
            spectral.max_steps,
        )
        paths = krylov.filtered(spectral.response)
        paths = paths.reshape(*start.shape[:3], *paths.shape[1:])
        bases = np.ascontiguousarray(krylov.basis).reshape(*start.shape[:3], -1, size)
    sums = _held_out_sums(moments, paths[:, :-1], bases[:, :-1], mixing)
    solutions = []
    for kernel, kernel_sums in enumerate(sums):
        *inner, model = map(Path, bases[kernel], paths[kernel], repeat(mixing))
        solutions.append(Solution(model, inner, kernel_sums))
    return solutions


def _measured_from(moments: Moments, means: Array) -> Moments:
    """The sums of each block's features less its entry of `means` (kernels, blocks, features)."""
    totals = moments.totals - moments.sizes[:, None] * means
    grams = moments.grams - means[..., None] * totals[..., None, :]
    grams -= moments.totals[..., None] * means[..., None, :]
    crosses = moments.crosses - moments.sums[..., None] * means[..., None, :]
    return replace(moments, totals=totals, crosses=crosses, grams=grams)


def _held_out_sums(moments: Moments, paths: Array, bases: Array, mixing: Mixing | None) -> Array:
    """(kernels, blocks, 3, targets, candidates), from the paths (kernels, blocks, solved targets,
    candidates, steps) and their bases (kernels, blocks, solved targets or 1, steps, features)."""
    if mixing is None:
        totals = np.matvec(bases, moments.totals[:, :, None])
        grams = bases @ moments.grams[:, :, None] @ bases.mT
        return _sums(paths, totals, np.matvec(bases, moments.crosses), grams).astype(float)
    sums = np.empty((*paths.shape[:2], 3, mixing.matrix.shape[1], paths.shape[3]))
    for at in np.ndindex(paths.shape[:2]):
        weights = (paths[at].astype(bases.dtype) @ bases[at]).swapaxes(0, 1)
        products, grams = weights @ moments.crosses[at].T, weights @ moments.grams[at] @ weights.mT
        sums[at] = mixing.sums(weights @ moments.totals[at], products, grams)
    return sums
