"""A kernel's principal components. On them, a kernel machine is a linear one."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular

from bids_painpredict.machines.kernels import Kernel, kernel_matrices
from bids_painpredict.machines.landmarks import nystrom_features, whitenings
from bids_painpredict.machines.paths import principal_axes
from bids_painpredict.study import Array

# A component with a smaller share of the variance lies far below every penalty.
LEAST_VARIANCE = {"float32": 1e-8, "float64": 1e-12}


@dataclass(frozen=True)
class Components:
    """Centred, uncorrelated and weakest first. The whole kernel has a variance of one."""

    scores: Array  # (rows, components)
    variances: Array
    # scores @ weights = K(x, support) @ to_support(weights) - means @ to_support(weights)
    to_support: Callable[[Array], Array]
    means: Array


def linear_components(x: Array) -> Components:
    """With a linear kernel, the support is the features themselves."""
    means = x.mean(axis=0, dtype=float)
    scores, to_features = principal_axes(x - means.astype(x.dtype))
    variances = np.square(scores).mean(axis=0)
    spread = np.sqrt(variances.sum()) or 1.0
    scores = (scores / spread).astype(x.dtype)
    return Components(scores, variances / spread**2, lambda w: to_features(w) / spread, means)


def whole_components(
    kernels: Sequence[Kernel], support: Array, dtype: type
) -> Iterator[Components]:
    """From the kernel between all rows."""
    for matrix in kernel_matrices(kernels, support, support):
        yield _of_matrix(matrix, dtype)


def _of_matrix(matrix: Array, dtype: type) -> Components:
    means = matrix.mean(axis=0, dtype=float)
    squares, vectors = np.linalg.eigh(matrix - means - means[:, None] + means.mean())
    rounding = 10 * np.finfo(matrix.dtype).eps * matrix.diagonal().max()
    total = max(squares.sum(), np.finfo(float).tiny)
    kept = squares > max(
        LEAST_VARIANCE[np.dtype(dtype).name] * total, rounding * len(matrix) ** 0.5
    )
    variances = squares[kept] / total
    scores = (vectors[:, kept] * np.sqrt(len(matrix) * variances)).astype(dtype)

    def to_support(weights: Array) -> Array:
        coefficients = scores @ (weights / (total * variances[:, None]))
        return np.asarray(coefficients - coefficients.mean(axis=0))

    return Components(scores, variances, to_support, means)


def nystrom_components(kernels: Sequence[Kernel], x: Array, support: Array) -> Iterator[Components]:
    """From the kernel between all rows and some landmarks."""
    maps = whitenings(kernels, support)
    features = nystrom_features(kernels, x, support, maps)
    for kernel, whitening, each in zip(kernels, maps, features, strict=True):
        yield _of_features(each, whitening, kernel.diagonal(x).mean())


def _of_features(features: Array, whitening: Array, mean_square: float) -> Components:
    centre = features.mean(axis=0, dtype=float)
    features -= centre.astype(features.dtype)
    variances, vectors = np.linalg.eigh((features.T @ features).astype(float) / len(features))
    # What the landmarks miss counts too, so that a penalty means what it does without them.
    total = max(mean_square - centre @ centre, variances.sum(), np.finfo(float).tiny)
    kept = variances > LEAST_VARIANCE[features.dtype.name] * total
    rotation = vectors[:, kept] / np.sqrt(total)
    return Components(
        features @ rotation.astype(features.dtype),
        variances[kept] / total,
        lambda weights: whitening @ (rotation @ weights),
        solve_triangular(whitening.T, centre, lower=True),
    )
