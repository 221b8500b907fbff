"""The spectral machines: the nu-method, Landweber and kernel ridge.

A `System` holds their equations in the form that suits their size: on rows, or on features.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from bids_painpredict.machines import filters
from bids_painpredict.machines.engine import (
    ROWS_PER_TARGET,
    EigenPath,
    Folds,
    Mixing,
    Moments,
    Path,
    Solution,
    as_mixtures,
    block_sizes,
    solve_by_eigenvectors,
    solve_dual,
    solve_primal,
)
from bids_painpredict.machines.filters import Filter
from bids_painpredict.machines.kernels import (
    MAX_ROWS_UNAPPROXIMATED,
    NYSTROM,
    Kernel,
    choose_landmarks,
    kernel_base,
    kernel_grid,
    kernel_predictor,
    matrices_from,
    nystrom_features,
    whitenings,
    widths_of,
)
from bids_painpredict.machines.tuning import (
    MAX_ITERATIONS,
    USUAL_ITERATIONS,
    Fit,
    MachineOptions,
    Nest,
    Problem,
    Tuning,
    prato_choice,
    recentred,
    relative_errors,
    weigh_candidates,
)
from bids_painpredict.study import Array

MAX_ROWS_IN_FLOAT64 = 1000
ROWS_PER_LANDMARK = 3
MAX_WIDE_ROWS = 12_000  # two matrices of this size take 1.2 GB
# Lanczos stops at these relative residuals of the least regularised candidate. The others, among
# which the choice lies, are by then far closer.
FLOAT64_TOLERANCE, PRATO_TOLERANCE, TOLERANCE, APPROXIMATE_TOLERANCE = 1e-9, 1e-3, 3e-3, 2e-2
PERMUTATION_TOLERANCE = 0.1  # for many columns of many rows
LOOSEST_TOLERANCE = 0.3  # for a kernel that is likely to lose
NEARLY = 0.95  # a kernel is likely to lose once its error must exceed this share of the best
# The folds' threads share out a nest's kernels. A fixed number keeps the result the same.
NEST_PARTS = 2
# The grid grows when this share of the model lies on its last few values.
EDGE_SHARE, EDGE_VALUES = 0.25, 2
COARSE_WIDTHS = slice(1, None, 2)


@dataclass(frozen=True)
class System(ABC):
    """The equations of one problem, for all of its kernels and inner folds."""

    problem: Problem
    kernels: Sequence[Kernel]
    support: Array | None  # the rows that the model is built on, or None for weights on features
    approximations: Sequence[str] = field(default=(), kw_only=True)

    @abstractmethod
    def solve(
        self, kernels: Array, targets: Array, spectral: Filter, mixing: Mixing | None
    ) -> list[Solution]:
        """Leave out each block and then none, for the kernels and targets at these places."""

    def to_support(self, kernel: int, coefficients: Array) -> Array:
        return coefficients

    def held_out(self, block: int, inner: Array) -> Array:
        """A block's predictions, from the averaged path of the inner fold that holds it out."""
        return inner


def working_type(rows: int, options: MachineOptions) -> type:
    """The precision to solve in. float32 is twice as fast, and needs half the steps."""
    literal = options.exact or options.paper_rule
    return np.float64 if literal and rows <= MAX_ROWS_IN_FLOAT64 else np.float32


