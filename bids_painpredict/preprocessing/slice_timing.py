"""Interpolation along time, on a stream of volumes."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import repeat

import numpy as np

from bids_painpredict.study import Array

LOBES = 3


def bridged(volumes: Iterable[Array], unusable: Array) -> Iterator[Array]:
    """Replace unusable volumes by their neighbours, so that interpolation does not spread them."""
    before, gap = None, 0
    for volume, skip in zip(volumes, unusable, strict=True):
        if skip:
            gap += 1
            continue
        start = volume if before is None else before
        for share in np.arange(1, gap + 1, dtype=np.float32) / (gap + 1):
            yield start + share * (volume - start)
        yield volume
        before, gap = volume, 0
    if before is not None:
        yield from repeat(before, gap)


def shift_slices(volumes: Iterable[Array], shifts: Array, axis: int) -> Iterator[Array]:
    """Each slice's value `shifts` volumes later, each less than one, by Lanczos's windowed sinc."""
    distances = np.arange(-LOBES, LOBES + 1)[:, None] - shifts
    weights = np.sinc(distances) * np.sinc(distances / LOBES) * (np.abs(distances) < LOBES)
    weights = (weights / weights.sum(axis=0)).astype(np.float32)
    weights = np.expand_dims(weights, tuple(1 + other for other in range(3) if other != axis))
    window: deque[Array] = deque(maxlen=len(weights))
    for volume in _padded(iter(volumes)):
        window.append(volume)
        if len(window) == len(weights):
            # Adding up differences keeps a constant voxel exactly constant.
            own = window[LOBES]
            shifted = own.copy(order="K")
            for weight, other in zip(weights, window, strict=True):
                shifted += weight * (other - own)
            yield shifted


def _padded(volumes: Iterator[Array]) -> Iterator[Array]:
    last = next(volumes)
    yield from repeat(last, LOBES + 1)
    for last in volumes:
        yield last
    yield from repeat(last, LOBES)
