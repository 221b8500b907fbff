"""Support vector regression and classification. LIBSVM's C is 1 / (n lambda)."""

import numpy as np

from bids_painpredict.machines.kernel_driver import (
    Folded,
    FoldedSolver,
    KernelMachine,
    minimise_loss,
)
from bids_painpredict.study import Array

EPSILON = 0.1  # in standard deviations of the rating
CURVATURE = 2.0  # of the splitting, which converges fastest near this


def support_vector_regression(folded: Folded, penalties: Array) -> Array:
    y = folded.y.T[:, None]

    def pull(values: Array, sizes: Array) -> Array:
        beyond = y - values
        beyond -= np.clip(beyond, -EPSILON, EPSILON)
        return np.asarray(np.maximum(np.minimum(beyond, sizes, out=beyond), -sizes, out=beyond))

    return minimise_loss(folded, penalties, pull, np.full(len(penalties), CURVATURE))


def support_vector_classification(folded: Folded, penalties: Array) -> Array:
    signs = np.sign(folded.y.T)[:, None]

    def pull(values: Array, sizes: Array) -> Array:
        return np.asarray(signs * np.minimum(np.maximum(1 - signs * values, 0), sizes))

    return minimise_loss(folded, penalties, pull, np.full(len(penalties), CURVATURE))


SVR_MACHINE = KernelMachine(
    regression=FoldedSolver(support_vector_regression, "lambda", np.logspace(-0.5, -3.5, 5))
)
SVM_MACHINE = KernelMachine(
    classification=FoldedSolver(support_vector_classification, "lambda", np.logspace(-0.5, -3.5, 4))
)
