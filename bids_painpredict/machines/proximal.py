"""Accelerated proximal gradient descent on the squared or the logistic loss.

All outputs and candidates advance together as columns, so a step reads the features only twice.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import expit

from bids_painpredict.machines.paths import Split, with_intercept
from bids_painpredict.study import Array

# (point, step) -> argmin_w |w - point|^2 / 2 + step * penalty(w), column by column
Shrink = Callable[[Array, Array], Array]
# The most steps, and the share of the first gradient below which a column has converged.
EXACT, FINAL, TUNING = (50_000, 1e-5), (2000, 1e-3), (300, 5e-3)
POWER_STEPS = 12


def pull_at_zero(split: Split) -> Array:
    """Minus the loss's gradient (features, outputs) at w = 0. It sets the scale of penalties."""
    residuals = split.row_weights * np.sign(split.y) / 2 if split.classify else split.y
    return np.asarray(split.x.T @ residuals.astype(split.x.dtype) / len(split.x))


def soft_threshold(values: Array, threshold: Array) -> Array:
    return np.asarray(values - np.minimum(np.maximum(values, -threshold), threshold))


def minimise(
    split: Split,
    candidates: int,
    shrink: Shrink,
    smooth: Callable[[Array], Array] | None = None,
    curvature: Array | float = 0.0,
) -> Array:
    """The path that minimises the mean loss plus penalties, for columns (outputs x candidates).

    `smooth` is the gradient of a quadratic penalty, whose largest eigenvalue is `curvature`.
    """
    x, (rows, outputs) = split.x, split.y.shape
    lipschitz = _lipschitz(split)
    step = (1 / (np.full(outputs * candidates, lipschitz) + curvature)).astype(x.dtype)
    # The intercept is the weight of a constant feature as strong as the strongest direction.
    level = float(np.sqrt(lipschitz / 2)) if split.classify else 0.0
    y, weights = (
        np.repeat(each, candidates, axis=1).astype(x.dtype)
        for each in (split.y > 0 if split.classify else split.y, split.row_weights / rows)
    )
    most_steps, tolerance = EXACT if split.exact else FINAL if split.final else TUNING
    first = np.repeat(np.linalg.norm(pull_at_zero(split), axis=0), candidates)
    enough = np.square(tolerance * first * step)
    current = ahead = np.zeros((x.shape[1] + 1, len(step)), x.dtype)
    age = np.zeros_like(step)
    for _ in range(most_steps):
        values = _times(ahead[:-1], x.T) + level * ahead[-1]
        residuals = weights * ((expit(values) if split.classify else values) - y)
        gradient = _times(residuals, x) + (smooth(ahead[:-1]) if smooth else 0)
        intercept = ahead[-1] - step * level * residuals.sum(axis=0)
        previous = current
        current = with_intercept(shrink(ahead[:-1] - step * gradient, step), intercept)
        move, drift = current - ahead, current - previous
        if (np.einsum("ij,ij->j", move, move) <= enough).all():
            break
        # Momentum restarts whenever it has carried a column uphill.
        age = (age + 1) * (np.einsum("ij,ij->j", move, drift) >= 0)
        ahead = current + age / (age + 3) * drift
    else:
        if split.final:
            split.approximations.add(f"stopped after {most_steps} steps")
    current[-1] *= level
    return current.reshape(-1, outputs, candidates)


def _times(columns: Array, matrix: Array) -> Array:
    """matrix' columns. BLAS is quick on one column or four, and slow on two or three."""
    rows = np.ascontiguousarray(columns.T)
    return np.ascontiguousarray((np.vecmat(rows, matrix) if len(rows) < 4 else rows @ matrix).T)


def _lipschitz(split: Split) -> float:
    """A bound on the loss's curvature over all outputs, by power iteration."""
    x = split.x
    weights = (split.row_weights / len(x) / (4 if split.classify else 1)).astype(x.dtype)
    vectors = np.random.default_rng(0).standard_normal((x.shape[1], 1)).astype(x.dtype)
    for _ in range(POWER_STEPS):
        vectors = x.T @ (weights * (x @ (vectors / np.linalg.norm(vectors, axis=0))))
    # The iteration approaches from below, and the intercept adds up to an eighth.
    return (1.3 if split.classify else 1.15) * float(np.linalg.norm(vectors, axis=0).max())
