"""Kernels, their low-rank features, and the predictor that every machine learns.

Nystrom features (Williams and Seeger, 2001) stand in for a kernel on many rows. They need only its
values at some of the training rows, the landmarks.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from numbers import Integral, Real

import numpy as np
from scipy.linalg import lapack

from bids_painpredict.errors import UsageError, near_match
from bids_painpredict.option_rules import KERNELS
from bids_painpredict.study import Array

# Multiples of the usual distance between two training samples: from local to almost linear.
SIGMA_FACTORS = (0.25, 0.5, 1.0, 2.0, 4.0)
MIN_EXPONENT = -30
MANY_FEATURES = 100
MAX_FLOAT64_FEATURES = 2000


@dataclass(frozen=True)
class Kernel:
    """gaussian: exp(-|a - b|^2 / (2 sigma^2)); linear: <a, b> / sigma^2;
    polynomial: (1 + <a, b> / sigma^2)^degree. Each is multiplied by `gain`."""

    name: str = "gaussian"
    sigma: float = 1.0
    degree: int = 2
    gain: float = 1.0

    def __call__(self, a: Array, b: Array) -> Array:
        return next(kernel_matrices([self], a, b))

    def diagonal(self, x: Array) -> Array:
        """K(a, a) for each row a."""
        base = np.zeros(len(x)) if self.name == "gaussian" else np.vecdot(x, x).astype(float)
        return next(matrices_from(base, [self]))


def kernel_matrices(kernels: Sequence[Kernel], a: Array, b: Array) -> Iterator[Array]:
    """Each kernel's matrix (rows of a, rows of b), from one product of the data.

    The kernels must share a name. One buffer is reused, so each matrix overwrites the last.
    """
    base = kernel_base(kernels[0].name, a, b)
    return matrices_from(base, kernels, base if len(kernels) == 1 else None)


def kernel_base(name: str, a: Array, b: Array) -> Array:
    """What all widths of a kernel share: inner products, or minus half the squared distances."""
    return _minus_half_squared_distances(a, b) if name == "gaussian" else np.asarray(a @ b.T)


def matrices_from(
    base: Array, kernels: Sequence[Kernel], buffer: Array | None = None
) -> Iterator[Array]:
    """Each kernel's matrix from their `kernel_base`, written into one buffer in turn."""
    matrix = np.empty_like(base) if buffer is None else buffer
    # In float32, subnormal numbers would slow every later product a hundredfold.
    lowest = float(base.min(initial=0)) if base.dtype == np.float32 else 0.0
    for kernel in kernels:
        scale = 1 / float(kernel.sigma) ** 2
        np.multiply(base, scale, out=matrix)
        if kernel.name == "gaussian":
            if lowest * scale < MIN_EXPONENT:
                np.maximum(matrix, MIN_EXPONENT, out=matrix)
            np.exp(matrix, out=matrix)
        elif kernel.name == "polynomial":
            matrix += 1
            matrix **= kernel.degree
        if kernel.gain != 1:
            matrix *= kernel.gain
        yield matrix


def _minus_half_squared_distances(a: Array, b: Array) -> Array:
    # Centring first avoids cancellation.
    centre = b.mean(axis=0)
    right = b - centre
    left = right if a is b else a - centre
    half_left, half_right = (-0.5 * np.vecdot(x, x) for x in (left, right))
    if a.shape[1] > MANY_FEATURES:
        # The product of an array with itself takes half the time.
        product = left @ right.T
        product += half_left[:, None]
        product += half_right
    else:
        # Two more columns fold the norms into the product.
        left = np.column_stack([left, half_left, np.ones_like(half_left)])
        product = left @ np.column_stack([right, np.ones_like(half_right), half_right]).T
    # Rounding can leave a distance below zero, which a narrow kernel would blow up.
    return np.asarray(np.minimum(product, 0, out=product))


