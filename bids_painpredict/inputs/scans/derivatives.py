"""The derivatives below a folder: which of them can be read, and what the others hold."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from bids_painpredict.inputs.generated_by import NAME, generator_of
from bids_painpredict.inputs.layout import BidsFile, Dataset
from bids_painpredict.inputs.scans.input_kind import InputKind
from bids_painpredict.inputs.selection import VERSION_ENTITIES, bold_query
from bids_painpredict.inputs.unreadable import ARCHIVE, find_unreadable
from bids_painpredict.settings import Settings

DEPTH = 3  # before release 21, fMRIPrep wrote to OUT/fmriprep
NO_DATASETS = ("code", "logs", "sourcedata", "work")
BOLD_PIPELINES = re.compile("fmri.?prep|nibabies|xcp|giga.?connectome|c.?pac|halfpipe", re.I)


def datasets_below(folder: Path, depth: int = DEPTH) -> Iterator[Dataset]:
    """Each folder with participants, be it `folder` itself, that may hold signals."""
    dataset = Dataset(folder)
    if _holds_no_signals(folder):
        return
    if dataset.participants():
        yield dataset
        if depth < DEPTH:
            return
    for name in dataset.names_in(folder) if depth else []:
        path = folder / name
        if name.startswith("sub-") or name in NO_DATASETS or not path.is_dir():
            continue
        # A closed folder may be the derivative, but hardly one that lies deeper.
        if depth == DEPTH or os.access(path, os.R_OK | os.X_OK):
            yield from datasets_below(path, depth - 1)


def _holds_no_signals(folder: Path) -> bool:
    """MRIQC's *_timeseries.tsv are measures of quality, and ours are results."""
    generator = generator_of(folder)
    return generator == NAME or (generator or folder.name).lower().startswith("mriqc")


def usable_derivatives(
    folder: Path, settings: Settings, kinds: Sequence[InputKind]
) -> dict[Path, InputKind]:
    found = {}
    for dataset in datasets_below(folder):
        if kind := derivative_kind(dataset, settings, kinds):
            found[dataset.root] = kind
            if dataset.root == folder:
                break
    return found


def derivative_kind(
    dataset: Dataset, settings: Settings, kinds: Sequence[InputKind]
) -> InputKind | None:
    """Judged by the first person with scans, so that every job of an array decides alike."""
    query = bold_query(settings.selection)

    def rank(offer: tuple[InputKind, BidsFile]) -> tuple[bool, int]:
        kind, file = offer
        return not query.matches(file.entities, VERSION_ENTITIES), kind.preference(file, settings)

    for participant in dataset.participants():
        offers = [
            (kind, file)
            for kind in kinds
            for file in dataset.files_of(participant)
            if not kind.is_raw and "task" in file.entities and kind.is_scan(file)
        ]
        if offers:
            return min(offers, key=rank)[0]
    return None


def unusable_derivative(folder: Path) -> str | None:
    """What was meant as the input, among derivatives of which none can be read."""
    names = Dataset(folder).names_in(folder)
    named = [folder / name for name in names if BOLD_PIPELINES.search(name)]
    named = [path for path in named if not _holds_no_signals(path)]
    for path in [*(dataset.root for dataset in datasets_below(folder)), *_loose_folders(folder)]:
        finding = find_unreadable(path)
        if finding and finding.format.holds_bold:
            return f"{path} holds {finding}"
        if BOLD_PIPELINES.search(generator_of(path)):
            named.append(path)
    for path in named:
        if path.is_dir() or re.search(ARCHIVE, path.name):
            return (
                f"{path} holds no preprocessed BOLD that can be read. Unpack or fetch it (datalad "
                "get), or let the pipeline finish."
            )
    return None


def _loose_folders(folder: Path) -> list[Path]:
    """Those just below `folder`, since AFNI and FSL write no BIDS datasets."""
    inside = [folder / name for name in Dataset(folder).names_in(folder) if name not in NO_DATASETS]
    return [path for path in inside if path.is_dir() and not _holds_no_signals(path)]
