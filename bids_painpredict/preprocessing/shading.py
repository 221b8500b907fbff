"""Removing the receive coil's shading, which registration would otherwise match as anatomy."""

import numpy as np

from bids_painpredict.preprocessing.volume import Volume
from bids_painpredict.study import Array

SHADING_MM = 15.0
COARSE_MM = 6.0
PASSES = 3


def evened(scan: Volume) -> Volume:
    """The scan divided by the local brightness of its tissue, which so becomes about 1."""
    coarse = scan.thinned(COARSE_MM)
    # A dim side of the head counts as tissue only once the first pass has brightened it.
    tissue = coarse.foreground()
    for _ in range(PASSES):
        level = local_mean(coarse, tissue, SHADING_MM)
        tissue = Volume(coarse.data / level.data, coarse.affine).foreground()
    return Volume(scan.data / level.stretched_to(scan), scan.affine)


def local_mean(scan: Volume, mask: Array, sigma_mm: float) -> Volume:
    """The blurred values inside `mask`. Far from it, their overall mean."""
    trace = np.float32(0.01)
    total = Volume(scan.data * mask, scan.affine).blurred(sigma_mm).data
    weight = Volume(mask.astype(np.float32), scan.affine).blurred(sigma_mm).data
    return Volume((total + trace * scan.data[mask].mean()) / (weight + trace), scan.affine)