def precise_support(x: Array) -> Array:
    """`x` in float64, if it fits: a wide kernel's coefficients are large, and must cancel."""
    return x.astype(float) if x.shape[1] <= MAX_FLOAT64_FEATURES else x


def usual_distance(x: Array) -> float:
    """The root mean square distance between two samples, or 1 if all are equal."""
    return float(np.sqrt(2 * x.var(axis=0, dtype=float).sum())) or 1.0


def bounded_kernel(name: str, sigma: float, x: Array, degree: int = 2) -> Kernel:
    """The kernel scaled to K(a, a) <= 1 on `x`, so that K / n has no eigenvalue above 1."""
    if name == "gaussian":
        return Kernel(name, sigma)
    largest = float(np.einsum("ij,ij->i", x, x).max()) / sigma**2
    peak = largest if name == "linear" else (1 + largest) ** degree
    return Kernel(name, sigma, degree, 1 / peak if peak else 1.0)


def kernel_grid(name: str, x: Array, sigmas: Sequence[float] = ()) -> list[Kernel]:
    """The kernels to tune over. A linear kernel has no width."""
    if name == "linear":
        return [bounded_kernel(name, 1.0, x)]
    widths = sigmas if len(sigmas) else usual_distance(x) * np.array(SIGMA_FACTORS)
    return [bounded_kernel(name, float(sigma), x) for sigma in widths]


def widths_of(kernels: Sequence[Kernel]) -> Array:
    return np.array([kernel.sigma for kernel in kernels])


def check_parameters(kernel: str, sigmas: Sequence[object], nu: object, **counts: object) -> None:
    """Refuse the parameters of a Python call that would give nonsense."""
    if kernel not in KERNELS:
        raise near_match("kernel", kernel, KERNELS)
    for name, value in [("nu", nu), *(("sigma", sigma) for sigma in sigmas)]:
        if not (isinstance(value, Real) and 0 < float(value) < np.inf):
            raise UsageError(f"{name} must be a positive number, not {value!r}.")
    for name, value in counts.items():
        if not (isinstance(value, Integral) and int(value) >= 1):
            raise UsageError(f"{name} must be a whole number of at least 1, not {value!r}.")


NYSTROM = "Nystrom features"
MAX_ROWS_UNAPPROXIMATED = 3000
# Twice the features span a wide kernel's linear part. These many more leave room for its curvature.
SPARE, APPROXIMATE_SPARE = 160, 48
# Few people's scores are more easily moved, and few rows leave time for more landmarks.
GENEROUS_SPARE = 440
MAX_LANDMARKS = 768
# With this many features, no few rows span the signal, so landmarks are a last resort.
WIDE, WIDE_LANDMARKS = 600, 2048


def choose_landmarks(
    x: Array, approximate: bool, rows_per_landmark: float, max_wide_rows: int
) -> Array | None:
    """Random rows of `x`, or None if it has so few that the whole kernel matrix is affordable."""
    rows, features = x.shape
    if approximate:
        spare = APPROXIMATE_SPARE
    else:
        spare = SPARE if rows > MAX_ROWS_UNAPPROXIMATED else GENEROUS_SPARE
    count = min(2 * features + spare, MAX_LANDMARKS)
    max_rows = rows_per_landmark * count
    if features >= WIDE:
        count, max_rows = WIDE_LANDMARKS, max_wide_rows
    if rows <= max_rows:
        return None
    return np.asarray(x[np.random.default_rng(0).choice(rows, count, replace=False)])


def whitenings(kernels: Sequence[Kernel], landmarks: Array) -> list[Array]:
    """For each kernel, the W that makes K(x, landmarks) W its features."""
    precise, result = landmarks.astype(float), []
    for matrix in kernel_matrices(kernels, precise, precise):
        # The jitter hides the directions that float32 cannot resolve.
        matrix[np.diag_indices_from(matrix)] += 1e-6 * np.trace(matrix) + 1e-30
        result.append(lapack.dtrtri(np.linalg.cholesky(matrix), lower=True)[0].T)
    return result


