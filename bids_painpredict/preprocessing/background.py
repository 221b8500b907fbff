"""The bright noise that surrounds the head in an MP2RAGE image, which is a ratio of two scans."""

from itertools import product

import numpy as np
from scipy import ndimage

from bids_painpredict.preprocessing.volume import Volume
from bids_painpredict.study import Array

# Shares of the image's range of values, and of the corners' roughness.
BRIGHT_CORNERS = 0.15
NOISY, SPECKLED = 0.6, 0.4


def without_bright_background(t1w: Volume, spacing_mm: float) -> Volume:
    """The T1w at about `spacing_mm`, with air as dark as it is in other scans."""
    coarse, sharp = t1w.coarsened(spacing_mm), t1w.thinned(spacing_mm).data
    floor, top = np.percentile(sharp, [0.5, 99.5]).astype(np.float32)
    if in_corners(sharp) - floor <= BRIGHT_CORNERS * (top - floor):
        return coarse
    # A difference along all three axes is blind to flat borders between tissues.
    grain = ndimage.convolve(sharp, np.float32(-1) ** np.indices((2, 2, 2)).sum(axis=0))
    roughness = ndimage.uniform_filter(np.abs(grain), 3)
    noise = in_corners(roughness)
    smooth = ndimage.binary_opening(roughness < NOISY * noise, iterations=2)
    parts, count = ndimage.label(smooth)
    if not count:
        return coarse
    head = ndimage.binary_dilation(parts == np.bincount(parts[smooth]).argmax(), iterations=2)
    head = ndimage.binary_fill_holes(head)
    # Bone is noise too, and its bright specks beside the brain would pass for cortex.
    data = np.where(roughness > SPECKLED * noise, ndimage.grey_opening(coarse.data, 3), coarse.data)
    return Volume((data - floor).clip(0) * head, coarse.affine)


def in_corners(data: Array) -> float:
    """The typical value in the corners of the field of view, where there is air."""
    sides = [(slice(size // 10 + 1), slice(-(size // 10) - 1, None)) for size in data.shape]
    return float(np.median([data[corner].mean() for corner in product(*sides)]))
