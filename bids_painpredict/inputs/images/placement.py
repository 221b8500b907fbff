"""Whether an image that is taken to be in MNI space lies on the template's brain."""

from functools import cache

import numpy as np

from bids_painpredict.inputs.scans.atlases import DATA
from bids_painpredict.inputs.scans.images import read_volume
from bids_painpredict.study import Array

ASSUMED_SPACE = "MNI152NLin6Asym"  # FSL's template; SPM's is within a few millimetres
MARGIN_VOXELS = 2  # of 3 mm around the brain, which analysis masks often include
STEP_MM = 6.0  # between the voxels that are looked at
# Between the brain's centre of mass and the middle of the usual boxes around it.
USUAL_CENTRE = np.array([0.0, -20.0, 13.0])
MOST_OFFSET_MM = 20.0
LEAST_ON_BRAIN = 0.97
LEAST_COVERED = 0.5


@cache
def _template() -> tuple[Array, Array, Array]:
    """The brain, the brain with its margin, and their affine."""
    labels, affine = read_volume(DATA / f"tpl-{ASSUMED_SPACE}_atlas-brain_dseg.nii.gz")
    brain = np.pad(labels > 0, MARGIN_VOXELS + 1)
    near = brain.copy()
    for axis in [0, 1, 2] * MARGIN_VOXELS:
        near |= np.roll(near, 1, axis) | np.roll(near, -1, axis)
    affine = affine.copy()
    affine[:3, 3] -= affine[:3, :3].sum(axis=1) * (MARGIN_VOXELS + 1)
    return brain, near, affine


class Placement:
    """Judges images on one grid by where they have data.

    An image passes if its data lie on the brain, as a slab's or a region's do, or if they are
    centred on the brain and cover much of it, as those of an unmasked image do.
    """

    def __init__(self, shape: tuple[int, ...], affine: Array) -> None:
        brain, near, template = _template()
        steps = np.maximum(1, STEP_MM // np.linalg.norm(affine[:3, :3], axis=0)).astype(int)
        self._lattice = tuple(slice(None, None, step) for step in steps)
        voxels = np.mgrid[tuple(map(slice, (0, 0, 0), shape, steps))].reshape(3, -1)
        self._points = affine[:3, :3] @ voxels + affine[:3, 3:]
        nearest = np.rint(np.linalg.solve(template[:3, :3], self._points - template[:3, 3:]))
        # The template's border is empty, so it stands for all that lies beyond.
        places = tuple(nearest.clip(0, np.array(brain.shape)[:, None] - 1).astype(int))
        self._near, self._brain = near[places], brain[places]
        brain_mm3 = brain.sum() * abs(np.linalg.det(template))
        self._share_per_point = steps.prod() * abs(np.linalg.det(affine)) / brain_mm3

    def fault(self, present: Array) -> str | None:
        """`present` tells which voxels have data."""
        seen = present[self._lattice].ravel()
        if not seen.any() or (on_brain := self._near[seen].mean()) >= LEAST_ON_BRAIN:
            return None
        covered = min(1, np.count_nonzero(self._brain & seen) * self._share_per_point)
        offset = np.linalg.norm(self._points @ seen / seen.sum() - USUAL_CENTRE)
        if covered >= LEAST_COVERED and offset <= MOST_OFFSET_MM:
            return None
        return (
            f"does not lie on the MNI template's brain: its data cover {covered:.0%} of it, "
            f"{1 - on_brain:.0%} of them lie outside, and their centre is {offset:.0f} mm off. "
            "Normalise the images to MNI space, or give an --atlas file in their own space."
        )
