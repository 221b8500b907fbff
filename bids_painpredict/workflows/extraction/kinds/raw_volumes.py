"""Volumes as they come from the scanner, which are preprocessed here."""

import numpy as np

from bids_painpredict.inputs.layout import IMAGE_EXTENSIONS, BidsFile
from bids_painpredict.inputs.scans.atlases import Atlases
from bids_painpredict.inputs.scans.discovery import Source
from bids_painpredict.inputs.scans.images import Image, constant_scan, open_image
from bids_painpredict.inputs.scans.input_kind import InputKind, Scan, refuse_oversized
from bids_painpredict.settings import Settings


class RawVolumes(InputKind):
    name = "raw"
    description = "raw volumes"
    pattern = "*_bold.nii.gz"
    is_raw = True

    def is_scan(self, file: BidsFile) -> bool:
        is_bold = file.suffix == "bold" and file.extension in IMAGE_EXTENSIONS
        return is_bold and not {"space", "desc"} & set(file.entities)

    def open(self, source: Source, atlases: Atlases, settings: Settings) -> Scan:
        from bids_painpredict.workflows.extraction.raw import raw_scan  # SimpleITK is slow to load

        image, atlas = open_image(source.file.path), atlases.for_run(source)
        refuse_oversized(image.path, image.count, atlas)
        _refuse_constant(image)
        return raw_scan(source, image, atlas, atlases, settings)


def _refuse_constant(image: Image) -> None:
    """The rounding of motion estimates would hide it later. A sound scan shows in two volumes."""
    volumes = image.volumes()
    first = next(volumes)
    if image.count > 1 and all(np.array_equal(first, other, equal_nan=True) for other in volumes):
        raise constant_scan(image.path)
