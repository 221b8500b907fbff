"""Rating scales, as sidecars declare them, and ratings taken from one to another."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from bids_painpredict.study.arrays import Array

Scale = tuple[float, float]  # its ends; infinite where they are not declared
NO_SCALE: Scale = (-np.inf, np.inf)


def is_declared(scale: Scale) -> bool:
    return bool(np.isfinite(scale).all() and scale[0] < scale[1])


def common_scale(scales: Sequence[Scale]) -> Scale:
    """The one that most runs declare, or the widest of those. No rating has a say."""
    counts = Counter(filter(is_declared, scales))
    if counts:
        return max(counts, key=lambda scale: (counts[scale], scale[1] - scale[0], scale))
    return min(low for low, _ in scales), max(high for _, high in scales)


def converted(values: Array, source: Scale, target: Scale) -> Array:
    """End meets end. Values on a scale that is not declared stay as they are."""
    if source == target or not (is_declared(source) and is_declared(target)):
        return values
    return np.asarray(target[0] + (values - source[0]) * (np.ptp(target) / np.ptp(source)))
