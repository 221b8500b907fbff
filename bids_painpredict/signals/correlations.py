"""Correlations of voxels with a target, and of regions with each other.

The first give the clusters of Prato et al. (2009): correlate, threshold, keep clusters, average.
The second give functional connectivity, within weighted stretches of a run.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from bids_painpredict.study import Array, Atlas

VOXELS_PER_BLOCK = 256  # keeps a block's float64 copy in the CPU's cache

MAX_R = 0.999  # keeps Fisher's z finite
MIN_SPREAD = 1e-7  # within a stretch, of a series whose spread over the run is one
MAX_AT_ONCE = 2**21  # correlations


def cluster_names(atlas: Atlas) -> list[str]:
    return [f"{region}_{sign}" for region in atlas.regions for sign in ("pos", "neg")]


def correlate(voxels: Array, sampler: Array, targets: Array) -> Array:
    """Pearson's r (voxels, columns) of each voxel with each column of `targets`; 0 if constant.

    `sampler` picks the samples from the volumes: their indices, or weights (samples, volumes).
    """
    centred = targets - targets.mean(axis=0)
    varies = np.ptp(targets, axis=0) > 0
    unit = centred * varies / np.where(varies, np.linalg.norm(centred, axis=0), 1)
    r = np.zeros((len(voxels), targets.shape[1]), np.float32)
    # Permutations need no more than single precision, which is twice as fast.
    dtype = np.float32 if targets.shape[1] > 1 and sampler.ndim == 1 else float
    unit, ones = unit.astype(dtype), np.ones(len(targets), dtype)
    for start in range(0, len(voxels), VOXELS_PER_BLOCK):
        block = np.asarray(voxels[start : start + VOXELS_PER_BLOCK])
        block = block.take(sampler, axis=1) if sampler.ndim == 1 else block
        # Taking off the first value makes a constant voxel exactly zero, whatever its level.
        block = (block - block[:, :1]).astype(dtype, copy=False)
        block = block if sampler.ndim == 1 else block @ sampler.T
        squares = np.vecdot(block, block) - (block @ ones) ** 2 / len(ones)
        norms = np.sqrt(np.maximum(squares, 0))[:, None]
        np.divide(block @ unit, norms, out=r[start : start + len(block)], where=norms > 0)
    return r


def find_clusters(statistic: Array, threshold: float, atlas: Atlas, min_mm3: float) -> Array:
    """Each voxel's sign (int8): +1 or -1 in a large enough cluster, else 0.

    A cluster is a set of voxels of one region and sign, at or past the threshold, that share faces.
    """
    from scipy.sparse.csgraph import connected_components  # slow to import

    passed = np.abs(statistic) >= threshold
    members = np.flatnonzero(passed)
    signs = np.zeros(len(statistic), np.int8)
    signs[members] = np.sign(statistic[members])
    edges = atlas.grid.edges_within_regions
    first, second = edges.take(np.flatnonzero(passed.take(edges[0])), axis=1)
    joined = signs[first] * signs[second] > 0
    # The graph has only the voxels that passed, which under a null are few.
    count, places = len(members), np.empty(len(signs), np.int32)
    places[members] = np.arange(count)
    first, second = places[first[joined]], places[second[joined]]
    pointers = np.append(0, np.bincount(first, minlength=count).cumsum()).astype(np.int32)
    graph = sparse.csr_array((np.ones(len(second)), second, pointers), (count, count))
    _, component = connected_components(graph, directed=False)
    # The slack lets 50 voxels of 8 mm3 reach 400 mm3 when the affine is stored in float32.
    large = np.bincount(component) * atlas.grid.voxel_mm3 >= min_mm3 * (1 - 1e-6)
    signs[members] *= large[component]
    return signs


def cluster_of_voxel(signs: Array, atlas: Atlas) -> Array:
    """Each voxel's position in `cluster_names`, or -1. `signs` may have a column per selection."""
    firsts = (2 * atlas.voxel_regions).astype(np.int32)
    return np.where(signs != 0, (firsts + (signs < 0).T).T, -1)


