"""What is known beforehand about where the signal lies: a weight for each voxel, with no sign."""

from functools import cache
from pathlib import Path

import numpy as np

from bids_painpredict.errors import UsageError
from bids_painpredict.signals.resampling import interpolate_linearly
from bids_painpredict.study import Array, GridAtlas, Study
from bids_painpredict.study.spaces import is_mni

BUNDLED, NO_PRIOR = "pain", "none"


def pain_map_path(space: str | None) -> Path:
    """The bundled meta-analytic map, in the nearer of its two spaces."""
    template = "MNI152NLin2009cAsym" if "2009" in str(space) else "MNI152NLin6Asym"
    return Path(__file__).parents[2] / "data" / f"tpl-{template}_desc-pain_statmap.nii.gz"


@cache
def _pain_map(path: Path) -> tuple[Array, Array]:
    """Where pain studies report more than is usual. Below zero they report less."""
    import nibabel as nib

    image = nib.Nifti1Image.from_filename(path)
    return image.get_fdata(dtype=np.float32).clip(0), image.affine


def prior_gains(prior: str | None, study: Study, atlas: GridAtlas, used: Array) -> Array:
    """The weights of the atlas's `used` voxels, or none. In MNI space, pain is the default."""
    if prior == NO_PRIOR or (prior is None and not is_mni(atlas.space)):
        return np.empty(0, np.float32)
    if prior in (None, BUNDLED):
        if not is_mni(atlas.space):
            raise UsageError(
                f"--prior {BUNDLED} lies in MNI space, and the data in {atlas.space or 'another'}. "
                "Give a map in the data's own space, or --prior none."
            )
        values, affine = _pain_map(pain_map_path(atlas.space))
    elif study.prior is None:
        raise UsageError(f"The study does not hold the prior {prior}. Give it to analyse.")
    else:
        values, affine = study.prior
    to_map = np.linalg.solve(affine, atlas.affine)
    gains = interpolate_linearly(np.abs(values), to_map, atlas.labels.shape)[atlas.labels > 0][used]
    if gains.any():
        return np.asarray(gains / gains.max(), np.float32)
    if prior is not None:
        raise UsageError(f"--prior {prior} is zero wherever there are data. Check its space.")
    return np.empty(0, np.float32)
