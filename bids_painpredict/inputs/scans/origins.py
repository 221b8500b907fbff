"""Which dataset the signals come from, and which of its files are scans."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from bids_painpredict.errors import MissingInputError, UsageError
from bids_painpredict.inputs.index import Index
from bids_painpredict.inputs.layout import BidsFile, Dataset
from bids_painpredict.inputs.reading import listed
from bids_painpredict.inputs.scans.derivatives import (
    datasets_below,
    derivative_kind,
    unusable_derivative,
    usable_derivatives,
)
from bids_painpredict.inputs.scans.input_kind import InputKind
from bids_painpredict.inputs.selection import participant_folders
from bids_painpredict.inputs.unreadable import find_unreadable
from bids_painpredict.inputs.validation import check_layout
from bids_painpredict.settings import Settings


@dataclass(frozen=True)
class Origin:
    """`raw` holds the ratings, and `scans` the signals. They may be the same dataset."""

    raw: Index
    scans: Index
    kind: InputKind

    def is_scan(self, file: BidsFile) -> bool:
        return "task" in file.entities and self.kind.is_scan(file)

    @cached_property
    def neighbours(self) -> list[Dataset]:
        """The other derivatives of this study, from one of which the scans may have been made."""
        own = self.scans.root.resolve()
        folders = [self.raw.root / "derivatives", *sorted(own.parent.glob("fmriprep*"))]
        found = [one for folder in folders if folder.is_dir() for one in datasets_below(folder)]
        return list(
            {one.root.resolve(): one for one in found if one.root.resolve() != own}.values()
        )


def find_origin(settings: Settings, kinds: Sequence[InputKind]) -> Origin:
    selection = settings.selection
    raw = Index(settings.bids_dir, selection)
    if not selection.skip_bids_validation:
        check_layout(raw, sorted(participant_folders(selection)) or raw.participants())
    if found := _derivative(settings, kinds):
        return Origin(raw, Index(found[0], selection), found[1])
    return Origin(raw, raw, _own_kind(Dataset(raw.root), settings, kinds))


def _derivative(settings: Settings, kinds: Sequence[InputKind]) -> tuple[Path, InputKind] | None:
    """The one to read. Raw images never stand in for one that cannot be used."""
    named = settings.selection.derivatives
    if settings.selection.ignore_derivatives:
        if named:
            raise UsageError("Give --derivatives or --ignore-derivatives, but not both.")
        return None
    if named and not named.is_dir():
        raise MissingInputError(f"--derivatives {named} is no folder. Check the path.")
    folder = named or settings.bids_dir / "derivatives"
    usable = usable_derivatives(folder, settings, kinds)
    if len(usable) > 1:
        names = listed(root.relative_to(folder) for root in usable)
        raise UsageError(
            f"{folder} holds several usable datasets: {names}. Choose one, as in --derivatives "
            f"{next(iter(usable))}"
        )
    if usable:
        return usable.popitem()
    if named:
        patterns = " or ".join(kind.pattern for kind in kinds if not kind.is_raw)
        raise no_scans(
            named,
            f"has no sub-*/func/{patterns}. Give --derivatives the output folder of fMRIPrep, "
            "XCP-D or giga_connectome.",
        )
    if fault := unusable_derivative(folder):
        raise MissingInputError(
            f"{fault} To preprocess the raw images instead, give --ignore-derivatives."
        )
    return None


def no_scans(folder: Path, lack: str) -> MissingInputError:
    """Name what a folder holds instead of scans, or else what it lacks."""
    finding = find_unreadable(folder)
    return MissingInputError(f"{folder} holds {finding}" if finding else f"{folder} {lack}")


def _own_kind(dataset: Dataset, settings: Settings, kinds: Sequence[InputKind]) -> InputKind:
    """What BIDS_DIR itself holds: raw images, unless it is a derivative."""
    (raw,) = (kind for kind in kinds if kind.is_raw)
    for participant in dataset.participants():
        scans = [f for f in dataset.files_of(participant) if any(k.is_scan(f) for k in kinds)]
        if any(file.suffix == "bold" and not raw.is_scan(file) for file in scans):
            break
        if any(map(raw.is_scan, scans)):
            return raw
    return derivative_kind(dataset, settings, kinds) or raw
