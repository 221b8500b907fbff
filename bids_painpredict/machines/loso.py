"""The paper's nested leave-one-subject-out tuning, on plain arrays."""

import warnings
from collections import ChainMap
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, groupby

import numpy as np
from numpy.typing import ArrayLike

from bids_painpredict.errors import DataError
from bids_painpredict.machines.engine import solve_dual
from bids_painpredict.machines.filters import nu_filter
from bids_painpredict.machines.kernels import (
    Kernel,
    check_parameters,
    kernel_base,
    kernel_grid,
    matrices_from,
)
from bids_painpredict.machines.systems import FLOAT64_TOLERANCE, MOST_ROWS_IN_FLOAT64, TOLERANCE
from bids_painpredict.machines.tuning import paper_choice, relative_errors
from bids_painpredict.parallel import limited_threads, usable_cpus
from bids_painpredict.study import Array

FINAL_TOLERANCE, LOOSEST_TOLERANCE = 1e-4, 0.3
# Once a width has nearly lost, the next is tried roughly first.
NEARLY = 0.95


@dataclass(frozen=True)
class Choice:
    person: int
    kernel: int
    n_iter: int


@dataclass(frozen=True, eq=False)
class Nest:
    """Rows are sorted by person, and each person has a block."""

    x: Array
    y: Array
    blocks: list[slice]
    held_out: Sequence[int]
    kernels: Sequence[Kernel]
    nu: float
    max_iter: int

    def tune_and_predict(self, cpus: int) -> list[tuple[Choice, Array]]:
        """For each held-out person, the paper's choice and its predictions."""
        base = kernel_base(self.kernels[0].name, self.x, self.x)
        threads = min(cpus, len(self.kernels))
        buffers = [np.empty_like(base) for _ in range(threads)]
        widest_first = np.argsort([-kernel.sigma for kernel in self.kernels])
        shares = [widest_first[first::threads] for first in range(threads)]

        def tune(share: Array, buffer: Array) -> dict[int, list[Array]]:
            matrices = matrices_from(base, [self.kernels[each] for each in share], buffer)
            return dict(zip(share, self._race(matrices), strict=True))

        def predict(places: Array, buffer: Array) -> dict[Choice, Array]:
            found: dict[Choice, Array] = {}
            for kernel, own in groupby([by_kernel[each] for each in places], lambda c: c.kernel):
                (matrix,) = matrices_from(base, [self.kernels[kernel]], buffer)
                found |= {choice: self._predict(matrix, choice) for choice in own}
            return found

        # A thread per kernel keeps every core busy between the products too.
        with limited_threads(cpus // threads), ThreadPoolExecutor(threads) as pool:
            errors = ChainMap(*pool.map(tune, shares, buffers))
            choices = []
            for place, person in enumerate(self.held_out):
                own = np.stack([errors[kernel][place] for kernel in sorted(errors)], axis=1)
                kernel, last = paper_choice(own)
                choices.append(Choice(person, kernel, last + 1))
            by_kernel = sorted(choices, key=lambda choice: choice.kernel)
            parts = np.array_split(np.arange(len(choices)), threads)
            predictions = ChainMap(*pool.map(predict, parts, buffers))
        return [(choice, predictions[choice]) for choice in choices]

    @cached_property
    def _pairs(self) -> list[tuple[int, int]]:
        # Leaving out (a, b) and (b, a) trains the same model.
        pairs = combinations(range(len(self.blocks)), 2)
        return [pair for pair in pairs if set(pair) & set(self.held_out)]

    @cached_property
    def _target(self) -> Array:
        return self.y[:, None].astype(self.x.dtype)

    def _race(self, matrices: Iterable[Array]) -> Iterable[list[Array]]:
        """Each kernel's errors. One that loses for all is solved just far enough to show it."""
        precise = self.x.dtype == np.float64
        tolerance = tight = FLOAT64_TOLERANCE if precise else TOLERANCE
        best = np.full(len(self.held_out), np.inf)
        for matrix in matrices:
            errors, floors = self._inner_errors(matrix, tolerance)
            if tolerance > tight and (floors <= best).any():
                errors, floors = self._inner_errors(matrix, tight)
            yield errors
            losing = (floors > NEARLY * best).all()
            best = np.minimum(best, [each[:, paper_choice(each)[0]].mean() for each in errors])
            # The next is narrower, and will likely lose by as much at its last iteration.
            margin = min(each[:, -1].mean() for each in map(np.subtract, errors, best))
            tolerance = (
                np.clip(margin, tight, LOOSEST_TOLERANCE) if losing and not precise else tight
            )

    def _inner_errors(self, matrix: Array, tolerance: float) -> tuple[list[Array], Array]:
        """For each held-out person, rho2 (inner people, iterations), and the least that its mean
        could become if the solves went on."""
        spectral = nu_filter(self.nu, range(1, self.max_iter + 1))
        solution, krylov = solve_dual(
            matrix, self._target, self.blocks, self._pairs, spectral, tolerance
        )
        pairs = np.array(self._pairs)
        inner, outer = pairs.ravel(), pairs[:, ::-1].ravel()
        squares = np.array([np.square(self.y[rows]).sum() for rows in self.blocks])
        sizes = np.array([rows.stop - rows.start for rows in self.blocks])
        # What is left of each pair's residual, per row, bounds the error of a prediction.
        left = krylov.residuals(spectral.resolutions) * np.sqrt(len(self.y) - sizes[pairs].sum(1))
        doubts = np.repeat(left.T, 2, axis=0) * np.sqrt(sizes[inner, None])
        errors, floors = [], []
        for person in self.held_out:
            own = outer == person
            errors.append(relative_errors(solution.sums[own, :, 0], squares[inner[own], None]))
            own &= squares[inner] > 0
            doubt = doubts[own] / np.sqrt(squares[inner[own], None]) if own.any() else 0
            floors.append((errors[-1] - doubt).mean(axis=0).min())
        return errors, np.array(floors)

    def _predict(self, matrix: Array, choice: Choice) -> Array:
        tolerance = FLOAT64_TOLERANCE if matrix.dtype == np.float64 else FINAL_TOLERANCE
        spectral, fold = nu_filter(self.nu, (choice.n_iter,)), (choice.person,)
        solution, _ = solve_dual(matrix, self._target, self.blocks, [fold], spectral, tolerance)
        coefficients = solution.coefficients(np.ones(1))[:, 0]
        return np.asarray(matrix[self.blocks[choice.person]] @ coefficients, float)


MOST_ROWS = 25_000


class GridEdgeWarning(UserWarning):
    """A choice lies on the edge of the default grid, so a wider one might do better."""


@dataclass(frozen=True)
class CrossValidation:
    """`predictions` has one entry per row; the rest have one per person, in sorted order."""

    predictions: Array
    groups: Array
    sigma: Array
    n_iter: Array
    on_edge: Array  # whether sigma is the grid's least or greatest, or n_iter is max_iter


def leave_one_subject_out(
    X: ArrayLike,
    y: ArrayLike,
    groups: ArrayLike,
    sigmas: Sequence[float] | Array | None = None,
    max_iter: int = 200,
    *,
    kernel: str = "gaussian",
    nu: float = 1.0,
    n_jobs: int | None = None,
) -> CrossValidation:
    """Predict each person with a nu-method tuned and fitted on the others, on X as given.

    For each width, the number of iterations is the floored mean of the inner people's best. The
    width whose mean error is then least wins. Nothing is centred or scaled.

    Parameters
    ----------
    X : array of shape (samples, features)
        At most 25,000 samples, with no NaN.
    y : array of shape (samples,)
        The ratings.
    groups : array of shape (samples,)
        Each sample's person. There must be three or more.
    sigmas : sequence of float, optional
        The kernel's widths. By default, each fold takes its grid from its training rows.
    max_iter : int
        The most iterations to tune over.
    kernel : {"gaussian", "linear", "polynomial"}
    nu : float
        The method's order, any positive number.
    n_jobs : int, optional
        The most threads. By default, as many as there are CPUs.

    Returns
    -------
    CrossValidation
        `predictions` for each sample; `groups`, `sigma`, `n_iter` and `on_edge` for each person.

    Raises
    ------
    UserError
        If a parameter or the data cannot be used. It is also a ValueError.

    Warns
    -----
    GridEdgeWarning
        If a choice lies on the edge of the default grid.
    """
    widths = [] if sigmas is None else np.ravel(sigmas).tolist()
    check_parameters(kernel, widths, nu, max_iter=max_iter)
    x, target, labels = _checked(X, y, groups)
    people, person = np.unique(labels, return_inverse=True)
    if len(people) < 3:
        raise DataError(f"Nested tuning needs at least 3 people, but groups has {len(people)}.")
    order = np.argsort(person, kind="stable")
    bounds = np.append(0, np.bincount(person).cumsum())
    dtype = "float64" if len(x) <= MOST_ROWS_IN_FLOAT64 else "float32"
    # A Gaussian kernel ignores a shift, and float32 needs its digits for the differences.
    x = (x - (x.mean(axis=0) if kernel == "gaussian" else 0))[order].astype(dtype)
    blocks = list(map(slice, bounds[:-1], bounds[1:]))

    everyone = range(len(people))
    # Folds can share their solves only if no kernel depends on who is held out.
    shared = bool(widths) and kernel == "gaussian"
    results = []
    for held_out in [everyone] if shared else [[each] for each in everyone]:
        kernels = kernel_grid(kernel, np.delete(x, blocks[held_out[0]], axis=0), widths)
        grid = [each.sigma for each in kernels]
        ends = (min(grid), max(grid)) if len(grid) > 1 else ()
        nest = Nest(x, target[order], blocks, held_out, kernels, nu, max_iter)
        for choice, part in nest.tune_and_predict(usable_cpus(n_jobs)):
            width = grid[choice.kernel]
            results.append((part, width, choice.n_iter, width in ends or choice.n_iter == max_iter))
    parts, sigma, n_iter, on_edge = zip(*results, strict=True)
    if any(on_edge) and not widths:
        message = f"{sum(on_edge)} of {len(people)} choices lie on the grid's edge; see on_edge."
        warnings.warn(message, GridEdgeWarning, stacklevel=2)
    predictions = np.concatenate(parts)[np.argsort(order)]
    return CrossValidation(predictions, people, *map(np.array, (sigma, n_iter, on_edge)))


def _checked(X: ArrayLike, y: ArrayLike, groups: ArrayLike) -> tuple[Array, Array, Array]:
    try:
        x, target, labels = np.asarray(X, float), np.asarray(y, float), np.asarray(groups)
    except (TypeError, ValueError) as error:
        raise DataError(f"X and y must be arrays of numbers: {error}") from error
    if x.ndim != 2 or target.shape != (len(x),) or labels.shape != (len(x),):
        raise DataError(
            "X must be (samples, features), with one y and one group per sample, but their "
            f"shapes are {x.shape}, {target.shape} and {labels.shape}."
        )
    if not (np.isfinite(x).all() and np.isfinite(target).all()):
        raise DataError("X or y holds NaN or infinity. Drop unrated rows, and fill absent signals.")
    if len(x) > MOST_ROWS:
        raise DataError(f"The limit is {MOST_ROWS} samples, not {len(x)}. Use cross_validate.")
    return x, target, labels
