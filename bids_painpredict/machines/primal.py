"""Spectral machines on features whose inner products are the kernel.

The blocks' Gram matrices add and subtract, so the cost is linear in the rows. The folds leave out
each block in turn, and then none. All kernels advance together.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from bids_painpredict.machines.engine import Solution, held_out_sums
from bids_painpredict.machines.filters import Filter
from bids_painpredict.machines.lanczos import lanczos
from bids_painpredict.study import Array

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
