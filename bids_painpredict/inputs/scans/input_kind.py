"""The kinds of scan: which files are of each, and which is read where a dataset has several."""

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

from bids_painpredict.errors import DataError
from bids_painpredict.inputs.cifti import is_cifti
from bids_painpredict.inputs.layout import IMAGE_EXTENSIONS, BidsFile
from bids_painpredict.settings import InputName, Selection
from bids_painpredict.study import Atlas

CIFTI_SPACE = "fsLR"  # HCP's own files name none
NOT_PARCELS = ("confounds", "motion", "physio")
MAX_SIGNAL_BYTES = 8 * 2**30
# By XCP-D, tedana or ICA-AROMA. Confounds from before that would bring the noise back.
DENOISED = re.compile("denoised|residual|interpolated|aroma", re.I)


@dataclass(frozen=True)
class Wanted:
    """The options that bear on which scans are read."""

    selection: Selection
    atlas: str | None = None
    signatures: tuple[Path, ...] = ()


class Preference(IntEnum):
    """Where a dataset holds several kinds of scan, the first of these is read."""

    ASKED_FOR = 0  # an option, such as --atlas or --space, fits only this kind
    PREPROCESSED = 1
    PARCELLATED = 2
    OTHER = 3
    UNFIT = 4  # for the options given


class InputKind(ABC):
    name: InputName  # as stored in each run's record
    description: str  # for messages, as in "Reading preprocessed volumes"
    pattern: str  # what its files are called
    is_raw = False  # it lies in no named space, and is never a derivative
    uses_atlas = True
    people_side_by_side = False  # worth it where reading is slow and keeps only one CPU busy

    @abstractmethod
    def is_scan(self, file: BidsFile) -> bool:
        """Whether a file in a person's func folder is a scan of this kind."""

    def preference(self, file: BidsFile, wanted: Wanted) -> Preference:
        return Preference.OTHER

    def is_denoised(self, file: BidsFile) -> bool:
        """Such a scan is denoised again only if --denoise is given."""
        return bool(DENOISED.search(file.entities.get("desc") or file.entities.get("variant", "")))


class PreprocessedVolumes(InputKind):
    name = "volumes"
    description = "preprocessed volumes"
    pattern = "*_desc-preproc_bold.nii.gz"
    people_side_by_side = True

    def is_scan(self, file: BidsFile) -> bool:
        # Before version 1.2, fMRIPrep wrote *_bold_space-X_preproc.nii.gz.
        return file.extension in IMAGE_EXTENSIONS and file.suffix in ("bold", "preproc")

    def preference(self, file: BidsFile, wanted: Wanted) -> Preference:
        is_preprocessed = file.entities.get("desc", "preproc") == "preproc"
        return Preference.PREPROCESSED if is_preprocessed else Preference.OTHER


class ParcelSeries(InputKind):
    name = "parcels"
    description = "parcel series"
    pattern = "*_timeseries.tsv"
    uses_atlas = False

    def is_scan(self, file: BidsFile) -> bool:
        is_series = (file.suffix, file.extension) == ("timeseries", ".tsv")
        return is_series and file.entities.get("desc") not in NOT_PARCELS

    def preference(self, file: BidsFile, wanted: Wanted) -> Preference:
        fits = wanted.atlas in (None, parcellation_of(file)) and not wanted.signatures
        if fits and wanted.selection.space_name == file.entities.get("space") == CIFTI_SPACE:
            return Preference.ASKED_FOR  # as much as the dense series beside them
        return Preference.PARCELLATED if fits else Preference.UNFIT

    def is_denoised(self, file: BidsFile) -> bool:
        return True


class CiftiParcels(ParcelSeries):
    description = "CIFTI parcel series"
    pattern = "*.ptseries.nii"

    def is_scan(self, file: BidsFile) -> bool:
        return file.extension.endswith(".ptseries.nii")


class DenseSeries(InputKind):
    name = "cifti"
    description = "CIFTI dense series"
    pattern = "*.dtseries.nii"
    uses_atlas = False
    people_side_by_side = True

    def is_scan(self, file: BidsFile) -> bool:
        return file.extension.endswith(".dtseries.nii")

    def preference(self, file: BidsFile, wanted: Wanted) -> Preference:
        has_cifti_map = is_cifti(wanted.atlas or "") or any(map(is_cifti, wanted.signatures))
        is_asked_for = has_cifti_map or wanted.selection.space_name == CIFTI_SPACE
        return Preference.ASKED_FOR if is_asked_for else Preference.OTHER

    def is_denoised(self, file: BidsFile) -> bool:
        filtered = file.entities.get("desc", "").startswith("filtered")
        return super().is_denoised(file) or filtered or file.suffix == "clean"


class RawVolumes(InputKind):
    name = "raw"
    description = "raw volumes"
    pattern = "*_bold.nii.gz"
    is_raw = True

    def is_scan(self, file: BidsFile) -> bool:
        is_bold = file.suffix == "bold" and file.extension in IMAGE_EXTENSIONS
        return is_bold and not {"space", "desc"} & set(file.entities)


RAW = RawVolumes()
# Where two are equally preferred, the earlier one is read.
DERIVATIVE_KINDS = (PreprocessedVolumes(), ParcelSeries(), CiftiParcels(), DenseSeries())


def parcellation_of(file: BidsFile) -> str:
    return file.entities.get("seg") or file.entities.get("atlas") or "parcels"


def refuse_oversized(scan: Path, count: int, atlas: Atlas) -> None:
    if 4 * len(atlas.voxel_regions) * count > MAX_SIGNAL_BYTES:
        raise DataError(
            f"{scan} has {count:,} volumes, and the atlas {len(atlas.voxel_regions):,} "
            f"voxels: past the limit of {MAX_SIGNAL_BYTES >> 30} GiB of signals for one run. "
            "Give a smaller or coarser --atlas, or split the run."
        )
