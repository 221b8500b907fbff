"""What every machine learns: a linear part plus kernel expansions, held as plain arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby

import numpy as np

from bids_painpredict.machines.kernels import Kernel, kernel_matrices
from bids_painpredict.study import Array

KERNEL_ENTRIES_PER_BLOCK = 2**22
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
        """Values (samples, outputs)."""
        values = np.tile(self.intercept.astype(float), (len(x), 1))
        if self.weights is not None:
            # A product with float64 weights converts `x`, which may be too large to copy whole.
            step = max(1, FEATURE_ENTRIES_PER_BLOCK // max(len(self.weights), 1))
            for start in range(0, len(x), step):
                values[start : start + step] += x[start : start + step] @ self.weights
        if self.support is None:
            return values
        step = max(1, KERNEL_ENTRIES_PER_BLOCK // len(self.support))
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
        """Call this before reading the fields. A predictor that they do not describe refuses."""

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
    """From each kernel's coefficients on the support, or None where it is unused.

    A linear kernel becomes weights, and needs no support if its coefficients are on the features.
    """
    pairs = zip(kernels, coefficients, strict=True)
    terms = [Expansion(kernel, each) for kernel, each in pairs if each is not None]
    if kernels[0].name != "linear":
        return Predictor(intercept, support=support, expansions=terms)
    weights = terms[0].coefficients
    if support is not None:
        weights = support.T @ weights.astype(support.dtype)
    return Predictor(intercept, kernels[0].gain * weights)
