"""Every fold, target and regulariser of a spectral machine from one Krylov basis per column.

Rows come in consecutive blocks, such as people. A fold is the tuple of blocks that it holds out,
and each (fold, target) pair is one column of a shared matrix product.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bids_painpredict.machines.filters import Filter
from bids_painpredict.machines.lanczos import Krylov, lanczos
from bids_painpredict.study import Array

Folds = Sequence[tuple[int, ...]]
MAX_SOLVED_TARGETS = 100


@dataclass(frozen=True)
class Solution:
    """One kernel's held-out predictions f, and the model of its last fold."""

    sums: Array  # of f, f y and f^2: (each fold's held-out blocks in turn, 3, targets, candidates)
    basis: Array  # (solved targets, steps, size)
    paths: Array  # (solved targets, candidates, steps)
    mixing: Array | None = None  # (solved targets, targets), where these are mixtures of those

    def coefficients(self, weights: Array) -> Array:
        """(size, targets), averaged over the candidates with `weights` (targets, candidates)."""
        weights, dtype = weights[..., : self.paths.shape[1]], self.basis.dtype
        if self.mixing is None:
            return np.asarray(np.vecmat(np.vecmat(weights, self.paths).astype(dtype), self.basis).T)
        solved = self.paths.astype(dtype) @ self.basis
        shares = (self.mixing[:, None] * weights.T).astype(dtype)
        return np.asarray(np.tensordot(solved, shares, ((0, 1), (0, 1))))


