"""The last millimetres of a linear registration, by robust least squares.

Mutual information assumes that a tissue is equally bright everywhere, so what is left of the
shading pulls it aside, as does dropout. Here the scan is predicted from the target's anatomy, up
to a gain that is free to vary across the head, and voxels that defy the prediction count little.
"""

import numpy as np
from nibabel.affines import apply_affine, from_matvec
from scipy import linalg

from bids_painpredict.preprocessing.fit import MARGIN_MM, Target, intensity_ramps
from bids_painpredict.preprocessing.volume import Volume
from bids_painpredict.study import Array

SPACING_MM = 4.0
GAIN_MM = 8.0
ROUNDS, STEPS, TOLERANCE_MM = 4, 6, 0.03
SETTLED_MM = 0.5  # a round that moves less would leave the next one the same mixture
OUTLIER_SPREADS = 3.0
FEWEST_VOXELS = 500
TURNS = np.cross(np.eye(3)[:, None], np.eye(3))
STRETCHES = np.eye(9).reshape(9, 3, 3)


def polish(target: Target, scan: Volume, pose: Array, *, scaling: bool) -> Array:
    """The rigid, or with `scaling` affine, transform near `pose` that predicts `scan` best."""
    scan = scan.coarsened(SPACING_MM)
    tissues = tissue_images(target, np.sqrt(np.mean(scan.zooms**2) / 8))
    changes, centre = STRETCHES if scaling else TURNS, target.centre
    to_target = np.linalg.inv(pose)
    for _ in range(ROUNDS):
        depth = target.depth.on_grid_of(scan, to_target).data
        mask = depth >= -MARGIN_MM
        if mask.sum() < FEWEST_VOXELS:
            break
        voxels, match = scan.points(mask), Match(scan, mask)
        start = apply_affine(to_target, voxels)
        columns = np.column_stack([each.at(start) for each in tissues])
        shares = match.mixture(columns).astype(np.float32)
        image = np.sum([s * each.data for s, each in zip(shares, tissues, strict=True)], axis=0)
        # A target's axes are those of the world.
        expected, *gradient = (
            Volume(data, target.image.affine)
            for data in (image, *np.gradient(image, *target.image.zooms.tolist()))
        )
        for _ in range(STEPS):
            points = apply_affine(to_target, voxels)
            slopes = np.column_stack([axis.at(points) for axis in gradient])
            linear = np.einsum("ni,kij,nj->nk", slopes, changes, points - centre, optimize=True)
            # A wrong size can be made up for by a wrong mixture, so the step solves for both.
            step = match.step(expected.at(points), np.hstack([slopes, linear, columns]))
            matrix = linalg.expm(np.tensordot(step[3 : 3 + len(changes)], changes, 1))
            to_target = from_matvec(matrix, centre - matrix @ centre + step[:3]) @ to_target
            if np.abs(apply_affine(to_target, voxels) - points).max() < TOLERANCE_MM:
                break
        if np.abs(apply_affine(to_target, voxels) - start).max() < SETTLED_MM:
            break
    return np.asarray(np.linalg.inv(to_target))


def tissue_images(target: Target, blur_mm: float) -> list[Volume]:
    """Images, as blurred as the scan, of which some weighted sum looks like it."""
    image, inside = target.image, target.depth_mm > 0
    # Dark is fluid within the brain and bone outside it, which BOLD shows differently.
    sharp = [*intensity_ramps(image.data, image.data[inside]), inside, np.ones_like(inside)]
    tissues = [Volume.of_scan(data, image.affine).blurred(blur_mm) for data in sharp]
    # A scan that is blurrier than expected would otherwise be matched by changing its size.
    return [*tissues, tissues[0].blurred(2.0), tissues[-2].blurred(2.0)]


class Match:
    """The scan's voxels inside a mask, with the gain at each and how far each is trusted."""

    def __init__(self, scan: Volume, mask: Array) -> None:
        self.scan = scan.cropped(mask)
        self.mask = Volume(mask, scan.affine).cropped(mask).data
        self.values = scan.data[mask].astype(float)
        self.gain = np.ones(len(self.values))
        self.weights = np.ones(len(self.values))

    def mixture(self, columns: Array) -> Array:
        """The weights with which the columns predict the voxels."""
        for _ in range(4):
            shares = self._solve(columns, self.values)
            self._refit(columns @ shares)
        return shares

    def step(self, predicted: Array, slopes: Array) -> Array:
        """The Gauss-Newton step, given how the prediction changes with each parameter."""
        self._refit(predicted)
        return self._solve(slopes, self.values - self.gain * predicted)

    def _solve(self, columns: Array, values: Array) -> Array:
        design = columns * self.gain[:, None]
        weighted = design.T * self.weights
        return np.asarray(np.linalg.lstsq(weighted @ design, weighted @ values, 1e-10)[0])

    def _refit(self, predicted: Array) -> None:
        weighted = self.weights * predicted
        shared, own = self._around(weighted * self.values), self._around(weighted * predicted)
        self.gain = (shared + 1e-4) / (own + 1e-4)
        rest = self.values - self.gain * predicted
        spread = 1.48 * np.median(np.abs(rest)) + 1e-3
        self.weights = 1 / (1 + (rest / (OUTLIER_SPREADS * spread)) ** 2) ** 2

    def _around(self, values: Array) -> Array:
        image = np.zeros(self.mask.shape, np.float32)
        image[self.mask] = values
        return np.asarray(Volume(image, self.scan.affine).blurred(GAIN_MM).data[self.mask])
