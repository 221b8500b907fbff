"""A quick check of the layout, for the faults that would leave data out unnoticed."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from bids_painpredict.errors import UserError
from bids_painpredict.inputs.layout import Dataset, participant_of
from bids_painpredict.inputs.reading import listed

log = logging.getLogger(__name__)

RUN_SUFFIXES = ("bold", "events")


def check_layout(dataset: Dataset, people: Iterable[str]) -> None:
    if not (dataset.root / "dataset_description.json").exists():
        log.warning("%s has no dataset_description.json, so it is not valid BIDS.", dataset.root)
    known = set(dataset.participants())
    faults = [
        f"{name} (a label has only letters and digits)"
        for name in dataset.names_in(dataset.root)
        if name.startswith("sub-") and name not in known and "." not in name
    ]
    for person in people:
        with suppress(UserError):  # a closed folder matters only once it is needed
            faults += _misfiled(dataset, dataset.root / person, person)
    if faults:
        log.warning(
            "%s is not laid out as BIDS asks, so these may be left out or mismatched: %s. Rename "
            "or move them, or give --skip-bids-validation.",
            dataset.root,
            listed(faults, 6),
        )


def _misfiled(dataset: Dataset, folder: Path, person: str, session: str = "") -> Iterator[str]:
    for file in dataset.files_in(folder):
        if file.suffix not in RUN_SUFFIXES or file.extension == ".json":
            continue
        if participant_of(file.entities) != person:
            yield f"{file.path.name} (it lies in {person})"
        elif "ses" in file.entities and f"ses-{file.entities['ses']}" != session:
            yield f"{file.path.name} (it lies in {session or 'no session'})"
        elif file.suffix == "bold" and folder.name != "func":
            yield f"{file.path.name} (it lies in no func folder)"
        elif file.suffix == "bold" and "task" not in file.entities:
            yield f"{file.path.name} (it names no task)"
    for name in dataset.names_in(folder):
        if "." not in name:
            inner = name if name.startswith("ses-") else session
            if not session or folder.name == session:  # no deeper than a datatype's folder
                yield from _misfiled(dataset, folder / name, person, inner)
