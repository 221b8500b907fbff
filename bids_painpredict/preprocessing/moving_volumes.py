"""The one interpolation: from each raw volume straight to points of the template."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import numpy as np
from nibabel.affines import apply_affine
from scipy import ndimage

from bids_painpredict.preprocessing.volume import Volume
from bids_painpredict.signals.resampling import FWHM_PER_SIGMA
from bids_painpredict.study import Array

# A point at the slab's edge comes and goes with the head. While out, it repeats the last slice.
MIN_SHARE_IN_VIEW = 0.9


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
