"""From a path to a machine: kernels, scaling, inner folds, averaging, and the limits of size."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from bids_painpredict.errors import UsageError
from bids_painpredict.machines.kernels import Kernel, kernel_grid, kernel_matrices
from bids_painpredict.machines.paths import Solver, Split, thinned
from bids_painpredict.machines.predictor import Expansion, Predictor
from bids_painpredict.machines.screening import edges_among, strongest_features
from bids_painpredict.machines.tuning import (
    Fit,
    Problem,
    Tuning,
    class_boundaries,
    sums_of,
    weigh_candidates,
)
from bids_painpredict.study import Array

# Past these sizes a machine approximates. Permutations get a third of each.
TUNING_ROWS = 600  # per inner fold
TUNING_ENTRIES = 3_000_000  # few features leave room for more rows
KERNEL_ROWS = 3000
SCREENED_FEATURES = 4500
# Past this one --exact is refused, since time grows with its cube.
MOST_EXACT_SIZE = 10_000
MOST_FLOAT64_FEATURES = 2000


@dataclass(frozen=True)
class PathMachine:
    regression: Solver | None = None
    classification: Solver | None = None
    on_kernel: bool = False  # whether its paths take the matrix of --kernel instead of features
    screens: bool = False  # whether it may drop the weakest of very many features
    needs_voxels: bool = False
    kernel_rows: int | None = None  # a limit of its own, in place of KERNEL_ROWS

    @property
    def regresses(self) -> bool:
        return self.regression is not None

    @property
    def classifies(self) -> bool:
        return self.classification is not None

    def fit(self, problem: Problem) -> Fit:
        solver = self.classification if problem.classify else self.regression
        if solver is None:
            kind = "classify" if problem.classify else "predict a number"
            raise UsageError(f"This machine cannot {kind}. Choose another --machine.")
        if problem.options.exact:
            refuse_large(len(problem.x) if self.on_kernel else min(problem.x.shape))
        fitting = _Fitting(self, solver, problem)
        weights, tuning, boundaries = fitting.tune()
        predictor = fitting.refit(weights)
        predictor = replace(predictor, intercept=predictor.intercept - boundaries)
        return Fit(predictor, tuning, sorted(fitting.approximations))


def refuse_large(size: int, most: int = MOST_EXACT_SIZE) -> None:
    if size > most:
        raise UsageError(
            f"With --exact this machine takes at most {most} training samples, not {size}. "
            "Leave out --exact, or use nu-method, kernel-ridge or ridge."
        )


@dataclass(frozen=True, eq=False)
class _Fitting:
    """A design is what coefficients multiply: the features, or a kernel against a pool of rows."""

    machine: PathMachine
    solver: Solver
    problem: Problem
    approximations: set[str] = field(default_factory=set)

    @cached_property
    def x(self) -> Array:
        # Wide kernels are almost constant, so their coefficients are large and must cancel.
        precise = self.machine.on_kernel and self.problem.x.shape[1] <= MOST_FLOAT64_FEATURES
        return self.problem.x.astype(float) if precise else self.problem.x

    @cached_property
    def kernels(self) -> list[Kernel]:
        options = self.problem.options
        name = options.kernel if self.machine.on_kernel else "linear"
        return kernel_grid(name, self.x, options.sigmas)

    def tune(self) -> tuple[Array, Tuning | None, Array]:
        """The candidates' weights (columns, kernels, values), and the classes' boundaries."""
        problem, values = self.problem, self.solver.values
        (rows, features), columns = self.x.shape, problem.y.shape[1]
        shape = columns, len(self.kernels), len(values)
        axes = {"sigma": np.array([k.sigma for k in self.kernels])} if shape[1] > 1 else {}
        axes |= {self.solver.parameter: values} if self.solver.parameter else {}
        if not axes:
            return np.ones(shape), None, np.zeros(problem.y[0].size)
        folds = len(problem.blocks)
        room = 0 if self.machine.on_kernel else TUNING_ENTRIES // features
        most = max(TUNING_ROWS, room) * folds // max(folds - 1, 1)
        pool = thinned(rows, self._limit(rows, most, "tuned on a subsample"))
        sums = np.zeros((folds, 3, *problem.y.shape[1:], *shape[1:]))
        for kernel, design in enumerate(self._designs(self.kernels, pool)):
            for fold, block in enumerate(problem.blocks):
                places = np.flatnonzero((pool < block.start) | (pool >= block.stop))
                for column in range(columns):
                    path = self._solve(design, pool, places, column, values)
                    held_out = np.tensordot(design[block], path[:-1], 1) + path[-1]
                    found = sums_of(held_out, problem.y[block, column])
                    sums[fold, :, column, :, kernel] = found
        grid = sums.reshape(*sums.shape[:4], *map(len, axes.values()))
        weights, tuning = weigh_candidates(problem, grid, axes)
        return weights.reshape(shape), tuning, class_boundaries(problem, grid, weights)

    def refit(self, weights: Array) -> Predictor:
        rows = len(self.x)
        most = (self.machine.kernel_rows or KERNEL_ROWS) if self.machine.on_kernel else 3 * rows
        pool = thinned(rows, self._limit(rows, most, "trained on a subsample"))
        used = np.flatnonzero(weights.any(axis=(0, 2)))
        kernels = [self.kernels[index] for index in used]
        terms = []
        for index, design in zip(used, self._designs(kernels, pool), strict=True):
            term = np.zeros((design.shape[1] + 1, *self.problem.y.shape[1:]))
            for column, shares in enumerate(weights[:, index]):
                if shares.any():
                    values = self.solver.values[shares > 0]
                    path = self._solve(design, pool, None, column, values)
                    term[:, column] = path @ shares[shares > 0]
            terms.append(term.reshape(len(term), -1))
        if self.machine.on_kernel:
            return _kernel_predictor(kernels, np.array(terms), self.x[pool])
        return Predictor(terms[0][-1], terms[0][:-1])

    def _limit(self, size: int, most: int, approximation: str) -> int:
        most //= 3 if self.problem.options.hurry else 1
        if self.problem.options.exact or size <= most:
            return size
        self.approximations.add(approximation)
        return most

    def _designs(self, kernels: Sequence[Kernel], pool: Array) -> Iterable[Array]:
        if self.machine.on_kernel:
            return kernel_matrices(kernels, self.x, self.x[pool])
        return [self.x]

    def _solve(
        self, design: Array, pool: Array, places: Array | None, column: int, values: Array
    ) -> Array:
        """The path on the design's own scale, trained on `places` in the pool, or on all of it."""
        final, places = places is None, np.arange(len(pool)) if places is None else places
        problem, rows = self.problem, pool[places]
        y = problem.y[rows, column].astype(float)
        result = np.zeros((design.shape[1] + 1, y.shape[1], len(values)), design.dtype)
        if not len(rows):
            return result
        mean = y.mean(axis=0)
        y = y if problem.classify else y - mean
        varies = np.flatnonzero((y.max(axis=0) > 0) & (y.min(axis=0) < 0))
        result[-1] = mean[:, None]
        x, used, centre, scale = self._standardised(design, rows, places, y)
        if not (len(varies) and scale):
            return result
        regions, edges = problem.feature_regions, problem.feature_edges
        if self.machine.on_kernel:
            regions = edges = None
        split = Split(
            x,
            y[:, varies],
            problem.classify,
            problem.options.exact,
            final and not problem.options.hurry,
            None if regions is None else regions[used],
            None if edges is None else edges_among(edges, used, self.x.shape[1]),
            self.approximations,
        )
        path = self.solver.path(split, values)
        result[np.ix_(used, varies)] = path[:-1] / scale
        level = 0 if problem.classify else mean[varies, None]
        result[-1, varies] = level + path[-1] - np.tensordot(centre, path[:-1], 1) / scale
        return result

    def _standardised(
        self, design: Array, rows: Array, places: Array, y: Array
    ) -> tuple[Array, Array, Array, float]:
        """(design[rows, used] - centre) / scale, and those three. A constant has a scale of 0."""
        if self.machine.on_kernel:
            x, used, centre = design[np.ix_(rows, places)].astype(float), places, 0 * places
            scale = x.diagonal().mean() - x.mean()
            scale *= scale > 100 * np.finfo(design.dtype).eps * x.diagonal().mean()
        else:
            x, used = design[rows], np.arange(design.shape[1])
            centre = x.mean(axis=0, dtype=float)
            x -= centre.astype(x.dtype)
            if self.machine.screens:
                count = self._limit(len(used), SCREENED_FEATURES, "screened features")
                used = strongest_features(x, y, count, self.problem.feature_edges)
                x, centre = x.take(used, axis=1), centre[used]
            scale = np.sqrt(np.einsum("ij,ij->j", x, x).mean(dtype=float) / len(x))
        x /= float(scale) or 1.0
        return x, used, centre, float(scale)


def _kernel_predictor(kernels: Sequence[Kernel], terms: Array, pool: Array) -> Predictor:
    intercept, coefficients = terms[:, -1].sum(axis=0), terms[:, :-1]
    if kernels[0].name == "linear":
        return Predictor(intercept, kernels[0].gain * (pool.T @ coefficients[0].astype(pool.dtype)))
    support = coefficients.any(axis=(0, 2))
    if not support.any():
        return Predictor(intercept)
    expansions = list(map(Expansion, kernels, coefficients[:, support]))
    return Predictor(intercept, support=pool[support], expansions=expansions)
