"""Data in a person's own space, which no atlas or signature in MNI space fits."""

import numpy as np

from bids_painpredict.errors import DataError
from bids_painpredict.inputs.scans.atlases import Atlases
from bids_painpredict.inputs.scans.images import SCANNER, Image
from bids_painpredict.inputs.signatures import Signatures, VolumeSignature
from bids_painpredict.study import Array, Atlas
from bids_painpredict.study.spaces import is_mni

# In lower case: those of BIDS, and those that fMRIPrep and QSIPrep write.
NATIVE_SPACES = {SCANNER, "individual", "native", "orig", "fsnative", "subject", "acpc"}
NATIVE_SPACES |= {"anat", "t1w", "t2w", "func", "bold", "boldref", "sbref", "run"}


def refuse_native(
    image: Image, given_space: str | None, atlas: Atlas, atlases: Atlases, signatures: Signatures
) -> None:
    """`given_space` overrules what the image's name or header says.

    A signature that declares no space counts as MNI unless it lies on the grid of the image or of
    the atlas. So does an atlas that lies on the MNI brain, but not on the image's grid.
    """
    space = given_space or image.space
    if str(space).lower() not in NATIVE_SPACES:
        return

    data_grid, atlas_grid = (image.shape, image.affine), (atlas.labels.shape, atlas.grid.affine)
    seems_mni = is_mni(atlas.space) and not _is_same(atlas_grid, data_grid)
    if is_mni(atlases.declared_space) or (seems_mni and not atlases.declared_space):
        raise _fault(image, space, f"the atlas {atlas.name}")
    for signature in signatures.maps:
        if isinstance(signature, VolumeSignature):
            grid, declared = (signature.image.shape, signature.image.affine), signature.image.space
            seems_mni = not (_is_same(grid, data_grid) or _is_same(grid, atlas_grid))
            if is_mni(declared) or (seems_mni and not declared):
                raise _fault(image, space, f"the signature {signature.path}")


def _is_same(first: tuple[tuple[int, ...], Array], second: tuple[tuple[int, ...], Array]) -> bool:
    """Whether two grids have one shape and one affine."""
    return first[0] == second[0] and np.allclose(first[1], second[1], atol=1e-3)


def _fault(image: Image, space: str | None, reference: str) -> DataError:
    sign = "its header's sform code is 1" if space == SCANNER else f"space {space}"
    return DataError(
        f"{image.path} is in native space ({sign}), and {reference} is taken to be in MNI space. "
        "Normalise the data, or give a file in their space, with space-T1w in its name. If they "
        "are normalised already, put the template in their names or, for images, give --space "
        "MNI152NLin6Asym."
    )
