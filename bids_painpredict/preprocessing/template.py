"""The bundled template, to which every raw scan is registered."""

from functools import cache
from importlib.resources import files

import nibabel as nib
import numpy as np
from scipy import ndimage

from bids_painpredict.preprocessing.fit import Target
from bids_painpredict.preprocessing.volume import Volume, evened

TEMPLATE_SPACE = "MNI152NLin2009cAsym"


@cache
def bundled(name: str) -> Volume:
    path = files("bids_painpredict") / "data" / f"tpl-{TEMPLATE_SPACE}_{name}.nii.gz"
    stored = nib.Nifti1Image.from_filename(str(path))
    return Volume.of_scan(stored.get_fdata(), stored.affine)


@cache
def template() -> Target:
    """The template's brain, with its shading evened as a scan's is, in the box around it."""
    whole = bundled("T1w")
    brain = ndimage.binary_fill_holes(whole.data > 0)
    inside, outside = (ndimage.distance_transform_edt(m, whole.zooms) for m in (brain, ~brain))
    return Target(evened(whole), (inside - outside).astype(np.float32)).cropped()
