"""When each slice of a raw volume was taken, from its sidecar."""

from dataclasses import dataclass
from typing import Any, Literal

import msgspec
import nibabel as nib

from bids_painpredict.inputs.scans.discovery import Source
from bids_painpredict.inputs.scans.images import Image
from bids_painpredict.notes import note


class _Sidecar(msgspec.Struct, rename="pascal"):
    slice_timing: tuple[float, ...] | None = None
    slice_encoding_direction: Literal["i", "j", "k", "i-", "j-", "k-"] | None = None
    slice_timing_corrected: bool = False


@dataclass(frozen=True)
class SliceTimes:
    axis: int
    seconds: tuple[float, ...]  # since the volume's onset, in the order of the stored slices

    @property
    def reference(self) -> float:
        """The middle of the acquisition, to which fMRIPrep corrects too."""
        return round((min(self.seconds) + max(self.seconds)) / 2, 3)


def read_slice_times(source: Source, image: Image, tr: float) -> SliceTimes | None:
    """None where there is nothing to correct, or the sidecar cannot be right."""
    try:
        sidecar = msgspec.convert(source.metadata(), _Sidecar)
    except msgspec.ValidationError as error:
        _decline(str(error))
        return None
    seconds = sidecar.slice_timing
    if not seconds or sidecar.slice_timing_corrected:
        return None
    direction = sidecar.slice_encoding_direction or _direction_in_header(image)
    axis = "ijk".index(direction[0])
    if len(seconds) != image.shape[axis]:
        _decline(
            f"SliceTiming has {len(seconds)} values, but the scan has {image.shape[axis]} slices "
            f"along its axis {direction[0]}, which SliceEncodingDirection can change"
        )
    elif not all(0 <= time <= tr for time in seconds):
        _decline(f"SliceTiming must be in seconds, from 0 to the RepetitionTime of {tr:g}")
    else:
        return SliceTimes(axis, seconds[::-1] if direction.endswith("-") else seconds)
    return None


def _direction_in_header(image: Image) -> str:
    stored: Any = nib.load(image.path)
    axis = stored.header.get_dim_info()[2]
    return "k" if axis is None else "ijk"[axis]


def _decline(fault: str) -> None:
    note(f"Slice timing is not corrected: {fault}. Mend the scan's sidecar.")
