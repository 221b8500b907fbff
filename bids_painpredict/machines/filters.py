"""Spectral filters, and the Lanczos method that applies them without an eigendecomposition.

A filter approximates 1 / theta, for theta an eigenvalue of K / n. It maps eigenvalues of any shape
to (candidates, *shape), from the most regularised candidate to the least. The machine's
coefficients are c = filter(K / n) y / n.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from itertools import accumulate

import numpy as np

from bids_painpredict.study import Array

RIDGE_PENALTIES = np.logspace(1, -5, 25)
COUNTS_PER_DOUBLING = 8
TABLE_POINTS, MAX_TABLE_CANDIDATES = 2048, 1000
COARSE_GRID = slice(None, None, 3)


@dataclass(frozen=True, eq=False)
class Table:
    """A polynomial filter's response, interpolated to a few parts in 100,000.

    Its ripples are evenly spaced in arcsin(sqrt(theta)), and for nu >= 1 they soon die away. So the
    points are evenly spaced in that angle at first, and then in its logarithm.
    """

    gains: Array  # (points + 1, candidates), with the last point twice
    degree: int

    @classmethod
    def of(cls, response: Callable[[Array], Array], degree: int) -> "Table":
        places = np.linspace(0, np.arcsinh(degree * np.pi / 2), TABLE_POINTS)
        theta = np.sin(np.sinh(np.append(places, places[-1])) / degree) ** 2
        return cls(np.ascontiguousarray(response(theta).T), degree)

    def __call__(self, theta: Array) -> Array:
        places = np.arcsinh(self.degree * np.arcsin(np.sqrt(theta)))
        places *= (TABLE_POINTS - 1) / np.arcsinh(self.degree * np.pi / 2)
        below = places.astype(int)
        low, high = self.gains.take(below, axis=0), self.gains.take(below + 1, axis=0)
        return np.moveaxis(low + (places - below)[..., None] * (high - low), -1, 0)


@dataclass(frozen=True, eq=False)
class Filter:
    """A family of filters, with one candidate for each of the `values` of its `parameter`."""

    parameter: str
    values: Array
    response: Callable[[Array], Array]
    # A polynomial of degree t - 1 is exact after t Lanczos steps.
    max_steps: int
    fits_table: bool = False  # whether it is slow to evaluate, and a `Table` would do as well

    @cached_property
    def resolutions(self) -> Array:
        """For each candidate, the eigenvalue far below which it treats all alike."""
        return np.asarray(1 / self.response(np.zeros(1))[:, 0])

    @property
    def resolution(self) -> float:
        return float(self.resolutions.min())

    def nearest(self, resolution: float) -> "Filter":
        """The one candidate whose resolution is nearest to this."""
        place = int(np.abs(np.log(self.resolutions / resolution)).argmin())
        return self.only(slice(place, place + 1))

    def only(self, chosen: slice) -> "Filter":
        values, response = self.values[chosen], self.response
        if isinstance(response, Table):
            table = replace(response, gains=response.gains[:, chosen].copy())
            return replace(self, values=values, response=table)
        return replace(self, values=values, response=lambda theta: response(theta)[chosen])

    @cached_property
    def coarse(self) -> "Filter":
        """Every third candidate."""
        return self.only(COARSE_GRID)

    @cached_property
    def tabulated(self) -> "Filter":
        """The same filter from a `Table`, where it fits one. A look-up needs no iterations."""
        if not self.fits_table:
            return self
        return replace(self, response=Table.of(self.response, self.max_steps), fits_table=False)


@lru_cache
def spaced_counts(last: int) -> tuple[int, ...]:
    """Counts 9% apart, or consecutive where they are small. Doubling `last` only adds to them."""
    steps = np.arange(int(COUNTS_PER_DOUBLING * np.log2(last)) + 1)
    return tuple(
        np.unique(np.round(last / 2 ** (steps / COUNTS_PER_DOUBLING))).astype(int).tolist()
    )


@lru_cache
def nu_steps(nu: float, count: int) -> list[tuple[float, float]]:
    """The momentum u_i and the step w_i of each iteration (Engl et al., 1996, section 6.3)."""
    steps = []
    for i in range(1, count + 1):
        scale = (2 * i + 2 * nu - 1) / ((i + 2 * nu - 1) * (2 * i + 4 * nu - 1))
        momentum = (i - 1) * (2 * i - 3) * scale / (2 * i + 2 * nu - 3) if i > 1 else 0.0
        steps.append((momentum, 4 * (i + nu - 1) * scale))
    return steps


def nu_iterates(
    residual: Callable[[Array], Array], zero: Array, nu: float, count: int
) -> Iterator[Array]:
    """c[i] = c[i-1] + u_i (c[i-1] - c[i-2]) + w_i residual(c[i-1]), for i = 1..count."""
    current, change = zero, zero
    for momentum, step in nu_steps(nu, count):
        change = momentum * change + step * residual(current)
        current = current + change
        yield current


def _running_means(iterates: Iterator[Array]) -> Iterator[Array]:
    """The mean of the iterates so far (Polyak and Juditsky, 1992).

    One iterate inverts the strong components in full. Their mean shrinks these too, as ridge does.
    """
    for count, total in enumerate(accumulate(iterates), 1):
        yield total / count


def _nu_response(nu: float, counts: Sequence[int], averages: bool, theta: Array) -> Array:
    wanted = set(counts)
    iterates = nu_iterates(lambda p: 1 - theta * p, np.zeros_like(theta), nu, counts[-1])
    iterates = _running_means(iterates) if averages else iterates
    return np.array([iterate for count, iterate in enumerate(iterates, 1) if count in wanted])


@lru_cache
def nu_filter(nu: float, counts: Sequence[int], averages: bool = False) -> Filter:
    """The nu-method's filter. `counts` are the numbers of iterations, in rising order."""
    response = partial(_nu_response, nu, counts, averages)
    fits_table = nu >= 1 and len(counts) <= MAX_TABLE_CANDIDATES
    return Filter("n_iter", np.array(counts), response, counts[-1], fits_table)