def average_voxels(
    voxels: Array, column_of_voxel: Array, columns: int, skip_empty: bool = True
) -> Array:
    """Mean signals (volumes, columns) over the voxels inside the scan; NaN where there are none."""
    return Membership.of(column_of_voxel[:, None], columns).means(voxels, skip_empty, float)


@dataclass(frozen=True, eq=False)
class Membership:
    """Sets of voxels to average. A voxel is read once, however many sets it belongs to."""

    matrix: sparse.csc_array  # (sets, voxels)
    members: Array  # the voxels that are in any
    sizes: Array

    @classmethod
    def of(cls, set_of_voxel: Array, count: int) -> Self:
        """From (voxels, selections): each voxel's set among a selection's `count`, or -1."""
        voxels, selections = set_of_voxel.shape
        places = np.flatnonzero(set_of_voxel >= 0)
        sets = places % selections * count + set_of_voxel.take(places)
        uses = np.bincount(places // selections, minlength=voxels)
        cells = np.ones(len(sets), np.float32), sets, np.append(0, uses.cumsum())
        matrix = sparse.csc_array(cells, (selections * count, voxels))
        return cls(matrix, np.flatnonzero(uses), np.bincount(sets, minlength=selections * count))

    def means(self, voxels: Array, skip_empty: bool, dtype: type = np.float32) -> Array:
        """(volumes, sets), with NaN for a set that has no voxel inside the scan."""
        voxels, sizes = np.asarray(voxels), self.sizes
        sums = self.matrix @ voxels
        doubtful = self.members[voxels[self.members, 0] == 0] if skip_empty else self.members[:0]
        if len(empty := doubtful[~voxels[doubtful].any(axis=1)]):
            sizes = sizes - self.matrix[:, empty].sum(axis=1)
        return np.asarray(sums.T / np.where(sizes, sizes, np.nan).astype(dtype))


def fisher_z(r: Array, out: Array | None = None) -> Array:
    return np.asarray(np.arctanh(np.clip(r, -MAX_R, MAX_R, out=out), out=out))


def unit_stretches(series: Array, weights: Array, detrend: bool = False) -> Array:
    """Each sample's volumes (samples, longest stretch, signals), scaled to give correlations.

    The inner product of two signals is their weighted correlation. `series` is (volumes, signals).
    `weights` are (samples, volumes), and each sample's sum to one or are all zero.
    """
    longest = np.count_nonzero(weights, axis=1).max(initial=1)
    volumes = np.argsort(weights == 0, axis=1, kind="stable")[:, :longest]
    stretches = series[volumes] - (weights @ series)[:, None]
    roots = np.sqrt(np.take_along_axis(weights, volumes, axis=1))
    stretches *= roots[..., None]
    if detrend:
        ramps = roots * (volumes - (weights @ np.arange(len(series)))[:, None])
        ramps /= np.maximum(np.linalg.norm(ramps, axis=1, keepdims=True), MIN_SPREAD)
        stretches -= ramps[..., None] * (ramps[:, None] @ stretches)
    spreads = np.sqrt(np.einsum("svr,svr->sr", stretches, stretches))[:, None]
    stretches /= np.where(spreads > MIN_SPREAD, spreads, np.inf)
    return np.asarray(stretches)


def first_pairs(signals: int) -> Array:
    """Where each signal's pairs with later signals start among all pairs. The last has none."""
    return np.append(0, np.arange(signals - 1, 0, -1).cumsum())


def connectivity(stretches: Array, first: int = 0, stop: int | None = None) -> Array:
    """Fisher's z (samples, pairs) of the signals `first:stop` with each later one."""
    samples, _, signals = stretches.shape
    starts, stop = first_pairs(signals), signals - 1 if stop is None else stop
    starts -= starts[first]
    r = np.empty((samples, starts[stop]), np.float32)
    step = max(1, MAX_AT_ONCE // max(samples * signals, 1))
    for low in range(first, stop, step):
        high = min(low + step, stop)
        products = stretches[:, :, low:high].mT @ stretches[:, :, low + 1 :]
        for place, signal in enumerate(range(low, high)):
            r[:, starts[signal] : starts[signal + 1]] = products[:, place, place:]
    return fisher_z(r, out=r)
