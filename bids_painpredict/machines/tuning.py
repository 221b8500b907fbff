"""What a machine is given and returns, and how inner folds choose among its candidates."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, Protocol

import numpy as np

from bids_painpredict.machines.predictor import Predictor
from bids_painpredict.study import Array

# The default grid of iterations ends at the first, unless it grows to the second.
USUAL_ITERATIONS, MOST_ITERATIONS = 200, 800


@dataclass(frozen=True)
class MachineOptions:
    kernel: str = "gaussian"
    nu: float = 1.0
    sigmas: tuple[float, ...] = ()  # empty for a grid that the training data suggest
    max_iter: int | None = None  # None for a grid that grows where the data ask for it
    exact: bool = False  # no approximation, at any size
    paper_rule: bool = False  # tune as the paper does, on features and targets as they are
    hurry: bool = False  # a little accuracy may be traded for speed, even on few rows


RESAMPLES = 200


@dataclass(frozen=True, eq=False)
class Problem:
    """Training data. Rows are sorted by inner fold.

    `y` is (rows, columns, outputs). Columns are separate targets, such as permutations, and each
    is tuned by itself. A regression has one output, centred and of unit variance unless the preset
    is the paper's. A classification has one per class, +1 for that class and -1 for the rest;
    with two classes, only the second's.
    """

    x: Array
    y: Array
    inner_fold: Array
    options: MachineOptions = field(default_factory=MachineOptions)
    classify: bool = False
    feature_regions: Array | None = None  # (features,), the region that each belongs to
    feature_edges: Array | None = None  # (2, pairs), the features that are neighbours in space

    @cached_property
    def blocks(self) -> list[slice]:
        """The rows that each inner fold holds out."""
        bounds = [0, *(np.flatnonzero(np.diff(self.inner_fold)) + 1), len(self.x)]
        return list(map(slice, bounds[:-1], bounds[1:]))


@dataclass(frozen=True)
class Tuning:
    """The first column's inner loss, and each candidate's share in its model, over `axes`.

    The loss is NaN in a part of the grid that was not needed.
    """

    axes: Mapping[str, Array]
    loss: Array
    weights: Array
    # For multiple kernel learning, each region's weight, by its position in the atlas.
    kernel_weights: Mapping[int, float] | None = None

    def _marginals(self) -> dict[str, Array]:
        return {
            name: np.moveaxis(self.weights, axis, 0).reshape(len(values), -1).sum(axis=1)
            for axis, (name, values) in enumerate(self.axes.items())
        }

    @property
    def chosen(self) -> dict[str, Any]:
        """Each parameter's value, or its weighted median where candidates are averaged."""
        return {
            name: self.axes[name][np.searchsorted(shares.cumsum(), 0.5 - 1e-9)].item()
            for name, shares in self._marginals().items()
        }

    @property
    def on_edge(self) -> list[str]:
        """The parameters whose choice is the first or last value of their grid."""
        return [
            name
            for name, value in self.chosen.items()
            if len(self.axes[name]) > 1 and value in (self.axes[name].min(), self.axes[name].max())
        ]


@dataclass(frozen=True)
class Fit:
    predictor: Predictor  # its outputs are the problem's columns x outputs, in C order
    tuning: Tuning | None = None
    approximations: Sequence[str] = ()


class Machine(Protocol):
    @property
    def regresses(self) -> bool: ...
    @property
    def classifies(self) -> bool: ...
    @property
    def needs_voxels(self) -> bool: ...
    def fit(self, problem: Problem) -> Fit: ...


def sums_of(predictions: Array, y: Array) -> Array:
    """The sums of f, f y and f^2, from predictions (rows, columns, outputs, candidates)."""
    terms = predictions, predictions * y[..., None], predictions**2
    return np.stack([term.sum(axis=0, dtype=float) for term in terms])


def weigh_candidates(
    problem: Problem, sums: Array, axes: Mapping[str, Array]
) -> tuple[Array, Tuning]:
    """Each candidate's weight (columns, *grid), from sums (inner folds, 3, columns, outputs, *grid)
    of the held-out predictions, as `sums_of` gives them, or NaN for a candidate not tried."""
    grid = sums.shape[4:]
    sums = sums.reshape(*sums.shape[:4], -1)
    held_out = [problem.y[rows].astype(float)[..., None] for rows in problem.blocks]
    moments = np.array([[np.ones_like(y).sum(0), y.sum(0), (y**2).sum(0)] for y in held_out])
    weights = np.zeros((sums.shape[2], sums.shape[4]))
    losses = []
    for column, shares in enumerate(weights):
        known, found = moments[:, :, column], sums[:, :, column]
        if problem.options.paper_rule and not problem.classify:
            errors = relative_errors(found[:, :, 0], known[:, 2, 0]).reshape(-1, *grid)
            shares[np.ravel_multi_index(paper_choice(errors), grid)] = 1
            losses.append(errors.mean(axis=0))
        else:
            loss = _class_loss if problem.classify else _squared_loss
            # The model is the average of those that resampling the inner folds would choose.
            resampled = loss(_resamples(len(sums)), known, found)
            winners = np.nanargmin(resampled[1:], axis=1)
            shares += np.bincount(winners, minlength=len(shares)) / RESAMPLES
            losses.append(resampled[0])
    weights = weights.reshape(-1, *grid)
    return weights, Tuning(axes, losses[0].reshape(grid), weights[0])


