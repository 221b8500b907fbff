"""The spectral machines: the nu-method, Landweber and kernel ridge."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import lapack

from bids_painpredict.machines import filters
from bids_painpredict.machines.engine import Layout, Solution, solve_dual, solve_primal
from bids_painpredict.machines.kernels import Kernel, kernel_grid, kernel_matrices
from bids_painpredict.machines.options import MachineOptions
from bids_painpredict.machines.predictor import Expansion, Predictor
from bids_painpredict.machines.tuning import Fit, Problem, class_boundaries, weigh_candidates
from bids_painpredict.study import Array

# Lanczos stops at these relative residuals, in float32 and float64.
TOLERANCES = {"float32": 1e-3, "float64": 1e-9}
MOST_ROWS_UNAPPROXIMATED = 3000
MOST_LANDMARKS = 768


@dataclass(frozen=True)
class SpectralMachine:
    make_filter: Callable[[MachineOptions], filters.Filter]
    kernel: str | None = None  # set where --kernel does not apply
    regresses: bool = True
    classifies: bool = True
    needs_voxels: bool = False

    def fit(self, problem: Problem) -> Fit:
        options = problem.options
        dtype = "float64" if options.exact or options.paper_rule else "float32"
        x = problem.x.astype(dtype, copy=False)
        spectral = self.make_filter(options)
        kernels = kernel_grid(self.kernel or options.kernel, x, options.sigmas)
        inner = range(len(problem.blocks))
        folds = [*((block,) for block in inner), ()]
        if problem.classify:
            # Without the classes' shares as an intercept, a rare class is not voted down.
            problem = replace(problem, y=problem.y - problem.y.mean(axis=0))
        y = problem.y.reshape(len(x), -1).astype(dtype)
        layout = Layout(y, problem.blocks, folds, TOLERANCES[dtype])
        support = _support(x, kernels[0], problem)

        solved = list(_solve(kernels, x, support, layout, spectral))
        sums = np.array([[each.sums(block, block) for block in inner] for each, _ in solved])
        sums = np.moveaxis(sums, 0, -2)
        sums = sums.reshape(*sums.shape[:2], *problem.y.shape[1:], *sums.shape[-2:])
        widths = np.array([kernel.sigma for kernel in kernels])
        axes = {"sigma": widths, spectral.parameter: spectral.values}
        weights, tuning = weigh_candidates(problem, sums, axes)
        intercept = -class_boundaries(problem, sums, weights)

        weights = np.repeat(weights, problem.y.shape[2], axis=0).swapaxes(0, 1)
        terms = [
            Expansion(kernel, to_support(solution.coefficients(-1, shares)))
            for kernel, (solution, to_support), shares in zip(kernels, solved, weights, strict=True)
            if shares.any()
        ]
        approximate = support is not None and len(support) < len(x)
        predictor = _predictor(intercept, terms, support)
        return Fit(predictor, tuning, ["Nystrom features"] * approximate)


def _support(x: Array, kernel: Kernel, problem: Problem) -> Array | None:
    """The rows that the model is built on: all, some landmarks, or none for a linear model."""
    rows, features = x.shape
    if kernel.name == "linear" and features < rows:
        return None
    # Twice the features span a wide kernel's linear part, with room for its curvature.
    landmarks = min(2 * features + (48 if problem.options.hurry else 160), MOST_LANDMARKS)
    wanted = problem.options.hurry or (
        rows > MOST_ROWS_UNAPPROXIMATED and not problem.options.paper_rule
    )
    if problem.options.exact or not wanted or rows < 3 * landmarks:
        return x
    return x[np.random.default_rng(0).choice(rows, landmarks, replace=False)]


def _solve(
    kernels: Sequence[Kernel],
    x: Array,
    support: Array | None,
    layout: Layout,
    spectral: filters.Filter,
) -> Iterator[tuple[Solution, Callable[[Array], Array]]]:
    """Each kernel's solution, and what turns its coefficients into those on the support."""
    if support is None:
        root = kernels[0].gain ** 0.5
        yield solve_primal(x * root, layout, spectral), lambda weights: weights / root
    elif len(support) == len(x):
        for matrix in kernel_matrices(kernels, x, x):
            yield solve_dual(matrix, layout, spectral), np.asarray
    else:
        landmarks = support.astype(float)
        among = kernel_matrices(kernels, landmarks, landmarks)
        for inner, outer in zip(among, kernel_matrices(kernels, x, support), strict=True):
            # The jitter hides the directions that float32 cannot resolve.
            inner[np.diag_indices_from(inner)] += 1e-6 * np.trace(inner) + 1e-30
            whitening = lapack.dtrtri(np.linalg.cholesky(inner), lower=True)[0].T
            features = outer @ whitening.astype(x.dtype)
            yield solve_primal(features, layout, spectral), whitening.__matmul__


def _predictor(intercept: Array, terms: Sequence[Expansion], support: Array | None) -> Predictor:
    first = terms[0]
    if first.kernel.name != "linear":
        return Predictor(intercept, support=support, expansions=terms)
    weights = first.coefficients
    if support is not None:
        weights = support.T @ weights.astype(support.dtype)
    return Predictor(intercept, first.kernel.gain * weights)


NU_METHOD = SpectralMachine(lambda options: filters.nu_filter(options.nu, options.max_iter))
LANDWEBER = SpectralMachine(lambda options: filters.landweber_filter(options.max_iter))
KERNEL_RIDGE = SpectralMachine(lambda _: filters.ridge_filter())
RIDGE = SpectralMachine(lambda _: filters.ridge_filter(), kernel="linear")