def nystrom_features(
    kernels: Sequence[Kernel], x: Array, landmarks: Array, maps: Sequence[Array]
) -> Iterator[Array]:
    """Each kernel's features (rows, landmarks), given the `whitenings` as `maps`."""
    for matrix, whitening in zip(kernel_matrices(kernels, x, landmarks), maps, strict=True):
        yield matrix @ whitening.astype(x.dtype)


KERNEL_ENTRIES_PER_BLOCK, MAX_BLOCK_ROWS = 2**20, 2000
FEATURE_ENTRIES_PER_BLOCK = 2**18


@dataclass(frozen=True)
class Expansion:
    """sum_j coefficients[j] K(x, support[j]), on the features in `columns`, or on all of them."""

    kernel: Kernel
    coefficients: Array  # (support, outputs)
    columns: tuple[int, ...] | None = None


@dataclass(frozen=True)
class Predictor:
    """f(x) = intercept + x @ weights + the sum of the expansions."""

    intercept: Array  # (outputs,)
    weights: Array | None = None  # (features, outputs)
    support: Array | None = None  # (support, features)
    expansions: Sequence[Expansion] = field(default_factory=tuple)

    @property
    def is_linear(self) -> bool:
        return self.weights is not None and not self.expansions

    def predict(self, x: Array) -> Array:
        """f(x) as (samples, outputs), from x (samples, features)."""
        values = np.tile(self.intercept.astype(float), (len(x), 1))
        if self.weights is not None:
            # A product with float64 weights converts `x`, which may be too large to copy whole.
            step = max(1, FEATURE_ENTRIES_PER_BLOCK // max(len(self.weights), 1))
            for start in range(0, len(x), step):
                values[start : start + step] += x[start : start + step] @ self.weights
        if self.support is None:
            return values
        # A block should stay in the cache, but each one reads the whole support.
        step = max(
            KERNEL_ENTRIES_PER_BLOCK // len(self.support), min(x.shape[1], MAX_BLOCK_ROWS), 1
        )
        for columns, group in groupby(self.expansions, lambda expansion: expansion.columns):
            terms = list(group)
            used = slice(None) if columns is None else list(columns)
            for start in range(0, len(x), step):
                block = x[start : start + step, used].astype(self.support.dtype)
                kernels = [term.kernel for term in terms]
                matrices = kernel_matrices(kernels, block, self.support[:, used])
                for term, matrix in zip(terms, matrices, strict=True):
                    values[start : start + step] += matrix @ term.coefficients.astype(matrix.dtype)
        return values

    def require_arrays(self, purpose: str) -> None:
        """Refuse `purpose` if the fields do not describe the predictor, as for an estimator."""

    def rescaled(self, gain: Array, offset: Array) -> "Predictor":
        """The predictor of gain * f(x) + offset, output by output."""
        return Predictor(
            self.intercept * gain + offset,
            None if self.weights is None else self.weights * gain,
            self.support,
            [replace(term, coefficients=term.coefficients * gain) for term in self.expansions],
        )


def kernel_predictor(
    intercept: Array,
    kernels: Sequence[Kernel],
    coefficients: Sequence[Array | None],
    support: Array | None,
) -> Predictor:
    """A predictor from each kernel's coefficients (support, outputs), or None for an unused one.

    A linear kernel becomes weights, and needs no support if its coefficients are on the features.
    """
    pairs = zip(kernels, coefficients, strict=True)
    terms = [Expansion(kernel, values) for kernel, values in pairs if values is not None]
    if kernels[0].name != "linear":
        return Predictor(intercept, support=support, expansions=terms)
    weights = terms[0].coefficients
    if support is not None:
        weights = support.T @ weights.astype(support.dtype)
    return Predictor(intercept, kernels[0].gain * weights)