def class_boundaries(problem: Problem, sums: Array, weights: Array) -> Array:
    """For each column and output, the value halfway between its two sides' held-out decisions.

    Training alone misplaces it for unequal classes: with more features than samples, even a
    balanced fit sends new samples to the larger class. It is zero for a regression.
    """
    if not problem.classify:
        return np.zeros(problem.y[0].size)
    flat = np.nan_to_num(sums[:, :2]).reshape(len(sums), 2, *sums.shape[2:4], -1)
    found = np.einsum("fscog,cg->fsco", flat, weights.reshape(len(weights), -1))
    held_out = [problem.y[rows] for rows in problem.blocks]
    terms = [[y > 0, y < 0, y * (y > 0), y * (y < 0), y * y] for y in held_out]
    known = np.array([np.sum(each, axis=1, dtype=float) for each in terms])
    # An inner fold that trained without one of the sides says nothing of the boundary.
    trained = (known[:, :2].sum(axis=0) > known[:, :2]).all(axis=1, keepdims=True)
    (above, below, high, low, yy), (f, fy) = ((each * trained).sum(0) for each in (known, found))
    with np.errstate(invalid="ignore", divide="ignore"):
        count, y = above + below, high + low
        slope = (fy - f * y / count) / (yy - y * y / count)
        boundary = f / count + slope * ((high / above + low / below) / 2 - y / count)
    # Classes of one size are alike by symmetry, so the estimate would only add noise.
    sizes = known[:, 0].sum(axis=0)
    unequal = (sizes * max(sizes.shape[1], 2) != len(problem.y)).any(axis=1, keepdims=True)
    return np.where(unequal & (above * below > 0), boundary, 0).ravel()


def relative_errors(sums: Array, squares: Array) -> Array:
    """rho2 = |y - f| / |y| from sums (people, 3, candidates), but for people who rated only 0."""
    usable = squares[:, 0] > 0
    if not usable.any():
        return np.zeros((1, sums.shape[-1]))
    sums, squares = sums[usable], squares[usable]
    return np.sqrt(np.maximum(1 + (sums[:, 2] - 2 * sums[:, 1]) / squares, 0))


def paper_choice(errors: Array) -> tuple[int, ...]:
    """The paper's rule on rho2 (people, ..., t): floor the mean best t, then take the best rest."""
    flat = errors.reshape(len(errors), -1, errors.shape[-1])
    t_mean = flat.argmin(axis=2).sum(axis=0) // len(errors)
    best = flat.mean(axis=0)[np.arange(len(t_mean)), t_mean].argmin()
    return (*map(int, np.unravel_index(best, errors.shape[1:-1])), int(t_mean[best]))


@lru_cache
def _resamples(folds: int) -> Array:
    """Equal weights on the folds, then Bayesian bootstrap draws."""
    draws = np.random.default_rng(0).dirichlet(np.ones(folds), RESAMPLES)
    return np.vstack([np.full(folds, 1 / folds), draws])


def _squared_loss(resamples: Array, known: Array, found: Array) -> Array:
    errors = (known[:, 2] - 2 * found[:, 1] + found[:, 2]).sum(axis=1)
    return np.asarray((resamples / (resamples @ known[:, 0].sum(axis=1))) @ errors)


def _class_loss(resamples: Array, known: Array, found: Array) -> Array:
    """1 - r between decision values and classes: smooth, and blind to a machine's own scale."""
    count, y, yy = np.moveaxis(np.tensordot(resamples, known, 1), 1, 0)
    f, fy, ff = np.moveaxis(np.tensordot(resamples, found, 1), 1, 0)
    spread = np.sqrt(np.maximum((yy - y * y / count) * (ff - f * f / count), 1e-30))
    return np.asarray(1 - np.clip((fy - f * y / count) / spread, -1, 1).mean(axis=1))
