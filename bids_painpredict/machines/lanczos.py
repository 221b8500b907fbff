"""Lanczos on many columns at once, each with its own operator and its own stop."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bids_painpredict.study import Array

FIRST_CAPACITY = 32


@dataclass(frozen=True)
class Krylov:
    """For each column, an orthonormal basis in which its operator A is tridiagonal."""

    basis: Array  # (columns, steps, size); zero after a column has stopped
    diagonal: Array  # (steps, columns)
    lengths: Array  # (steps + 1, columns), of each vector before it was normalised
    taken: Array  # (steps, columns), whether the column took that step

    @cached_property
    def _spectrum(self) -> tuple[Array, Array]:
        count, columns = self.diagonal.shape
        steps = np.arange(count)
        tridiagonal = np.zeros((columns, count, count))
        tridiagonal[:, steps, steps] = self.diagonal.T
        tridiagonal[:, steps[1:], steps[:-1]] = (self.lengths[1:-1] * self.taken[1:]).T
        ritz, rotation = np.linalg.eigh(tridiagonal)
        return np.clip(ritz, 0, 1), rotation

    def filtered(self, response: Callable[[Array], Array]) -> Array:
        """response(A) start in each column's basis, as (columns, candidates, steps)."""
        ritz, rotation = self._spectrum
        loadings = self.lengths[0][:, None] * rotation[:, 0]
        return np.asarray(response(ritz).transpose(1, 0, 2) @ (rotation * loadings[:, None]).mT)

    def residuals(self, shifts: Array) -> Array:
        """|start - (A + shift) c| for the basis's solution c, as (shifts, columns)."""
        residual = np.tile(self.lengths[0], (len(shifts), 1))
        pivot = np.full_like(residual, np.inf)
        for step, taken in enumerate(self.taken):
            coupling = np.square(self.lengths[step] * taken) / pivot
            pivot = self.diagonal[step] + shifts[:, None] - coupling
            residual *= np.where(taken, self.lengths[step + 1] / pivot, 1)
        return np.abs(residual)


def lanczos(
    multiply: Callable[[Array], Array],
    start: Array,
    shift: float,
    tolerance: Array,
    most_steps: int,
) -> Krylov:
    """Build each row of `start` a basis, until (A + shift) c = start is solved within `tolerance`.

    A's eigenvalues must lie between 0 and 1. No column's result depends on another's: a held-out
    person's ratings may be in a neighbour.
    """
    columns, size = start.shape
    most_steps, dtype = min(most_steps, size), start.dtype
    basis = np.empty((min(most_steps, FIRST_CAPACITY), columns, size), dtype)
    vector, length = start, _norms(start)
    diagonal, lengths, taken = [], [length], []
    residual, pivot, largest = length, np.full(columns, np.inf), np.zeros(columns)
    active, rounding = length > 0, 4 * np.finfo(dtype).eps
    for step in range(most_steps):
        if step == len(basis):
            basis = np.concatenate([basis, np.empty_like(basis)])
        scale = (active / np.where(active, length, 1)).astype(dtype)
        newest = np.multiply(vector, scale[:, None], out=basis[step])
        vector = multiply(newest)
        # The two large components go first; then, all that rounding left.
        own = np.vecdot(newest, vector)
        vector = vector - own[:, None] * newest
        if step:
            vector -= (length * active).astype(dtype)[:, None] * basis[step - 1]
        known = basis[: step + 1].transpose(1, 0, 2)
        overlaps = np.matvec(known, vector)
        vector -= np.vecmat(overlaps, known)
        diagonal.append(np.add(own, overlaps[:, -1], dtype=float))
        pivot = diagonal[-1] + shift - np.square(length * active) / pivot
        length = _norms(vector)
        lengths.append(length)
        taken.append(active)
        residual, largest = residual * length / pivot, np.maximum(largest, diagonal[-1])
        active = active & (np.abs(residual) > tolerance) & (length > rounding * largest)
        if not active.any():
            break
    return Krylov(known, np.array(diagonal), np.array(lengths), np.array(taken))


def _norms(vectors: Array) -> Array:
    return np.sqrt(np.vecdot(vectors, vectors), dtype=float)
