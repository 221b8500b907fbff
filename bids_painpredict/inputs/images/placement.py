"""The space that images are taken to be in, and whether they lie on its template's brain."""

from dataclasses import replace
from functools import cache
from threading import Lock

import numpy as np

from bids_painpredict.errors import DataError
from bids_painpredict.inputs.images.listing import ImageRun
from bids_painpredict.inputs.layout import BidsFile, parse_name
from bids_painpredict.inputs.scans.atlases import BUNDLED, DATA, Atlases
from bids_painpredict.inputs.scans.images import read_volume
from bids_painpredict.study import Array, Atlas
from bids_painpredict.study.spaces.grid import Grid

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


class ImageAtlases:
    """The atlas of each run of images. Images that name no template are taken to be in MNI space.

    So is the user's own atlas, unless it is personal or lies elsewhere: then nothing is assumed.
    """

    def __init__(self, atlases: Atlases, space: str) -> None:
        self._atlases, self.personal = atlases, atlases.personal
        self._space = space
        self._shared: dict[str | None, Atlas] = {}
        self._lock = Lock()

    def named_space(self, run: ImageRun) -> str | None:
        return self._space or parse_name(run.locations[0].path).entities.get("space")

    def for_run(self, run: ImageRun) -> Atlas:
        named = self.named_space(run)
        file = replace(parse_name(run.locations[0].path), entities=run.entities)
        if self.personal:
            return self._atlases.for_file(file, named)
        with self._lock:
            if named not in self._shared:
                self._shared[named] = self._shared_atlas(file, named)
            return self._shared[named]

    def _shared_atlas(self, file: BidsFile, named: str | None) -> Atlas:
        atlases = self._atlases
        if atlases.model_atlas and not atlases.model_atlas.has_neighbours:
            raise DataError(f"The model needs {atlases.model_atlas.holds}, and not images.")
        if named or atlases.space or atlases.model_atlas:
            return atlases.for_file(file, named or atlases.space)
        atlas = atlases.for_file(file, ASSUMED_SPACE)
        elsewhere = Placement(atlas.labels.shape, atlas.grid.affine).fault(atlas.labels > 0)
        return replace(atlas, space=None) if elsewhere else atlas

    def expects_template(self, atlas: Atlas, grid: Grid) -> bool:
        """An atlas that the user made on the images' own grid vouches for them."""
        own = atlas.name not in BUNDLED and grid == Grid.of(atlas.labels.shape, atlas.grid.affine)
        return not own and (atlas.space or "").startswith("MNI152")