def _landweber_response(counts: Array, theta: Array) -> Array:
    # The geometric sum (1 - (1 - theta)^t) / theta, in a form that holds for tiny theta.
    theta = np.clip(theta, 1e-300, 1 - 1e-16)
    return np.asarray(-np.expm1(np.multiply.outer(counts, np.log1p(-theta))) / theta)


@lru_cache
def landweber_filter(counts: Sequence[int]) -> Filter:
    """Landweber's filter after counts^2 iterations, which go as far as the nu-method's counts."""
    squares = np.square(counts)
    return Filter("n_iter", squares, partial(_landweber_response, squares), 4 * counts[-1])


def ridge_filter(penalties: Array = RIDGE_PENALTIES) -> Filter:
    """Tikhonov's filter, which solves (K + n lambda I) c = y."""
    return Filter("lambda", penalties, lambda theta: 1 / np.add.outer(penalties, theta), 1000)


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
    max_steps: int,
) -> Krylov:
    """A Krylov basis for each problem, grown until (A + shift) c = start is solved to `tolerance`.

    `start` is (columns, size), and `multiply` applies each column's own A, whose eigenvalues must
    lie between 0 and 1. No column's result depends on another's, which may hold the ratings of a
    held-out person.
    """
    columns, size = start.shape
    max_steps, dtype = min(max_steps, size), start.dtype
    basis = np.empty((min(max_steps, FIRST_CAPACITY), columns, size), dtype)
    vector, length = start, _norms(start)
    diagonal, lengths, taken = [], [length], []
    residual, pivot, largest = length, np.full(columns, np.inf), np.zeros(columns)
    active, rounding = length > 0, 4 * np.finfo(dtype).eps
    for step in range(max_steps):
        if step == len(basis):
            basis = np.concatenate([basis, np.empty_like(basis)])
        scale = (active / np.where(active, length, 1)).astype(dtype)
        newest = np.multiply(vector, scale[:, None], out=basis[step])
        vector = multiply(newest)
        # Orthogonalise against the last two vectors, then against all, for what rounding left.
        projection = np.vecdot(newest, vector)
        vector = vector - projection[:, None] * newest
        if step:
            vector -= (length * active).astype(dtype)[:, None] * basis[step - 1]
        so_far = basis[: step + 1].transpose(1, 0, 2)
        overlaps = np.matvec(so_far, vector)
        vector -= np.vecmat(overlaps, so_far)
        diagonal.append(np.add(projection, overlaps[:, -1], dtype=float))
        pivot = diagonal[-1] + shift - np.square(length * active) / pivot
        length = _norms(vector)
        lengths.append(length)
        taken.append(active)
        residual, largest = residual * length / pivot, np.maximum(largest, diagonal[-1])
        active = active & (np.abs(residual) > tolerance) & (length > rounding * largest)
        if not active.any():
            break
    return Krylov(so_far, np.array(diagonal), np.array(lengths), np.array(taken))


def _norms(vectors: Array) -> Array:
    return np.sqrt(np.vecdot(vectors, vectors), dtype=float)
