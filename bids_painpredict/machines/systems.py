"""A spectral machine's equations in the form that suits their size: on rows, or on features."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from bids_painpredict.machines import landmarks
from bids_painpredict.machines.engine import Moments, Solution, solve_dual, solve_primal
from bids_painpredict.machines.filters import Filter
from bids_painpredict.machines.kernels import Kernel, kernel_base, matrices_from
from bids_painpredict.machines.tuning import MachineOptions, Problem
from bids_painpredict.study import Array

MOST_ROWS_IN_FLOAT64 = 1000
ROWS_PER_LANDMARK = 3
MOST_WIDE_ROWS = 12_000  # two matrices of this size take 1.2 GB
# Lanczos stops at these relative residuals of the least regularised candidate. The others, among
# which the choice lies, are by then far closer.
FLOAT64_TOLERANCE, PAPER_TOLERANCE, TOLERANCE, HURRIED_TOLERANCE = 1e-9, 1e-3, 3e-3, 2e-2
PERMUTATION_TOLERANCE = 0.1  # for many columns of many rows


class System(Protocol):
    @property
    def kernels(self) -> Sequence[Kernel]: ...
    @property
    def support(self) -> Array | None:
        """The rows that the model is built on, or None for weights on the features."""

    @property
    def approximations(self) -> Sequence[str]: ...
    def solve(
        self, kernels: Array, targets: Array, spectral: Filter, mixing: Array | None
    ) -> list[Solution]:
        """Leave out each block and then none, for the kernels and targets at these places."""

    def to_support(self, kernel: int, coefficients: Array) -> Array: ...


def working_type(rows: int, options: MachineOptions) -> type:
    """float32 is twice as fast, and needs half the steps to reach its own rounding."""
    literal = options.exact or options.paper_rule
    return np.float64 if literal and rows <= MOST_ROWS_IN_FLOAT64 else np.float32


def make_system(kernels: Sequence[Kernel], x: Array, y: Array, problem: Problem) -> System:
    """`x` and `y` (rows, targets) are the problem's, in the working type."""
    blocks, options = problem.blocks, problem.options
    rules = _tolerance(x, problem), problem.centres_folds
    if problem.is_gram:
        return OnRows(kernels, None, x, y, blocks, *rules)
    if kernels[0].name == "linear" and x.shape[1] < len(x):
        root = kernels[0].gain ** 0.5
        moments = Moments.of([x * root], y, blocks)
        return OnFeatures(kernels, None, moments, [np.float64(1 / root)], *rules)
    support = _landmarks(x, options)
    if support is None:
        return OnRows(kernels, x, kernel_base(kernels[0].name, x, x), y, blocks, *rules)
    maps = landmarks.whitenings(kernels, support)
    moments = Moments.of(landmarks.nystrom_features(kernels, x, support, maps), y, blocks)
    return OnFeatures(kernels, support, moments, maps, *rules, [landmarks.APPROXIMATION])


def _landmarks(x: Array, options: MachineOptions) -> Array | None:
    many = len(x) > landmarks.MOST_ROWS_UNAPPROXIMATED and not options.paper_rule
    if options.exact or not (many or options.hurry):
        return None
    spare = landmarks.HURRIED_SPARE if options.hurry else landmarks.SPARE
    return landmarks.choose_landmarks(x, spare, ROWS_PER_LANDMARK, MOST_WIDE_ROWS)


def _tolerance(x: Array, problem: Problem) -> float:
    options = problem.options
    if options.hurry and problem.y.shape[1] > 1 and len(x) > MOST_ROWS_IN_FLOAT64:
        return PERMUTATION_TOLERANCE
    if x.dtype == np.float64:
        return FLOAT64_TOLERANCE
    if options.paper_rule and not options.hurry:
        return PAPER_TOLERANCE
    return HURRIED_TOLERANCE if options.hurry and not options.exact else TOLERANCE


@dataclass(frozen=True)
class OnRows:
    kernels: Sequence[Kernel]
    support: Array | None
    base: Array
    y: Array
    blocks: Sequence[slice]
    tolerance: float
    centre: bool
    approximations: Sequence[str] = ()

    def solve(
        self, kernels: Array, targets: Array, spectral: Filter, mixing: Array | None
    ) -> list[Solution]:
        folds = [*((block,) for block in range(len(self.blocks))), ()]
        y, rules = self.y[:, targets], (spectral, self.tolerance, self.centre, mixing)
        return [
            solve_dual(matrix, y, self.blocks, folds, *rules)[0]
            for matrix in matrices_from(self.base, [self.kernels[each] for each in kernels])
        ]

    def to_support(self, kernel: int, coefficients: Array) -> Array:
        return coefficients


@dataclass(frozen=True)
class OnFeatures:
    kernels: Sequence[Kernel]
    support: Array | None
    moments: Moments
    maps: Sequence[Array | np.float64]  # from weights on each kernel's features to the support
    tolerance: float
    centre: bool
    approximations: Sequence[str] = ()

    def solve(
        self, kernels: Array, targets: Array, spectral: Filter, mixing: Array | None
    ) -> list[Solution]:
        moments = self.moments.select(kernels, targets)
        return solve_primal(moments, spectral, self.tolerance, self.centre, mixing)

    def to_support(self, kernel: int, coefficients: Array) -> Array:
        return np.asarray(np.dot(self.maps[kernel], coefficients))