def make_system(kernels: Sequence[Kernel], x: Array, y: Array, problem: Problem) -> System:
    """The cheapest form of the problem, whose `x` and `y` are given in the working type."""
    if problem.is_gram:
        return OnRows(problem, kernels, None, x, y)
    if problem.outer_fold:
        return OnNest(problem, kernels, x, np.empty(0), y)
    # Each inner fold has a matrix of its own on the features, where all share one on the rows.
    max_features = len(x) if len(x) > MAX_WIDE_ROWS else len(x) / 2
    if kernels[0].name == "linear" and x.shape[1] < max_features:
        root = kernels[0].gain ** 0.5
        moments = Moments.of([x], y, problem.blocks).scaled(root)
        return OnFeatures(problem, kernels, None, moments, [np.float64(1 / root)], x)
    options, support = problem.options, None
    is_large = len(x) > MAX_ROWS_UNAPPROXIMATED and not options.paper_rule
    if not options.exact and (is_large or options.approximate):
        support = choose_landmarks(x, options.approximate, ROWS_PER_LANDMARK, MAX_WIDE_ROWS)
    if support is None:
        return OnRows(problem, kernels, x, kernel_base(kernels[0].name, x, x), y)
    maps = whitenings(kernels, support)
    moments = Moments.of(nystrom_features(kernels, x, support, maps), y, problem.blocks)
    return OnFeatures(problem, kernels, support, moments, maps, x, approximations=[NYSTROM])


def _tolerance(x: Array, problem: Problem) -> float:
    options = problem.options
    if problem.is_coarse and len(x) > MAX_ROWS_IN_FLOAT64:
        return PERMUTATION_TOLERANCE
    if x.dtype == np.float64:
        return FLOAT64_TOLERANCE
    if options.paper_rule and not options.approximate:
        return PRATO_TOLERANCE
    return APPROXIMATE_TOLERANCE if options.approximate and not options.exact else TOLERANCE


@dataclass(frozen=True)
class OnRows(System):
    """The dual form: a coefficient for each row, from the whole kernel matrix."""

    base: Array  # see `kernel_base`
    y: Array

    def solve(
        self, kernels: Array, targets: Array, spectral: Filter, mixing: Mixing | None
    ) -> list[Solution]:
        problem, y = self.problem, self.y[:, targets]
        chosen, tolerance = [self.kernels[place] for place in kernels], _tolerance(y, problem)
        if problem.options.paper_rule and not problem.centres_folds and problem.y[0].size == 1:
            solved = _solve_until_beaten(
                self.base, chosen, y, problem.blocks, [()], spectral, tolerance
            )
            return [solved[kernel][0] for kernel in chosen]
        matrices, blocks = matrices_from(self.base, chosen), problem.blocks
        if len(targets) * ROWS_PER_TARGET > len(y):
            return [
                solve_by_eigenvectors(m, y, blocks, spectral, problem.centres_folds)
                for m in matrices
            ]
        rules = spectral, tolerance, problem.centres_folds, mixing
        return [solve_dual(matrix, y, blocks, *rules)[0] for matrix in matrices]


class OnNest(OnRows):
    """One outer fold of a `Nest`, which is solved for all of them at once."""

    def solve(
        self, kernels: Array, targets: Array, spectral: Filter, mixing: Mixing | None
    ) -> list[Solution]:
        assert self.problem.outer_fold
        (nest, block), dtype = self.problem.outer_fold, self.y.dtype
        tolerance, chosen = _tolerance(self.y, self.problem), [self.kernels[k] for k in kernels]
        parts = [tuple(_widest_first(chosen)[first::NEST_PARTS]) for first in range(NEST_PARTS)]
        solve = partial(_solve_nest, nest, dtype, spectral, tolerance)
        solved = nest.memo.get_all({(part, dtype): partial(solve, part) for part in parts})
        by_kernel = {kernel: folds[block] for part in solved for kernel, folds in part.items()}
        return [by_kernel[kernel] for kernel in chosen]


def _solve_nest(
    nest: Nest,
    dtype: np.dtype[np.floating],
    spectral: Filter,
    tolerance: float,
    kernels: Sequence[Kernel],
) -> dict[Kernel, list[Solution]]:
    x, y = nest.x.astype(dtype, copy=False), nest.y[:, None].astype(dtype)
    base = nest.memo.get(("base", dtype), partial(kernel_base, "gaussian", x, x))
    outer = [(block,) for block in range(len(nest.blocks))]
    return _solve_until_beaten(base, kernels, y, nest.blocks, outer, spectral, tolerance)


