"""Every fold, target and regulariser of a spectral machine from one Krylov basis per column.

Rows come in consecutive blocks, such as people. A fold is the tuple of blocks that it holds out,
and each (fold, target) pair is one column of a shared matrix product.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from bids_painpredict.machines.filters import Filter
from bids_painpredict.machines.lanczos import Krylov, lanczos
from bids_painpredict.study import Array

Folds = Sequence[tuple[int, ...]]


@dataclass(frozen=True)
class Solution:
    """One kernel's held-out predictions f, and the model of its last fold."""

    sums: Array  # of f, f y and f^2: (each fold's held-out blocks in turn, 3, targets, candidates)
    basis: Array  # (targets, steps, size)
    paths: Array  # (targets, candidates, steps)

    def coefficients(self, weights: Array, first: int = 0, count: int = 1) -> Array:
        """(size, count) for the targets from `first` on, averaged over the candidates."""
        targets = slice(first, first + count)
        path = weights[: self.paths.shape[1]] @ self.paths[targets]
        return np.asarray(np.vecmat(path.astype(self.basis.dtype), self.basis[targets]).T)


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
) -> tuple[Solution, Krylov]:
    """Solve for coefficients on the rows, given their whole kernel matrix and y (rows, targets)."""
    targets = y.shape[1]
    trains = np.array([[block not in fold for block in range(len(blocks))] for fold in folds])
    masks = np.repeat(trains, [rows.stop - rows.start for rows in blocks], axis=1)
    shares = np.repeat(masks / masks.sum(axis=1, keepdims=True), targets, axis=0).astype(y.dtype)
    times_kernel = _product(kernel, blocks, np.repeat(trains, targets, axis=0))
    held_out = [(index, blocks[block]) for index, fold in enumerate(folds) for block in fold]
    products = []

    def multiply(vectors: Array) -> Array:
        # The held-out entries of this product are the predictions, so they cost nothing more.
        products.append(times_kernel(vectors))
        return np.asarray(products[-1] * shares)

    start = shares * np.tile(y.T, (len(folds), 1))
    enough = tolerance * np.linalg.norm(start, axis=1)
    krylov = lanczos(multiply, start, spectral.resolution, enough, spectral.most_steps)
    paths = krylov.filtered(spectral.response)
    paths = paths.reshape(len(folds), targets, *paths.shape[1:])
    predicted = np.stack(products, axis=1).reshape(len(folds), targets, len(products), -1)
    sums = np.empty((len(held_out), 3, targets, len(spectral.values)))
    for place, (index, rows) in enumerate(held_out):
        part = predicted[index, ..., rows].astype(float)
        moments = part.sum(axis=2), np.matvec(part, y[rows].T), part @ part.mT
        sums[place] = held_out_sums(paths[index], *moments)
    return Solution(sums, krylov.basis[-targets:].copy(), paths[-1]), krylov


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
        both = np.array(crosses)
        return cls(sizes, squares, both[:, :, 0], both[:, :, 1:], np.array(grams))

    def select(self, kernels: Array, targets: Array) -> Self:
        if (len(kernels), len(targets)) == self.crosses.shape[::2]:
            return self
        crosses = self.crosses[kernels][:, :, targets]
        totals, grams = self.totals[kernels], self.grams[kernels]
        return type(self)(self.sizes, self.squares[:, targets], totals, crosses, grams)

    def training_means(self, sums: Array) -> Array:
        """(kernels, blocks, ...) -> (kernels, folds, ...), the mean over each fold's rows."""
        trains = 1 - np.eye(len(self.sizes) + 1, len(self.sizes), dtype=sums.dtype)
        shares = trains / np.maximum(trains @ self.sizes, 1)[:, None]
        means = shares @ sums.reshape(*sums.shape[:2], -1)
        return np.asarray(means.reshape(len(sums), len(shares), *sums.shape[2:]))


def solve_primal(moments: Moments, spectral: Filter, tolerance: float) -> list[Solution]:
    """Each kernel's weights on its features."""
    operators, start = map(moments.training_means, (moments.grams, moments.crosses))
    targets, size = start.shape[2:]
    if targets * FEATURES_PER_TARGET > size:
        return [
            _by_eigenvectors(moments, kernel, operators[kernel], start[kernel], spectral)
            for kernel in range(len(start))
        ]
    # A residual r moves the predictions by at most r / sqrt(resolution).
    enough = tolerance * np.sqrt(
        spectral.resolution * moments.training_means(moments.squares[None])
    )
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
    inner = bases[:, :-1]
    sums = held_out_sums(
        paths[:, :-1],
        np.matvec(inner, moments.totals[:, :, None]),
        np.matvec(inner, moments.crosses),
        inner @ moments.grams[:, :, None] @ inner.mT,
    )
    return list(map(Solution, sums, bases[:, -1], paths[:, -1]))


def _by_eigenvectors(
    moments: Moments, kernel: int, operators: Array, start: Array, spectral: Filter
) -> Solution:
    eigenvalues, vectors = np.linalg.eigh(operators)
    responses = spectral.response(np.clip(eigenvalues, 0, 1, dtype=float)).astype(start.dtype)
    loadings, sums = start @ vectors, []
    for fold, basis in enumerate(vectors[:-1]):
        paths = responses[:, fold] * loadings[fold][:, None]
        totals, crosses = moments.totals[kernel, fold], moments.crosses[kernel, fold]
        gram = basis.T @ moments.grams[kernel, fold] @ basis
        sums.append(held_out_sums(paths, totals @ basis, crosses @ basis, gram))
    paths = responses[:, -1] * loadings[-1][:, None]
    shared = np.broadcast_to(vectors[-1].T, (len(paths), *vectors[-1].shape))
    return Solution(np.array(sums, float), shared, paths)
