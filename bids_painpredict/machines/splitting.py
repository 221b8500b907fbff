"""Douglas-Rachford splitting for any loss with a ridge penalty, on uncorrelated features.

It alternates a ridge fit, which is diagonal there, with a step on each row's own loss. A held-out
row has no loss, so all folds, outputs and penalties share the two matrix products of a step.
"""

from collections.abc import Callable

import numpy as np

from bids_painpredict.machines.kernel_driver import Folded
from bids_painpredict.study import Array

# (v, size) -> argmin_r r^2 / 2 + size * loss(v + r), entry by entry. Both are
# (folds, outputs, penalties, rows).
Pull = Callable[[Array, Array], Array]
# The most steps, and the step at which a fit has converged, relative to its values or to one.
EXACT, FINAL, TUNING = (20_000, 1e-5), (1000, 1e-3), (100, 1e-2)
RELAXATION = 1.6
NEGLIGIBLE = 0.02


def minimise_loss(folded: Folded, penalties: Array, pull: Pull, curvature: Array) -> Array:
    """Minimise the weighted mean loss plus penalty |w|^2 / 2, with a free intercept.

    `curvature`, one for each penalty, changes only the speed. It is best near that of the loss.
    """
    rows, first = len(folded.x), 0
    if not (folded.final or folded.exact):
        # The weakest components come first, and even the least penalty would all but erase them.
        first = int(np.searchsorted(folded.variances, NEGLIGIBLE * penalties.min()))
    x, variances = folded.x[:, first:], folded.variances[first:]
    sizes = (rows * folded.row_weights[:, :, None] / curvature[:, None]).astype(x.dtype)
    gains = 1 / (rows * np.add.outer(penalties / curvature, variances))
    gains = np.tile(gains, (sizes.shape[0] * sizes.shape[1], 1)).astype(x.dtype)
    most_steps, tolerance = FINAL if folded.final else TUNING
    if folded.exact:
        most_steps, tolerance = EXACT if folded.final and x.dtype == np.float64 else FINAL
    state = np.zeros((len(gains), rows), x.dtype)
    for _ in range(most_steps):
        change = pull(state.reshape(sizes.shape), sizes).reshape(state.shape)
        target = state + change
        change += target
        weights, intercept = change @ x * gains, change.mean(axis=1, keepdims=True)
        step = weights @ x.T
        step += intercept
        step -= target
        size = np.maximum(np.vecdot(target, target), rows)
        if (np.vecdot(step, step) <= tolerance**2 * size).all():
            break
        step *= RELAXATION
        state += step
    else:
        if folded.final:
            folded.approximations.add(f"stopped after {most_steps} steps")
    return np.pad(np.hstack([weights, intercept]), ((0, 0), (first, 0))).reshape(
        *sizes.shape[:3], -1
    )