def as_mixtures(y: Array) -> tuple[Array, Array | None]:
    """A few targets, and the mixing that makes all the columns of `y` from them, if there are any.

    A spectral filter is linear in the targets. So a thousand sign flips of n people need n solves.
    """
    most = min(y.shape[1] // 2, MAX_SOLVED_TARGETS)
    if most < 2:
        return y, None
    sketch = y @ np.random.default_rng(0).standard_normal((y.shape[1], most + 1), y.dtype)
    axes, sizes, _ = np.linalg.svd(sketch, full_matrices=False)
    rank = np.count_nonzero(sizes > 50 * np.finfo(y.dtype).eps * sizes[0])
    if not 0 < rank <= most:
        return y, None
    solved = axes[:, :rank] * y.dtype.type(len(y) ** 0.5)
    return solved, solved.T @ y / len(y)


def mixed_sums(totals: Array, products: Array, grams: Array, mixing: Array) -> Array:
    """The sums of f, f y and f^2 as (3, targets, candidates), from the solved targets' sums of f
    (candidates, solved), and their sums of products f y and f f (candidates, solved, solved)."""
    pairs = (mixing[:, None] * mixing).reshape(-1, mixing.shape[1])
    forms = np.stack([products, grams]).reshape(2, len(grams), -1).astype(pairs.dtype, copy=False)
    return np.concatenate([(totals @ mixing)[None], forms @ pairs]).mT


def held_out_sums(paths: Array, totals: Array, products: Array, grams: Array) -> Array:
    """The sums of f, f y and f^2 as (..., 3, targets, candidates), from those of the predictions
    that the basis vectors make, and the paths (..., targets, candidates, steps)."""
    sums = np.matvec(paths, totals), np.matvec(paths, products), np.vecdot(paths @ grams, paths)
    return np.stack(sums, axis=-3)


def solve_dual(
    kernel: Array,
    y: Array,
    blocks: Sequence[slice],
    folds: Folds,
    spectral: Filter,
    tolerance: float,
    centre: bool = False,
    mixing: Array | None = None,
) -> tuple[Solution, Krylov]:
    """Solve for coefficients on the rows, given their whole kernel matrix and y (rows, targets).

    With `centre`, each fold takes its own training mean off the targets and the predictions.
    """
    targets = y.shape[1]
    trains = np.array([[block not in fold for block in range(len(blocks))] for fold in folds])
    masks = np.repeat(trains, [rows.stop - rows.start for rows in blocks], axis=1)
    shares = np.repeat(masks / masks.sum(axis=1, keepdims=True), targets, axis=0).astype(y.dtype)
    times_kernel = _product(kernel, blocks, np.repeat(trains, targets, axis=0))
    held_out = [(index, blocks[block]) for index, fold in enumerate(folds) for block in fold]
    predicted: list[list[Array]] = [[] for _ in held_out]

    def centred(vectors: Array) -> Array:
        return vectors - np.vecdot(vectors, shares)[:, None] if centre else vectors

    def multiply(vectors: Array) -> Array:
        # The held-out entries of this product are the predictions, so they cost nothing more.
        product = centred(times_kernel(vectors))
        by_fold = product.reshape(len(folds), targets, -1)
        for steps, (index, rows) in zip(predicted, held_out, strict=True):
            steps.append(by_fold[index, :, rows].copy())
        product *= shares
        return product

    start = shares * centred(np.tile(y.T, (len(folds), 1)))
    enough = tolerance * np.linalg.norm(start, axis=1)
    krylov = lanczos(multiply, start, spectral.resolution, enough, spectral.most_steps)
    paths = krylov.filtered(spectral.response)
    paths = paths.reshape(len(folds), targets, *paths.shape[1:])
    sums = []
    for steps, (index, rows) in zip(predicted, held_out, strict=True):
        part = np.stack(steps, axis=1)
        if mixing is None:
            part = part.astype(float)
            moments = part.sum(axis=2), np.matvec(part, y[rows].T), part @ part.mT
            sums.append(held_out_sums(paths[index], *moments))
        else:
            f = (paths[index].astype(y.dtype) @ part).swapaxes(0, 1)
            sums.append(mixed_sums(f.sum(axis=2), f @ y[rows], f @ f.mT, mixing))
    basis = krylov.basis[-targets:].copy()
    return Solution(np.array(sums, float), basis, paths[-1], mixing), krylov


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
    panels = [np.zeros((width, rows.stop - rows.start), kernel.dtype) for rows in blocks]

    def skipping_zeros(vectors: Array) -> Array:
        result = np.zeros_like(vectors)
        for rows, used, panel in zip(blocks, users, panels, strict=True):
            panel[: len(used)] = vectors[used, rows]
            result[used] += (panel @ kernel[rows])[: len(used)]
        return result

    return skipping_zeros


def _padded(columns: int) -> int:
    """BLAS works on four rows at a time, and is much slower on a remainder."""
    return -(-columns // 4) * 4


# An eigendecomposition serves all targets, and costs as much as Lanczos on one for this many
# features.
FEATURES_PER_TARGET = 8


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
        """From each kernel's features (rows, features) and y (rows, targets)."""
        sides = np.vstack([np.ones(len(y), y.dtype), y.T])
        crosses, grams = [], []
        for each in features:
            crosses.append([sides[:, rows] @ each[rows] for rows in blocks])
            grams.append([each[rows].T @ each[rows] for rows in blocks])
        sizes = np.array([rows.stop - rows.start for rows in blocks], y.dtype)
        squares = np.array([np.square(y[rows]).sum(axis=0) for rows in blocks])
        sums, both = np.array([y[rows].sum(axis=0) for rows in blocks]), np.array(crosses)
        return cls(sizes, sums, squares, both[:, :, 0], both[:, :, 1:], np.array(grams))

    def select(self, kernels: Array, targets: Array) -> Self:
        if (len(kernels), len(targets)) == self.crosses.shape[::2]:
            return self
        crosses = self.crosses[kernels][:, :, targets]
        totals, grams = self.totals[kernels], self.grams[kernels]
        sums, squares = self.sums[:, targets], self.squares[:, targets]
        return type(self)(self.sizes, sums, squares, totals, crosses, grams)

    def training_means(self, sums: Array) -> Array:
        """(kernels, blocks, ...) -> (kernels, folds, ...), the mean over each fold's rows."""
        trains = 1 - np.eye(len(self.sizes) + 1, len(self.sizes), dtype=sums.dtype)
        shares = trains / np.maximum(trains @ self.sizes, 1)[:, None]
        means = shares @ sums.reshape(*sums.shape[:2], -1)
        return np.asarray(means.reshape(len(sums), len(shares), *sums.shape[2:]))


def solve_primal(
    moments: Moments,
    spectral: Filter,
    tolerance: float,
    centre: bool = False,
    mixing: Array | None = None,
) -> list[Solution]:
    """Each kernel's weights on its features. The last two are as in `solve_dual`."""
    operators, start = map(moments.training_means, (moments.grams, moments.crosses))
    squares = moments.training_means(moments.squares[None])
    if centre:
        means, levels = map(moments.training_means, (moments.totals, moments.sums[None]))
        operators -= means[..., None] * means[..., None, :]
        start -= levels[..., None] * means[..., None, :]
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
            spectral.most_steps,
        )
        paths = krylov.filtered(spectral.response)
        paths = paths.reshape(*start.shape[:3], *paths.shape[1:])
        bases = np.ascontiguousarray(krylov.basis).reshape(*start.shape[:3], -1, size)
    sums = _held_out_sums(moments, paths[:, :-1], bases[:, :-1], mixing)
    return [
        Solution(sums[kernel], bases[kernel, -1], paths[kernel, -1], mixing)
        for kernel in range(len(start))
    ]


def _measured_from(moments: Moments, means: Array) -> Moments:
    """The sums of each block's features less its entry of `means` (kernels, blocks, features)."""
    totals = moments.totals - moments.sizes[:, None] * means
    grams = moments.grams - means[..., None] * totals[..., None, :]
    grams -= moments.totals[..., None] * means[..., None, :]
    crosses = moments.crosses - moments.sums[..., None] * means[..., None, :]
    return replace(moments, totals=totals, crosses=crosses, grams=grams)


def _held_out_sums(moments: Moments, paths: Array, bases: Array, mixing: Array | None) -> Array:
    """(kernels, blocks, 3, targets, candidates), from the paths (kernels, blocks, solved targets,
    candidates, steps) and their bases (kernels, blocks, solved targets or 1, steps, features)."""
    if mixing is None:
        totals = np.matvec(bases, moments.totals[:, :, None])
        grams = bases @ moments.grams[:, :, None] @ bases.mT
        return held_out_sums(paths, totals, np.matvec(bases, moments.crosses), grams).astype(float)
    sums = np.empty((*paths.shape[:2], 3, mixing.shape[1], paths.shape[3]))
    for at in np.ndindex(paths.shape[:2]):
        weights = (paths[at].astype(bases.dtype) @ bases[at]).swapaxes(0, 1)
        products, grams = weights @ moments.crosses[at].T, weights @ moments.grams[at] @ weights.mT
        sums[at] = mixed_sums(weights @ moments.totals[at], products, grams, mixing)
    return sums
