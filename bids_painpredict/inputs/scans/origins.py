"""Which dataset the signals come from, and which of its files are scans."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from bids_painpredict.errors import MissingInputError, UsageError
from bids_painpredict.inputs.generated_by import is_our_output
from bids_painpredict.inputs.index import Index
from bids_painpredict.inputs.layout import BidsFile, Dataset
from bids_painpredict.inputs.reading import listed
from bids_painpredict.inputs.scans.kind import InputKind
from bids_painpredict.settings import Settings

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Origin:
    """`raw` holds the ratings, and `scans` the signals. They may be the same dataset."""

    raw: Index
    scans: Index
    kind: InputKind

    def is_scan(self, file: BidsFile) -> bool:
        return "task" in file.entities and self.kind.is_scan(file)


def find_origin(settings: Settings, kinds: Sequence[InputKind]) -> Origin:
    if not settings.bids_dir.is_dir():
        raise MissingInputError(f"BIDS_DIR {settings.bids_dir} is no folder. Check the path.")
    people = [f"sub-{label.removeprefix('sub-')}" for label in settings.selection.participant_label]
    raw, named = Index(settings.bids_dir, people), settings.selection.derivatives
    described = (raw.root / "dataset_description.json").exists()
    if not described and not settings.selection.skip_bids_validation:
        log.warning("%s has no dataset_description.json, so it is not valid BIDS.", raw.root)
    if named and not named.is_dir():
        raise MissingInputError(f"--derivatives {named} is no folder. Check the path.")
    if found := _only_derivative(named or raw.root / "derivatives", settings, kinds):
        return Origin(raw, Index(found[0], people), found[1])
    if named:
        raise MissingInputError(
            f"{named} holds no sub-*/func/*_desc-preproc_bold.nii.gz and no *_timeseries.tsv of "
            "parcels. Give --derivatives the output folder of fMRIPrep, XCP-D or giga_connectome."
        )
    return Origin(raw, raw, _own_kind(Dataset(raw.root), settings, kinds))


def has_scans(folder: Path, settings: Settings, kinds: Sequence[InputKind]) -> bool:
    """Whether a derivative in or just below `folder` holds scans of these kinds."""
    return _only_derivative(folder, settings, kinds) is not None


def _only_derivative(
    folder: Path, settings: Settings, kinds: Sequence[InputKind]
) -> tuple[Path, InputKind] | None:
    top = Dataset(folder)
    if kind := _derivative_kind(top, settings, kinds):
        return folder, kind
    inside = [Dataset(folder / name) for name in top.names_in(folder) if (folder / name).is_dir()]
    usable = [
        (one.root, kind) for one in inside if (kind := _derivative_kind(one, settings, kinds))
    ]
    if len(usable) > 1:
        raise UsageError(
            f"{folder} holds several usable datasets: {listed(root.name for root, _ in usable)}. "
            f"Choose one, as in --derivatives {usable[0][0]}"
        )
    return usable[0] if usable else None


def _derivative_kind(
    dataset: Dataset, settings: Settings, kinds: Sequence[InputKind]
) -> InputKind | None:
    """Judged by the first person with scans, so that every job of an array decides alike."""
    if is_our_output(dataset.root):
        return None
    for participant in dataset.participants():
        offers = [
            (kind.preference(file, settings), kind)
            for kind in kinds
            for file in dataset.files_of(participant)
            if not kind.is_raw and "task" in file.entities and kind.is_scan(file)
        ]
        if offers:
            return min(offers, key=lambda offer: offer[0])[1]
    return None


def _own_kind(dataset: Dataset, settings: Settings, kinds: Sequence[InputKind]) -> InputKind:
    """What BIDS_DIR itself holds: raw images, unless it is a derivative."""
    (raw,) = (kind for kind in kinds if kind.is_raw)
    for participant in dataset.participants():
        scans = [f for f in dataset.files_of(participant) if any(k.is_scan(f) for k in kinds)]
        if any(file.suffix == "bold" and not raw.is_scan(file) for file in scans):
            break
        if any(map(raw.is_scan, scans)):
            return raw
    return _derivative_kind(dataset, settings, kinds) or raw
