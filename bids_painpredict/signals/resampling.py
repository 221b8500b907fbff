"""From a scan's grid to the atlas's voxels: optional smoothing, then one sparse matrix."""

import itertools
import math
from collections.abc import Iterable

import numpy as np
from scipy import sparse

from bids_painpredict.study import Array, Atlas

FWHM_PER_SIGMA = math.sqrt(8 * math.log(2))
SAME_PLACE = 1e-3  # voxels; absorbs the rounding of affines that are stored in float32
VOLUMES_PER_BLOCK = 32


def voxel_positions(atlas: Atlas, affine: Array) -> Array:
    """Where the atlas's voxels lie (3, voxels), in the indices of the grid with `affine`."""
    transform = np.linalg.solve(affine, atlas.grid.affine)
    positions = transform[:3, :3] @ np.array(np.nonzero(atlas.labels)) + transform[:3, 3:]
    nearest = np.rint(positions)
    return np.where(np.abs(positions - nearest) < SAME_PLACE, nearest, positions)


class Resampler:
    """Trilinear interpolation at fixed positions. It touches only the box that holds them."""

    def __init__(
        self, atlas: Atlas, shape: tuple[int, ...], affine: Array, fwhm: float = 0
    ) -> None:
        positions = voxel_positions(atlas, affine)
        last = np.array(shape)[:, None] - 1
        self.inside = ((positions >= -0.5) & (positions <= last + 0.5)).all(axis=0)
        positions = positions.clip(0, last)
        self._nearest = np.ravel_multi_index(
            tuple(np.rint(positions).astype(int)), shape, order="F"
        )
        self._smoothers: list[Array] = []
        if fwhm:
            low, high = np.floor(positions.min(axis=1)), np.ceil(positions.max(axis=1)) + 1
            sigmas = fwhm / FWHM_PER_SIGMA / np.linalg.norm(affine[:3, :3], axis=0)
            boxes, smoothers = zip(*map(_smoother, shape, sigmas, low, high), strict=True)
            self._box, self._smoothers = boxes, list(smoothers)
            positions, shape = positions - low[:, None], tuple((high - low).astype(int))
        self._sources, self._weights = _trilinear(positions, shape)

    def __call__(self, volume: Array) -> Array:
        """The values at the atlas's voxels: NaN outside the grid, and where the scan has NaN."""
        values = self._interpolate(volume)
        if not np.isfinite(values).all():
            # A missing voxel must not spread to its neighbours.
            finite = np.isfinite(volume)
            weight = self._interpolate(finite.astype(np.float32))
            values = self._interpolate(np.where(finite, volume, 0))
            values /= np.where(self.nearest(finite), weight, np.nan)
        values[~self.inside] = np.nan
        return values

    def pull_back(self, weights: Array, shape: tuple[int, ...]) -> Array:
        """Weights on the atlas's voxels, as weights on the grid that give the same dot product."""
        assert not self._smoothers
        volume = np.zeros(math.prod(shape))
        volume[self._sources] = self._weights.T @ (weights * self.inside)
        return volume.reshape(shape, order="F")

    def nearest(self, volume: Array) -> Array:
        return volume.ravel(order="F").take(self._nearest)

    def _interpolate(self, volume: Array) -> Array:
        if self._smoothers:
            along_x, along_y, along_z = self._smoothers
            with np.errstate(invalid="ignore"):
                planes = along_y @ (np.ascontiguousarray(volume[self._box].T) @ along_x.T)
                volume = np.tensordot(along_z, planes, 1).T
        return np.asarray(self._weights @ volume.ravel(order="F").take(self._sources))


def _smoother(length: int, sigma: float, low: float, high: float) -> tuple[slice, Array]:
    """A Gaussian filter along one axis as a matrix, and the part of the axis that it reads."""
    from scipy.ndimage import gaussian_filter1d

    matrix = gaussian_filter1d(np.eye(length), sigma, axis=0)[int(low) : int(high)]
    used = np.flatnonzero(matrix.any(axis=0))
    box = slice(used[0], used[-1] + 1)
    return box, matrix[:, box].astype(np.float32)


def _trilinear(positions: Array, shape: tuple[int, ...]) -> tuple[Array, sparse.csr_array]:
    """The grid's voxels that are needed, and their weights (positions, those voxels)."""
    floor = np.floor(positions).astype(int)
    fraction = positions - floor
    rows, columns, weights = [], [], []
    for corner in itertools.product((0, 1), repeat=3):
        step = np.array(corner)[:, None]
        weight = np.where(step, fraction, 1 - fraction).prod(axis=0)
        used = np.flatnonzero(weight)
        rows.append(used)
        columns.append(np.ravel_multi_index(tuple(floor[:, used] + step), shape, order="F"))
        weights.append(weight[used].astype(np.float32))
    sources, column = np.unique(np.concatenate(columns), return_inverse=True)
    entries = (np.concatenate(weights), (np.concatenate(rows), column))
    return sources, sparse.csr_array(entries, (positions.shape[1], len(sources)))


def smoothed(volume: Array, affine: Array, fwhm: float) -> Array:
    """A whole volume under a Gaussian filter, in which NaN counts as zero."""
    if not fwhm:
        return volume
    from scipy.ndimage import gaussian_filter

    sigmas = fwhm / FWHM_PER_SIGMA / np.linalg.norm(affine[:3, :3], axis=0)
    return np.asarray(gaussian_filter(np.nan_to_num(volume, posinf=0, neginf=0), sigmas))


def interpolate_linearly(volume: Array, to_volume: Array, shape: tuple[int, ...]) -> Array:
    """`volume` on another grid, whose indices `to_volume` turns into its own. Outside it is 0."""
    if volume.shape == shape and np.allclose(to_volume, np.eye(4), atol=SAME_PLACE / max(shape)):
        return volume
    from scipy.ndimage import affine_transform

    # Without the rounding, a plane on the very edge could fall outside.
    return np.asarray(affine_transform(volume, to_volume.round(9), output_shape=shape, order=1))


def sample_volumes(
    volumes: Iterable[Array], count: int, resample: Resampler
) -> tuple[Array, Array]:
    """The float32 signals (voxels, volumes), and the mean image on the scan's own grid.

    A voxel outside the scan or its brain mask is NaN throughout.
    """
    signals = np.empty((len(resample.inside), count), np.float32)
    # Filling the columns one by one would miss the cache on every value.
    block = np.empty((VOLUMES_PER_BLOCK, len(signals)), np.float32)
    measured = np.zeros(len(signals), bool)
    for index, volume in enumerate(volumes):
        if index == 0:
            total = np.zeros_like(volume)
        with np.errstate(invalid="ignore", over="ignore"):
            total += volume
        measured |= resample.nearest(volume) != 0
        place = index % VOLUMES_PER_BLOCK
        block[place] = resample(volume)
        if place == VOLUMES_PER_BLOCK - 1 or index == count - 1:
            signals[:, index - place : index + 1] = block[: place + 1].T
    signals[~measured] = np.nan
    return signals, np.nan_to_num(total / count, posinf=0, neginf=0)