def _widest_first(kernels: Sequence[Kernel]) -> list[Kernel]:
    return sorted(kernels, key=lambda kernel: -kernel.sigma)


def _solve_until_beaten(
    base: Array,
    kernels: Sequence[Kernel],
    y: Array,
    blocks: Sequence[slice],
    outer: Folds,
    spectral: Filter,
    tight: float,
) -> dict[Kernel, list[Solution]]:
    """Each kernel's solution in each outer fold, for the rule of Prato et al. (2009).

    That rule keeps one kernel. One that loses in every fold is solved just far enough to show it.
    """
    kernels, solved = _widest_first(kernels), {}
    tolerance, best = tight, np.full(len(outer), np.inf)
    for kernel, matrix in zip(kernels, matrices_from(base, kernels), strict=True):
        for attempt in dict.fromkeys([tolerance, max(tolerance / 4, tight), tight]):
            # A loose solve stands only if the kernel loses, and then no model of it is needed.
            solved[kernel] = solve_dual(
                matrix,
                y,
                blocks,
                spectral,
                attempt,
                outer=outer,
                with_bounds=True,
                with_models=attempt == tight,
            )
            at_choice, at_end, lower_bound = np.transpose(
                [*_errors(solved[kernel], y, blocks, outer)]
            )
            if (lower_bound > best).all():
                break
        is_losing = (lower_bound > NEARLY * best).all() and y.dtype == np.float32
        best = np.minimum(best, at_choice)
        # The next is narrower, and will likely lose by as much at its last iteration.
        tolerance = np.clip((at_end - best).min(), tight, LOOSEST_TOLERANCE) if is_losing else tight
    return solved


def _errors(
    solutions: Sequence[Solution], y: Array, blocks: Sequence[slice], outer: Folds
) -> Iterator[tuple[float, float, float]]:
    """Each outer fold's mean rho2: at the rule's choice, at the last iteration, and the lowest
    that it could reach if the solves went on."""
    all_squares = np.array([np.square(y[rows], dtype=float).sum(axis=0) for rows in blocks])
    for solution, fold in zip(solutions, outer, strict=True):
        assert solution.error_bounds is not None
        squares = np.delete(all_squares, fold, axis=0)
        sizes = np.delete(block_sizes(blocks), fold)[:, None]
        errors, rated = relative_errors(solution.sums[:, :, 0], squares), squares[:, 0] > 0
        bounds = solution.error_bounds[rated, 0] * np.sqrt(sizes[rated] / squares[rated])
        means = errors.mean(axis=0)
        lower_bound = (means - bounds.sum(axis=0) / len(errors)).min()
        yield means[prato_choice(errors)[0]], means[-1], lower_bound


@dataclass(frozen=True)
class OnFeatures(System):
    """The primal form: a weight for each linear or Nystrom feature."""

    moments: Moments
    maps: Sequence[Array | np.float64]  # from weights on each kernel's features to the support
    x: Array

    def solve(
        self, kernels: Array, targets: Array, spectral: Filter, mixing: Mixing | None
    ) -> list[Solution]:
        moments, tolerance = self.moments.select(kernels, targets), _tolerance(self.x, self.problem)
        return solve_primal(moments, spectral, tolerance, self.problem.centres_folds, mixing)

    def to_support(self, kernel: int, coefficients: Array) -> Array:
        return np.asarray(np.dot(self.maps[kernel], coefficients))

    def held_out(self, block: int, inner: Array) -> Array:
        """As in `System`, for a linear kernel only."""
        weights = self.to_support(0, inner * self.kernels[0].gain).astype(self.x.dtype)
        if self.support is not None:
            weights = self.support.T @ weights
        predictions = self.x[self.problem.blocks[block]] @ weights
        if self.problem.centres_folds:
            predictions -= self.moments.training_means(self.moments.totals)[0, block] @ inner
        return np.asarray(predictions)


