"""The array type, and rows grouped by a label."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def groups_of(labels: Array) -> list[Array]:
    """The positions of each distinct label, in sorted order of the labels."""
    order = np.argsort(labels, kind="stable")
    ordered = labels[order]
    return np.split(order, np.flatnonzero(ordered[1:] != ordered[:-1]) + 1) if len(order) else []
