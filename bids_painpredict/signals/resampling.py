"""From a scan's grid to the atlas's voxels: optional smoothing, then one sparse matrix."""

import math
from collections.abc import Iterable
from functools import partial

import numpy as np
from scipy import sparse

from bids_painpredict.study import Array, Atlas
from bids_painpredict.study.runs import WholeBrain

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
    """Trilinear interpolation at an atlas's voxels. It touches only the box that holds them.

    The whole brain's voxels are large, so each is instead the mean of all that it covers. Those
    of `whole_brain` follow the atlas's own.
    """

    def __init__(
        self,
        atlas: Atlas,
        shape: tuple[int, ...],
        affine: Array,
        fwhm: float = 0,
        whole_brain: Atlas | None = None,
    ) -> None:
        atlases = [atlas, whole_brain] if whole_brain else [atlas]
        positions = np.hstack([voxel_positions(layer, affine) for layer in atlases])
        widths = [_averaged_widths(layer, affine) for layer in atlases]
        last = np.array(shape)[:, None] - 1
        self.inside = ((positions >= -0.5) & (positions <= last + 0.5)).all(axis=0)
        positions = positions.clip(0, last)
        self._nearest = np.ravel_multi_index(
            tuple(np.rint(positions).astype(int)), shape, order="F"
        )
        self._smoothers: list[Array] = []
        if fwhm:
            reach = (np.max(widths, axis=0) - 1) / 2
            low = np.floor(positions.min(axis=1) - reach).clip(0)
            high = np.minimum(np.ceil(positions.max(axis=1) + reach) + 1, shape)
            sigmas = fwhm / FWHM_PER_SIGMA / np.linalg.norm(affine[:3, :3], axis=0)
            boxes, smoothers = zip(*map(_smoother, shape, sigmas, low, high), strict=True)
            self._box, self._smoothers = boxes, list(smoothers)
            positions, shape = positions - low[:, None], tuple((high - low).astype(int))
        layers = np.split(positions, [len(atlas.voxel_regions)], axis=1)
        weights = sparse.vstack(list(map(partial(_box_means, shape), layers, widths)), format="csr")
        is_needed = np.bincount(weights.indices, minlength=math.prod(shape)) > 0
        self._sources = np.flatnonzero(is_needed)
        columns = (is_needed.cumsum(dtype=np.int32) - 1)[weights.indices]
        size = weights.shape[0], len(self._sources)
        self._weights = sparse.csr_array((weights.data, columns, weights.indptr), size)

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


def _averaged_widths(atlas: Atlas, affine: Array) -> Array:
    """Along each axis of the grid, how many of its voxels one of the atlas's is the mean of."""
    if atlas.name != WholeBrain.ATLAS_NAME:
        return np.ones(3)
    widths = atlas.grid.voxel_mm3 ** (1 / 3) / np.linalg.norm(affine[:3, :3], axis=0)
    return np.asarray(widths.round(3).clip(1))


def _box_means(shape: tuple[int, ...], positions: Array, widths: Array) -> sparse.csr_array:
    """Weights (positions, the grid's voxels): each voxel's share of a box around the position.

    For a box of one voxel this is trilinear interpolation. Past the grid, its edge is repeated.
    """
    count = positions.shape[1]
    weights, columns = np.ones((count, 1)), np.zeros((count, 1), np.int32)
    for length, centres, width in reversed(list(zip(shape, positions, widths, strict=True))):
        # Here, voxel i reaches from i to i + 1.
        starts = centres[:, None] + (1 - width) / 2
        voxels = np.floor(starts) + np.arange(math.ceil(width) + 1)
        shares = (np.minimum(voxels + 1, starts + width) - np.maximum(voxels, starts)).clip(0)
        used = shares.any(axis=0)
        voxels = voxels[:, used].clip(0, length - 1).astype(np.int32)
        weights = (weights[:, :, None] * shares[:, None, used] / width).reshape(count, -1)
        columns = (columns[:, :, None] * length + voxels[:, None]).reshape(count, -1)
    row_starts = np.arange(count + 1, dtype=np.int32) * weights.shape[1]
    entries = weights.astype(np.float32).ravel(), columns.ravel(), row_starts
    matrix = sparse.csr_array(entries, (count, math.prod(shape)))
    matrix.eliminate_zeros()
    return matrix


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
