"""The paper's voxel selection: correlate, threshold, keep large clusters, average."""

import numpy as np
from scipy import sparse

from bids_painpredict.study import Array, Atlas

VOXELS_PER_BLOCK = 256  # keeps a block's float64 copy in the CPU's cache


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
    ones = np.ones(len(targets))
    for start in range(0, len(voxels), VOXELS_PER_BLOCK):
        block = np.asarray(voxels[start : start + VOXELS_PER_BLOCK])
        block = block.take(sampler, axis=1) if sampler.ndim == 1 else block
        # Taking off the first value makes a constant voxel exactly zero, whatever its level.
        block = (block - block[:, :1]).astype(float)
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

    signs = (np.sign(statistic) * (np.abs(statistic) >= threshold)).astype(np.int8)
    first, second = atlas.grid.edges_within_regions
    joined = signs[first] * signs[second] > 0
    count = len(signs)
    pointers = np.append(0, np.bincount(first[joined], minlength=count).cumsum())
    graph = sparse.csr_array((np.ones(pointers[-1]), second[joined], pointers), (count, count))
    _, component = connected_components(graph, directed=False)
    # The slack lets 50 voxels of 8 mm3 reach 400 mm3 when the affine is stored in float32.
    large = np.bincount(component) * atlas.grid.voxel_mm3 >= min_mm3 * (1 - 1e-6)
    return np.asarray(signs * large[component], np.int8)


def cluster_of_voxel(signs: Array, atlas: Atlas) -> Array:
    """Each voxel's position in `cluster_names`, or -1."""
    return np.where(signs != 0, 2 * atlas.voxel_regions + (signs < 0), -1)


def average_voxels(
    voxels: Array, column_of_voxel: Array, columns: int, skip_empty: bool = True
) -> Array:
    """Mean signals (volumes, columns) over the voxels inside the scan; NaN where there are none."""
    voxels, members = np.asarray(voxels), np.flatnonzero(column_of_voxel >= 0)
    if skip_empty:
        inside = voxels[members, 0] != 0
        inside[~inside] = voxels[members[~inside]].any(axis=1)
        members = members[inside]
    owners = column_of_voxel[members]
    ones = np.ones(len(members), voxels.dtype)
    sums = sparse.coo_array((ones, (owners, members)), (columns, len(voxels))).tocsr() @ voxels
    counts = np.bincount(owners, minlength=columns).astype(float)
    counts[counts == 0] = np.nan
    return np.asarray(sums.T / counts)
