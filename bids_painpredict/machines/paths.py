"""What a machine's author writes: a path, from training data to every candidate's coefficients."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import wraps

import numpy as np

from bids_painpredict.study import Array


@dataclass(frozen=True, eq=False)
class Split:
    """The training rows of one inner fold, or of the final model, on a standard scale.

    `x` is centred, with a mean variance of one. `y` is (rows, outputs), and each output varies. It
    is centred for a regression; for classes, it is positive for an output's class and negative for
    the rest.
    """

    x: Array
    y: Array
    classify: bool = False
    exact: bool = False
    final: bool = True  # False where the fit only serves to compare candidates
    regions: Array | None = None  # (features,)
    edges: Array | None = None  # (2, pairs) of neighbouring features
    approximations: set[str] = field(default_factory=set)  # a path adds those that it makes

    @property
    def row_weights(self) -> Array:
        """Shaped as `y`, with a mean of one. Each side of a classification gets half."""
        if not self.classify:
            return np.ones_like(self.y)
        # A label that a covariate has largely explained is small, and so counts for little.
        sides = np.maximum(self.y, 0), np.maximum(-self.y, 0)
        return np.asarray(sum(side / (2 * side.mean(axis=0)) for side in sides))


# (split, values) -> (columns of x + 1, outputs, values). The last row is the intercept.
Path = Callable[[Split, Array], Array]


@dataclass(frozen=True, eq=False)
class Solver:
    """A path and the values to tune over, strongest penalty first. Some paths tune themselves."""

    path: Path
    parameter: str | None = None
    values: Array = field(default_factory=lambda: np.ones(1))


def each_output(path: Path) -> Path:
    """Adapt a path that takes one output as a vector, and returns (columns of x + 1, values)."""

    @wraps(path)
    def adapted(split: Split, values: Array) -> Array:
        return np.stack([path(replace(split, y=y), values) for y in split.y.T], axis=1)

    return adapted


def class_labels(y: Array) -> Array:
    """Each row's class, counted from 0, from its outputs (rows, outputs)."""
    return np.asarray(y.argmax(axis=1) if y.shape[1] > 1 else y[:, 0] > 0, int)


def all_classes(path: Path) -> Path:
    """Adapt a path that takes labels 0, 1, ... as `y`, and returns an output for each label."""

    @wraps(path)
    def adapted(split: Split, values: Array) -> Array:
        outputs = split.y.shape[1]
        present, labels = np.unique(class_labels(split.y), return_inverse=True)
        result = np.zeros((split.x.shape[1] + 1, outputs, len(values)))
        if len(present) < 2:
            return result
        scores = path(replace(split, y=labels), values)
        if outputs == 1:
            return np.diff(scores, axis=1)
        result[:, present] = scores - scores.mean(axis=1, keepdims=True)
        return result

    return adapted


def with_intercept(coefficients: Array, intercept: Array | float = 0.0) -> Array:
    last = np.broadcast_to(intercept, coefficients.shape[1:])
    return np.concatenate([coefficients, last[None]])


def thinned(rows: int, most: int) -> Array:
    """At most `most` row numbers, one from each equal stretch.

    Neighbouring volumes say much the same, and a fixed stride could beat with a design's cycle.
    """
    if rows <= most:
        return np.arange(rows)
    bounds = np.arange(most + 1) * rows // most
    return np.random.default_rng(0).integers(bounds[:-1], bounds[1:])


def principal_axes(x: Array) -> tuple[Array, Callable[[Array], Array]]:
    """The principal components' scores, and what turns weights on them into weights on `x`."""
    wide = x.shape[1] > len(x)
    squares, vectors = np.linalg.eigh((x @ x.T if wide else x.T @ x).astype(float))
    kept = squares > 10 * np.finfo(x.dtype).eps * squares[-1]
    lengths, vectors = np.sqrt(squares[kept]), vectors[:, kept]
    if not wide:
        return x @ vectors, lambda weights: np.tensordot(vectors, weights, 1)

    def to_features(weights: Array) -> Array:
        return np.tensordot(x.T, np.tensordot(vectors / lengths, weights, 1).astype(x.dtype), 1)

    return vectors * lengths, to_features
