"""The coarse grid on which the whole brain is stored, beside the bundled regions' own voxels."""

from functools import cache

import numpy as np

from bids_painpredict.inputs.scans.atlases import BUNDLED, DATA, read_atlas
from bids_painpredict.signals.resampling import interpolate_linearly
from bids_painpredict.study import Atlas, GridAtlas
from bids_painpredict.study.runs import WholeBrain

ELSEWHERE = "elsewhere"
# From the indices of a cell of 2 x 2 x 2 voxels to those of its centre.
CELL = np.array([[2, 0, 0, 0.5], [0, 2, 0, 0.5], [0, 0, 2, 0.5], [0, 0, 0, 1]])


def whole_brain_beside(atlas: Atlas, option: str | None) -> GridAtlas | None:
    """The whole brain's atlas for a run on `atlas`, unless --atlas chose that."""
    if option is None and atlas.name == BUNDLED[0] and atlas.has_neighbours and atlas.space:
        return whole_brain_atlas(atlas.space)
    return None


@cache
def whole_brain_atlas(space: str) -> GridAtlas:
    """Cells of 4 mm. One belongs to its commonest region if half of it lies in the regions."""
    regions, brain = (
        read_atlas(DATA / f"tpl-{space}_atlas-{name}_dseg.nii.gz", name) for name in BUNDLED
    )
    x, y, z = shape = tuple(length // 2 for length in regions.labels.shape)
    cells = regions.labels[: 2 * x, : 2 * y, : 2 * z].reshape(x, 2, y, 2, z, 2)
    cells = cells.transpose(0, 2, 4, 1, 3, 5).reshape(*shape, 8)
    affine = regions.affine @ CELL
    mask = (brain.labels > 0).astype(np.float32)
    in_brain = interpolate_linearly(mask, np.linalg.solve(brain.affine, affine), shape) >= 0.5
    labels = np.where(in_brain | cells.any(axis=3), len(regions.regions) + 1, 0).astype(np.int32)

    in_regions = np.count_nonzero(cells, axis=3) >= 4
    members = cells[in_regions]
    votes = (members[:, :, None] == members[:, None]).sum(axis=2) * (members > 0)
    labels[in_regions] = members[np.arange(len(members)), votes.argmax(axis=1)]
    names = (*regions.regions, ELSEWHERE)
    return GridAtlas(WholeBrain.ATLAS_NAME, names, labels, affine, space=space)
