"""Volumes that no brain could have produced. Only the signals are judged, never the ratings.

A value must be large both against its signal's usual swings, which include the true responses, and
against its level. So a quiet scan with a strong response loses nothing.
"""

import numpy as np

from bids_painpredict.study import Array

MAX_VOXELS = 1024  # a spread of so many stands for all
FEW_VOXELS = 0.01  # as a share; single voxels jump at the brain's edge
SWINGS = 4  # times the deviation that nine volumes in ten stay within
BROAD = 0.1  # of the level, in half of the signals
SUDDEN = 7  # times the deviation of the volumes just before and after
LOCAL = 0.5  # of the level, anywhere
# Filtered or standardised signals have lost their level. BOLD's is about so many swings.
SWINGS_PER_LEVEL = 40
MIN_VOLUMES = 10  # to know a swing by


def find_gross_volumes(voxels: Array, kept: Array | None = None) -> Array:
    """Which of the kept volumes of (voxels, volumes) are empty or spike."""
    rows = np.linspace(0, len(voxels) - 1, min(len(voxels), MAX_VOXELS)).astype(int)
    return find_gross_rows(voxels[rows], kept, FEW_VOXELS)


def find_gross_rows(means: Array, kept: Array | None = None, share: float = 0) -> Array:
    """The same for means (regions, volumes). A local fault counts in more than `share` of them."""
    kept = np.ones(means.shape[1], bool) if kept is None else kept
    values = np.asarray(means, float)[:, kept]
    finite = np.isfinite(values)
    live = (finite & (values != 0)).any(axis=1)
    gross = np.zeros(len(kept), bool)
    if not live.any():
        return gross
    values, finite = values[live], finite[live]
    counts = finite.sum(axis=0)
    found = counts < np.median(counts) / 2
    empty = ~np.where(finite, values, 0).any(axis=0)
    if len(values) >= 3 or (values >= 0).all():  # else a zero may be a value like any other
        found |= empty
    whole = finite[:, ~found].all(axis=1)
    if whole.any() and not found.all():
        found[~found] = _spikes(values[whole][:, ~found], share)
    gross[kept] = found
    return gross


def _spikes(values: Array, share: float) -> Array:
    centre = np.median(values, axis=1, keepdims=True)
    deviation = np.abs(values - centre)
    usual, swing = np.quantile(deviation, [0.5, 0.9], axis=1, method="lower", keepdims=True)
    has_level = np.abs(centre) > 5 * usual
    level = np.where(has_level, np.abs(centre), SWINGS_PER_LEVEL * swing)
    level = np.maximum(level, np.median(level) / 2)  # so that dim voxels are not judged strictly
    known = (level > 0) & (has_level | (values.shape[1] >= MIN_VOLUMES))
    unusual = known & (deviation > SWINGS * swing)
    size = np.divide(deviation, level, out=np.zeros_like(deviation), where=known)
    found = (unusual & (size > LOCAL)).mean(axis=0) > share
    broad = (unusual & (size > BROAD)).mean(axis=0) >= 0.5
    profile = np.pad(np.median(size, axis=0), 1)
    for start, end in np.flatnonzero(np.diff(broad, prepend=False, append=False)).reshape(-1, 2):
        # A response, however rare and strong, takes seconds to rise and to fall.
        sudden = min(profile[[start + 1, end]]) > SUDDEN * max(profile[[start, end + 1]])
        found[start:end] = sudden or found[start:end].any()
    if has_level.mean() >= 0.5:
        # Many faulty volumes would pass for swings, but nothing halves or doubles a whole scan.
        rows = has_level[:, 0]
        ratio = values[rows] / centre[rows]
        rescaled = ((ratio < 0.5) | (ratio > 2)) & (deviation[rows] > 8 * usual[rows])
        found |= rescaled.mean(axis=0) >= 0.9
    return np.asarray(found)
