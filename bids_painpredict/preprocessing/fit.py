"""How well a registered scan shows the same anatomy as its target."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from bids_painpredict.preprocessing.volume import LEAST_BRAIN_MM3, Volume
from bids_painpredict.study import Array

# Comparisons reach into the skull, which is dark in every scan, but not to the scalp.
MARGIN_MM = 4.0
# Room around the brain, into which a warp can fade.
SURROUND_MM = 6.0
INTERIOR_MM = 8.0
# Structures between these scales count: finer is noise, and coarser is the coil's shading.
DETAIL_MM = (2.0, 6.0)
INTENSITY_RAMPS = 5
DROPOUT = 0.4  # of the brightness of nearby tissue


class Fit(NamedTuple):
    """Correlations of detail, from 0 to 1."""

    interior: float  # well below the brain's surface, where a phantom has nothing to match
    whole: float  # with the surface, which dominates it


@dataclass(frozen=True, eq=False)
class Target:
    """A brain at about the template's position, and each voxel's depth below its surface."""

    image: Volume
    depth_mm: Array

    @property
    def mask(self) -> Array:
        return self.depth_mm >= -MARGIN_MM

    @cached_property
    def centre(self) -> Array:
        return np.asarray(self.image.points(self.mask).mean(axis=0))

    @property
    def depth(self) -> Volume:
        return Volume(self.depth_mm, self.image.affine)

    def thinned(self, spacing_mm: float) -> "Target":
        return Target(self.image.thinned(spacing_mm), self.depth.thinned(spacing_mm).data)

    def cropped(self) -> "Target":
        near = self.depth_mm >= -SURROUND_MM
        return Target(self.image.cropped(near), self.depth.cropped(near).data)

    def fit(self, scan: Volume, to_scan: Array, *, dropout: bool = False) -> Fit:
        """With `dropout`, what is dark inside the evened scan's brain counts as not measured."""
        moved = scan.on_grid_of(self.image, to_scan).data
        seen, interior = ~np.isnan(moved), self.depth_mm >= INTERIOR_MM
        if dropout:
            dark = Volume.of_scan(interior & (moved < DROPOUT), self.image.affine)
            seen &= dark.blurred(3.0).data < 0.05
        return Fit(*(shared_detail(self.image, moved, m & seen) for m in (interior, self.mask)))


def shared_detail(target: Volume, scan: Array, mask: Array) -> float:
    """The correlation of the scan's detail with that predicted from the target, on one grid.

    The prediction is any piecewise-linear function of the target's intensity, so the two
    contrasts need not agree.
    """
    if mask.sum() * np.prod(target.zooms) < LEAST_BRAIN_MM3:
        return 0.0
    box = ndimage.find_objects(mask.astype(np.uint8))[0]
    mask = mask[box]

    def blurred(values: Array, sigma_mm: float) -> Array:
        masked = np.zeros(mask.shape, np.float32)
        masked[mask] = values
        return Volume(masked, target.affine).blurred(sigma_mm).data[mask]

    weights = [blurred(np.ones(1), sigma) for sigma in DETAIL_MM]

    def detail(values: Array) -> Array:
        values = values - np.median(values)
        fine, coarse = (blurred(values, s) / w for s, w in zip(DETAIL_MM, weights, strict=True))
        return np.asarray(fine - coarse, float)

    intensity = target.data[box][mask]
    ramps = np.column_stack([detail(ramp) for ramp in intensity_ramps(intensity, intensity)])
    observed = detail(scan[box][mask])
    # A few strong edges, such as signal loss above the sinuses, must not decide the result.
    limit = np.percentile(np.abs(observed), 90)
    if not limit > 0:
        return 0.0
    observed = observed.clip(-limit, limit)
    predicted = ramps @ np.linalg.lstsq(ramps, observed)[0]
    return float(np.linalg.norm(predicted) / np.linalg.norm(observed))


def intensity_ramps(values: Array, typical: Array) -> list[Array]:
    """A basis for the piecewise-linear functions of `values`, over the range of `typical`."""
    low, high = np.percentile(typical, [1, 99]).astype(np.float32)
    knots = np.linspace(low, high, INTENSITY_RAMPS, endpoint=False, dtype=np.float32)
    return [values.clip(knot, high) for knot in knots]