@dataclass(frozen=True)
class SpectralMachine:
    # A filter, and then any that extend it; each is tried only if the one before was too short.
    make_filters: Callable[[MachineOptions], Sequence[Filter]]
    kernel: str | None = None  # set where --kernel does not apply
    regresses: bool = True
    classifies: bool = True
    needs_voxels: bool = False

    def fit(self, problem: Problem) -> Fit:
        options = problem.options
        if problem.classify:
            # Without the classes' shares as an intercept, a rare class is not voted down.
            problem = replace(problem, y=problem.y - problem.y.mean(axis=0))
        x: Array = problem.x.astype(working_type(len(problem.x), options), copy=False)
        kernels, stages = self._candidates(problem, x)
        y, mixing = as_mixtures(problem.y.reshape(len(x), -1).astype(x.dtype))
        system = make_system(kernels, x, y, problem)
        search = _Search(problem, system, stages, mixing)
        weights, tuning = search.run()
        tuning = replace(tuning, used_targets=options.tunes)
        intercept, coefficients = np.zeros(problem.y[0].size), search.coefficients(weights)
        predictor = kernel_predictor(intercept, kernels, coefficients, system.support)
        predictor = recentred(problem, predictor, tuning)
        is_asked = options.predicts_inner_folds and kernels[0].name == "linear"
        held_out = search.held_out(weights) if is_asked else None
        return Fit(predictor, tuning, system.approximations, held_out)

    def _candidates(self, problem: Problem, x: Array) -> tuple[list[Kernel], Sequence[Filter]]:
        """The kernels and the filters to tune over."""
        options, stages = problem.options, self.make_filters(problem.options)
        if x.dtype == np.float32 and not options.exact:
            stages = [spectral.tabulated for spectral in stages]
        if problem.is_gram:
            kernels = [Kernel("linear", gain=1 / float(x.diagonal().max() or 1))]
        else:
            kernels = kernel_grid(self.kernel or options.kernel, x, options.sigmas)
        if options.tunes and problem.is_coarse:
            if len(kernels) > 1 and not options.sigmas:
                kernels = kernels[COARSE_WIDTHS]
            return kernels, [stages[0].coarse]
        if options.tunes:
            return kernels, stages
        # The penalty is the kernel's mean eigenvalue, which the features alone decide.
        kernel = kernels[len(kernels) // 2]
        diagonal = x.diagonal() * kernel.gain if problem.is_gram else kernel.diagonal(x)
        return [kernel], [stages[0].nearest((diagonal.mean() or 1) / len(x))]


class _Search:
    """The candidates solved so far. Those that were never needed have sums of NaN."""

    def __init__(
        self, problem: Problem, system: System, stages: Sequence[Filter], mixing: Mixing | None
    ) -> None:
        self.problem, self.system, self.stages, self.mixing = problem, system, stages, mixing
        widths = widths_of(system.kernels)
        self.axes = {"sigma": widths, stages[-1].parameter: stages[-1].values}
        shape = len(problem.blocks), 3, *problem.y.shape[1:], len(widths), len(stages[-1].values)
        self.sums = np.full(shape, np.nan)
        # For each kernel, its solutions in turn: the columns of each, and which of them it serves.
        self.solved: list[list[tuple[Solution, Array, Array]]] = [[] for _ in widths]

    def run(self) -> tuple[Array, Tuning]:
        """Solve until the grid is long enough. The weights are (columns, kernels, values)."""
        wanted = np.ones((self.problem.y.shape[1], len(self.system.kernels)), bool)
        for spectral in self.stages:
            self._solve(wanted, spectral)
            weights, tuning = weigh_candidates(self.problem, self.sums, self.axes)
            at_edge = weights[..., len(spectral.values) - EDGE_VALUES :].sum(axis=2)
            wanted = (at_edge > 0) & (at_edge.sum(axis=1, keepdims=True) >= EDGE_SHARE)
            if not wanted.any():
                break
        return weights, tuning

    def _solve(self, wanted: Array, spectral: Filter) -> None:
        """Solve the (column, kernel) pairs that are `wanted`."""
        columns, kernels = np.flatnonzero(wanted.any(axis=1)), np.flatnonzero(wanted.any(axis=0))
        outputs, count = self.problem.y.shape[2], len(spectral.values)
        targets, mixing = (columns[:, None] * outputs + np.arange(outputs)).ravel(), None
        if self.mixing is not None:
            matrix = self.mixing.matrix
            targets, mixing = np.arange(len(matrix)), Mixing(matrix[:, targets])
        solutions = self.system.solve(kernels, targets, spectral, mixing)
        for kernel, solution in zip(kernels.tolist(), solutions, strict=True):
            sums = solution.sums.reshape(*self.sums.shape[:2], len(columns), outputs, count)
            serves = wanted[columns, kernel]
            self.sums[..., kernel, :count][:, :, columns[serves]] = sums[:, :, serves]
            self.solved[kernel].append((solution, columns, serves))

    def coefficients(self, weights: Array) -> list[Array | None]:
        """Each kernel's coefficients (support, columns x outputs), or None if it has no weight."""
        result: list[Array | None] = [None] * weights.shape[1]
        for kernel in np.flatnonzero(weights.any(axis=(0, 2))).tolist():
            paths = [solution.model for solution, _, _ in self.solved[kernel] if solution.model]
            result[kernel] = self.system.to_support(kernel, self._averaged(kernel, paths, weights))
        return result

    def held_out(self, weights: Array) -> Array:
        """For a single kernel, the inner folds' predictions (rows, columns, outputs)."""
        by_fold = zip(*(solution.inner for solution, _, _ in self.solved[0]), strict=True)
        parts = [
            self.system.held_out(block, self._averaged(0, paths, weights))
            for block, paths in enumerate(by_fold)
        ]
        return np.vstack(parts).reshape(self.problem.y.shape)

    def _averaged(self, kernel: int, paths: Sequence[Path | EigenPath], weights: Array) -> Array:
        """The averaged vectors (size, columns x outputs). A later path overrides an earlier."""
        outputs, basis = self.problem.y.shape[2], paths[0].basis
        latest = np.zeros((basis.shape[-1], len(weights), outputs), basis.dtype)
        for path, (_, columns, serves) in zip(paths, self.solved[kernel], strict=True):
            values = path.averaged(weights[columns, kernel].repeat(outputs, axis=0))
            if serves.all() and len(columns) == len(weights):
                latest = values.reshape(latest.shape)
            else:
                latest[:, columns[serves]] = values.reshape(len(values), -1, outputs)[:, serves]
        return latest.reshape(len(latest), -1)


def _nu_filters(options: MachineOptions) -> list[Filter]:
    grids = _iteration_grids(options)
    return [filters.nu_filter(options.nu, grid, options.averages_iterates) for grid in grids]


def _landweber_filters(options: MachineOptions) -> list[Filter]:
    return [filters.landweber_filter(counts) for counts in _iteration_grids(options)]


def _iteration_grids(options: MachineOptions) -> list[Sequence[int]]:
    if options.max_iter is None and not options.paper_rule:
        return [filters.spaced_counts(USUAL_ITERATIONS), filters.spaced_counts(MAX_ITERATIONS)]
    return [range(1, (options.max_iter or USUAL_ITERATIONS) + 1)]


NU_METHOD = SpectralMachine(_nu_filters)
LANDWEBER = SpectralMachine(_landweber_filters)
KERNEL_RIDGE = SpectralMachine(lambda _: [filters.ridge_filter()])
RIDGE = SpectralMachine(lambda _: [filters.ridge_filter()], kernel="linear")
