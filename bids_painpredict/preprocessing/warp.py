"""The nonlinear step, by SimpleITK's diffeomorphic demons on local contrast."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import SimpleITK as sitk

from bids_painpredict.preprocessing.fit import MARGIN_MM, Target
from bids_painpredict.preprocessing.volume import Volume, local_mean
from bids_painpredict.study import Array

ITERATIONS_AT_MM = {8.0: 20, 4.0: 20, 2.0: 5}
CONTRAST_MM = 8.0
# As a share of the brain's brightness. Without it, noise in white matter would count as anatomy.
MIN_CONTRAST = 0.05
# A warp folds at 0. The margin covers what differences between neighbours cannot see.
MIN_JACOBIAN = 0.1
INVERSE_ITERATIONS, INVERSE_ERROR_VOXELS = 12, 0.05


@dataclass(frozen=True, eq=False)
class Warp:
    """Displacements (x, y, z, 3) in RAS millimetres, on a grid whose axes are RAS too."""

    field: Array
    affine: Array

    @classmethod
    def of_itk(cls, field: sitk.Image, affine: Array) -> Warp:
        return cls(sitk.GetArrayFromImage(field).transpose(2, 1, 0, 3), affine)

    def to_itk(self) -> sitk.Image:
        return Volume(self.field, self.affine).to_itk()

    def __call__(self, points: Array) -> Array:
        """Where the points go. As in ITK, those beyond the grid stay."""
        axes = [Volume(self.field[..., axis], self.affine) for axis in range(3)]
        shifts = np.column_stack([axis.at(points) for axis in axes])
        return np.asarray(points + shifts * axes[0].contains(points)[:, None])

    def pull(self, image: Volume, grid: Volume, outside: float = 0) -> Volume:
        """`image` at the place where each point of `grid` goes. Labels are uint8."""
        kind = sitk.sitkNearestNeighbor if image.data.dtype == np.uint8 else sitk.sitkLinear
        transform = sitk.DisplacementFieldTransform(self.to_itk())
        moved = sitk.Resample(image.to_itk(), grid.to_itk(), transform, kind, outside)
        return Volume(sitk.GetArrayFromImage(moved).T, grid.affine)

    @cached_property
    def smallest_jacobian(self) -> float:
        """The least factor by which the warp changes a volume."""
        spacing = np.diag(self.affine)[:3]
        slopes = [np.gradient(self.field[..., axis].astype("f4"), *spacing) for axis in range(3)]
        (a, b, c), (d, e, f), (g, h, i) = slopes
        a, e, i = a + 1, e + 1, i + 1
        return float(np.min(a * (e * i - f * h) - b * (d * i - f * g) + c * (d * h - e * g)))

    def inverse(self) -> Warp:
        field = sitk.InvertDisplacementField(
            self.to_itk(), INVERSE_ITERATIONS, INVERSE_ERROR_VOXELS, 0, False
        )
        return Warp.of_itk(field, self.affine)


def estimate_warp(target: Target, scan: Volume) -> Warp:
    """The warp of the target's points to those of `scan`, which lies on the target's grid.

    Where `scan` is NaN, it was not measured.
    """
    seen = ~np.isnan(scan.data)
    fixed, moving = (local_contrast(image, target, seen) for image in (target.image, scan))
    field = Warp(np.zeros((*scan.data.shape, 3)), scan.affine).to_itk()
    for spacing_mm, iterations in ITERATIONS_AT_MM.items():
        blur_mm = spacing_mm / 2.5 if spacing_mm > scan.zooms.max() else 0
        pair = [image.blurred(blur_mm).thinned(spacing_mm).to_itk() for image in (fixed, moving)]
        demons = sitk.DiffeomorphicDemonsRegistrationFilter()
        demons.SetNumberOfIterations(iterations)
        # Stopping on a sum over threads would make the result depend on their number.
        demons.SetMaximumRMSError(0)
        demons.UseFirstOrderExpOn()
        start = sitk.Resample(field, pair[0], useNearestNeighborExtrapolator=True)
        field = demons.Execute(*pair, start)
    return unfolded(Warp.of_itk(field, scan.affine))


def local_contrast(image: Volume, target: Target, seen: Array) -> Volume:
    """Demons match intensities. On these local z-scores they match local correlation instead."""
    mask = target.mask & seen
    values = np.nan_to_num(image.data) / np.median(image.data[mask])

    def around(data: Array) -> Array:
        coarse = Volume(data, image.affine).thinned(CONTRAST_MM / 2)
        inside = Volume(mask, image.affine).thinned(CONTRAST_MM / 2).data
        return local_mean(coarse, inside, CONTRAST_MM).stretched_to(image)

    detail = values - around(values)
    scores = detail / np.sqrt(around(detail**2) + MIN_CONTRAST**2)
    fade = np.clip((target.depth_mm + MARGIN_MM + 2) / 4, 0, 1)
    return Volume.of_scan(scores * fade * seen, image.affine)


def unfolded(warp: Warp) -> Warp:
    """The warp, smoothed for as long as it comes near to folding."""
    while warp.smallest_jacobian < MIN_JACOBIAN:
        axes = [Volume(warp.field[..., axis], warp.affine).blurred(2.0).data for axis in range(3)]
        warp = Warp(np.stack(axes, axis=-1), warp.affine)
    return warp
