"""The kernel Fisher discriminant: regularised LDA in feature space, with equal priors."""

import numpy as np

from bids_painpredict.machines.kernel_driver import Folded, FoldedSolver, KernelMachine
from bids_painpredict.machines.lanczos import lanczos
from bids_painpredict.machines.paths import class_labels
from bids_painpredict.study import Array

TOLERANCES = {"float32": 3e-3, "float64": 1e-9}


def fisher_discriminant(folded: Folded, penalties: Array) -> Array:
    """A class scores (x - m / 2)' (S + lambda I)^-1 m, for its mean m and the mean covariance S."""
    x, outputs = folded.x, folded.y.shape[1]
    members = folded.trains[:, None] & (class_labels(folded.y) == np.c_[: max(outputs, 2)])
    present = members.any(axis=2, keepdims=True)
    priors = (present / np.maximum(present.sum(axis=1, keepdims=True), 1)).astype(x.dtype)
    shares = (members / np.maximum(members.sum(axis=2, keepdims=True), 1)).astype(x.dtype)
    means, row_weights = _times(shares, x), priors.mT @ shares
    # Scores that sum to zero over the classes; of two classes, only the second's.
    start = (present * (means - priors.mT @ means))[:, -outputs:]
    # Lanczos needs eigenvalues below one, and a trace bounds them.
    bound = float((row_weights @ np.vecdot(x, x)).max()) or 1.0

    def times_covariance(vectors: Array) -> Array:
        directions = vectors.reshape(start.shape)
        second_moment = _times(_times(directions, x.T) * row_weights, x)
        between = directions @ means.mT @ (priors * means)
        return np.asarray((second_moment - between).reshape(vectors.shape) / bound)

    flat = start.reshape(-1, x.shape[1])
    enough = TOLERANCES[x.dtype.name] * np.linalg.norm(flat, axis=1)
    krylov = lanczos(times_covariance, flat, penalties.min() / bound, enough, x.shape[1])
    paths = krylov.filtered(lambda ritz: 1 / np.add.outer(penalties, bound * ritz))
    weights = (paths.astype(x.dtype) @ krylov.basis).reshape(*start.shape[:2], len(penalties), -1)
    midpoints = (means[:, -outputs:] + priors.mT @ means) / 2
    intercept = -np.matvec(weights, midpoints)
    if outputs == 1:
        intercept = -np.matvec(weights, priors.mT @ means)
    else:
        intercept -= (priors * intercept).sum(axis=1, keepdims=True)
    # On one scale, no candidate drowns the others when they are averaged.
    spread = np.sqrt(np.square(weights) @ folded.variances).mean(axis=1, keepdims=True)
    path = np.concatenate([weights, intercept[..., None]], axis=3)
    return np.asarray(path / np.maximum(spread, 1e-12)[..., None])


def _times(stacked: Array, matrix: Array) -> Array:
    """As one product, which reads the matrix only once."""
    return (stacked.reshape(-1, len(matrix)) @ matrix).reshape(*stacked.shape[:-1], -1)


KERNEL_FISHER = KernelMachine(
    classification=FoldedSolver(fisher_discriminant, "lambda", np.logspace(0, -4, 9))
)
