"""Interpolation of a stream of raw volumes: along time, and once in space, to the template."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice, repeat

import numpy as np
from nibabel.affines import apply_affine
from scipy import ndimage

from bids_painpredict.preprocessing.volume import Volume
from bids_painpredict.signals.resampling import FWHM_PER_SIGMA
from bids_painpredict.study import Array

LOBES = 3
# A point at the slab's edge comes and goes with the head. While out, it repeats the last slice.
MIN_SHARE_IN_VIEW = 0.9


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


def sample_moving_volumes(
    volumes: Iterable[Array],
    affine: Array,
    points: Array,
    transforms: Array,
    fwhm: float = 0,
    threads: int = 1,
) -> Array:
    """The float32 signals (points, volumes), where `transforms[i]` takes points into volume i.

    A point outside the scan is NaN throughout.
    """
    signals = np.empty((len(points), len(transforms)), np.float32)
    times_seen = np.zeros(len(points), int)
    samples = moving_samples(volumes, affine, points, transforms, fwhm, threads)
    for index, (values, seen) in enumerate(samples):
        signals[:, index] = values
        times_seen += seen
    signals[times_seen < MIN_SHARE_IN_VIEW * len(transforms)] = np.nan
    return signals


def moving_samples(
    volumes: Iterable[Array],
    affine: Array,
    points: Array,
    transforms: Array,
    fwhm: float,
    threads: int,
) -> Iterator[tuple[Array, Array]]:
    """`sample_volume` for each volume in turn."""

    def sample(pair: tuple[Array, Array]) -> tuple[Array, Array]:
        data, transform = pair
        return sample_volume(Volume(data, affine), apply_affine(transform, points), fwhm)

    remaining = zip(volumes, transforms, strict=True)
    with ThreadPoolExecutor(threads) as pool:
        while batch := list(islice(remaining, 4 * threads)):
            yield from pool.map(sample, batch)


def sample_volume(volume: Volume, points: Array, fwhm: float) -> tuple[Array, Array]:
    """Cubic spline values, NaN where the scan's are, and which points the scan measured."""
    nearest = volume.at(points, order=0)
    missing = ~np.isfinite(volume.data)
    if missing.any():
        # A spline would carry one missing value across the whole volume.
        source = ndimage.distance_transform_edt(
            missing, return_distances=False, return_indices=True
        )
        volume = Volume.of_scan(volume.data[tuple(source)], volume.affine)
    if fwhm:
        volume = volume.blurred(fwhm / FWHM_PER_SIGMA)
    values = np.where(np.isfinite(nearest), volume.at(points, order=3), np.float32("nan"))
    return values, volume.contains(points) & (nearest != 0)
