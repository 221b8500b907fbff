"""Inputs that cannot be read, named as what they are, with the way on from each."""

import itertools
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from bids_painpredict.errors import DataError
from bids_painpredict.inputs.reading import is_our_output

MAX_FILES = 5000  # to look through in one folder
BESIDE_THE_DATA = ("code", "derivatives", "figures", "logs", "stimuli")
AS_DICOM = ".dcm"  # stands for the name of a file that shows its format only inside
ARCHIVE = r"\.(zip|tar|tgz|tar\.gz|7z)$"

TO_BIDS = "Convert them to NIfTI files with BIDS names, as dcm2bids and HeuDiConv do."
NO_CIFTI_MAPS = "They are not supported: give effect maps that are volumes, or the time series."
TO_TABLE = "List the beta or contrast images in a table, and give it with --images."


@dataclass(frozen=True)
class Format:
    pattern: str  # of a file's path
    name: str
    fix: str
    holds_bold: bool = True  # so that a user who has it does not mean the raw images


# The more telling come first.
FORMATS = (
    Format(
        r"\.(func|time)\.gii$|_bold\.gii$",
        "GIFTI surface data",
        "Give volumes or CIFTI, which fMRIPrep writes with --cifti-output.",
    ),
    Format(
        r"_boldref\.nii|_from-boldref_.*_xfm\.",
        "fMRIPrep's references and transforms with no resampled BOLD, as --level minimal leaves",
        "Run fMRIPrep again with --level full.",
    ),
    Format(r"\.(brik|head)(\.gz|\.bz2)?$", "AFNI data", "Convert them with 3dAFNItoNIFTI."),
    Format(r"\.g?feat/", "FSL FEAT results", TO_TABLE),
    Format(r"/spm\.mat$|/(beta|con)_\d{4}\.(nii|img)", "SPM results", TO_TABLE),
    Format(r"_statmap\.dscalar\.nii$", "CIFTI effect maps", NO_CIFTI_MAPS),
    Format(
        r"_statmap\.", "statistical maps", f"Only stat-effect maps are found unaided. {TO_TABLE}"
    ),
    Format(
        r"timeseries\.(h5|hdf5|mat|npy|npz|csv|txt|1d|tsv\.gz)$|atlas-[^/]*\.h5$",
        "time series that are no plain .tsv tables",
        "Save each run as sub-X/func/sub-X_task-Y_timeseries.tsv, with a named column per parcel.",
    ),
    Format(
        r"_(relmat|conmat|connectivity)\.|\.[pd]conn\.nii$",
        "connectivity matrices",
        "Give the time series that they were made from.",
    ),
    Format(r"\.(dcm|ima|dicom)$|/dicomdir$", "DICOM data", TO_BIDS, holds_bold=False),
    Format(r"\.(par|rec)$", "Philips PAR/REC data", TO_BIDS, holds_bold=False),
    Format(r"\.(vtc|fmr|stc)$", "BrainVoyager data", "Export them as NIfTI."),
    Format(
        r"(bold|func_data|preproc_func)[^/]*\.(nii|nii\.gz|img)$|\.[pd]tseries\.nii$",
        "functional images without BIDS names or folders",
        "File each run as sub-X/[ses-Y/]func/sub-X_[ses-Y_]task-Z_bold.nii.gz.",
    ),
    Format(
        r"\.(gii|annot)$",
        "GIFTI or FreeSurfer surface data",
        "Give volumes or CIFTI.",
        holds_bold=False,
    ),
    Format(
        r"\.(mgh|mgz)$", "FreeSurfer MGH data", "Convert them with mri_convert.", holds_bold=False
    ),
    Format(r"\.mnc(\.gz)?$", "MINC data", "Convert them with mnc2nii.", holds_bold=False),
    Format(r"\.(nrrd|mha|mhd)$", "ITK images", "Convert them to NIfTI.", holds_bold=False),
    Format(ARCHIVE, "packed archives", "Unpack them.", holds_bold=False),
    Format(
        r"\.(edf|bdf|vhdr|fif|set|snirf)$",
        "EEG, MEG or NIRS recordings",
        "Only fMRI is analysed.",
        holds_bold=False,
    ),
)


@dataclass(frozen=True)
class Finding:
    example: Path
    format: Format

    def __str__(self) -> str:
        return f"{self.format.name} ({self.example}), which cannot be read. {self.format.fix}"


def refuse_other_format(path: Path) -> None:
    """For a file that should be a NIfTI image."""
    is_nifti = re.search(r"\.(nii|img|hdr)(\.gz)?$", path.name, re.I)
    name = AS_DICOM if _is_dicom(path) else "" if is_nifti else f"/{path.name.lower()}"
    for form in FORMATS:
        if re.search(form.pattern, name):
            raise DataError(f"{path} holds {form.name}, which cannot be read. {form.fix}")


def find_unreadable(folder: Path) -> Finding | None:
    """The most telling thing in a folder that has no readable scan."""
    paths = list(itertools.islice(_files_below(folder), MAX_FILES))
    names = {f"/{path.relative_to(folder.parent).as_posix()}": path for path in paths}
    # Scanners give DICOM files no extension, or a long number in its place.
    bare = [path for path in paths if not re.search("[a-z]", path.suffix.lower())]
    if dicom := next(filter(_is_dicom, bare[:20]), None):
        names[AS_DICOM] = dicom
    for form in FORMATS:
        if name := next((name for name in names if re.search(form.pattern, name.lower())), None):
            return Finding(names[name], form)
    return None


def _files_below(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        others = [name for name in folders if not is_our_output(Path(parent, name))]
        folders[:] = sorted(n for n in others if n not in BESIDE_THE_DATA and n[0] != ".")
        yield from (Path(parent, name) for name in sorted(names) if name[0] != ".")


def _is_dicom(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return file.read(132)[128:] == b"DICM"
    except OSError:
        return False
