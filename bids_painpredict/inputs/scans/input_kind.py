"""A kind of input: which files are its scans, and how one of them becomes signals."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
import pandas as pd

from bids_painpredict.errors import DataError
from bids_painpredict.inputs.layout import BidsFile
from bids_painpredict.settings import InputName, Settings
from bids_painpredict.study import Array, Atlas
from bids_painpredict.study.projections import Projections

if TYPE_CHECKING:
    from bids_painpredict.inputs.scans.atlases import Atlases
    from bids_painpredict.inputs.scans.discovery import Source

MAX_SIGNAL_BYTES = 8 * 2**30
# By XCP-D, tedana or ICA-AROMA. Confounds from before that would bring the noise back.
DENOISED = re.compile("denoised|residual|interpolated|aroma", re.I)


@dataclass(frozen=True)
class Extracted:
    """A scan's signals before denoising."""

    signals: Array  # (voxels or parcels, volumes); NaN where nothing was measured
    # As from `read_confounds`. Only raw input brings its own; for the others they are looked up.
    confounds: pd.DataFrame = field(default_factory=pd.DataFrame)
    mean: tuple[Array, Array] | None = None  # the mean BOLD in the atlas's space, and its affine
    registration: msgspec.Struct | None = None  # its entry in the run's record
    # From a ScanDigest that watched the whole input. None if `signals` are the whole input.
    digest: str | None = None
    projections: Projections | None = None  # on the maps of --signature
    mean_fd: float | None = None  # as a pipeline recorded it, for when no table gives the motion


@dataclass(frozen=True)
class Scan:
    """What is known about a run from its header, and the slow step that reads it."""

    atlas: Atlas
    count: int
    header_tr: float | None
    inputs: list[Path]  # the run is redone when one of these changes
    # Called with the run's output prefix, beside which it may write files of its own.
    extract: Callable[[Path], Extracted]
    slice_time: float | None = None  # since a volume's onset, if `extract` moves its slices there
    method: str = ""  # the run is redone when this changes, too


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

    def preference(self, file: BidsFile, settings: Settings) -> Preference:
        return Preference.OTHER

    def is_denoised(self, file: BidsFile) -> bool:
        """Such a scan is denoised again only if --denoise is given."""
        return bool(DENOISED.search(file.entities.get("desc") or file.entities.get("variant", "")))

    @abstractmethod
    def open(self, source: "Source", atlases: "Atlases", settings: Settings) -> Scan:
        """Read what is quick to read, and leave the rest to the scan's `extract`."""


def refuse_oversized(scan: Path, count: int, atlas: Atlas) -> None:
    if 4 * len(atlas.voxel_regions) * count > MAX_SIGNAL_BYTES:
        raise DataError(
            f"{scan} has {count:,} volumes, and the atlas {len(atlas.voxel_regions):,} "
            f"voxels: past the limit of {MAX_SIGNAL_BYTES >> 30} GiB of signals for one run. "
            "Give a smaller or coarser --atlas, or split the run."
        )
