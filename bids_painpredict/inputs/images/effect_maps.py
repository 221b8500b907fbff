"""A derivative of first-level effect maps, as nilearn and FitLins write them."""

import logging
from pathlib import Path

import pandas as pd

from bids_painpredict.errors import DataError, UsageError
from bids_painpredict.inputs import layout
from bids_painpredict.inputs.generated_by import is_our_output
from bids_painpredict.inputs.images.listing import Listing, Location
from bids_painpredict.inputs.images.table import DEFAULT_TASK
from bids_painpredict.inputs.layout import BidsFile, Dataset
from bids_painpredict.inputs.reading import listed
from bids_painpredict.inputs.scans.discovery import STANDARD_SPACES
from bids_painpredict.inputs.selection import bold_query, nothing_selected
from bids_painpredict.settings import Selection

log = logging.getLogger(__name__)

PATTERN = "sub-*_stat-effect_*statmap.nii*"
DEPTH = 2  # derivatives/fitlins/node-runLevel
PEOPLE_TRIED = 20
NO_COLUMN = (*layout.RUN_ENTITIES, "space", "res", "stat")


def find_effect_maps(folder: Path, selection: Selection) -> Listing | None:
    """The maps of the one dataset in or below `folder` that has any."""
    roots = _datasets(folder, DEPTH)
    if len(roots) > 1:
        raise UsageError(
            f"{folder} holds several sets of effect maps: {listed(roots)}. Choose one, as in "
            f"--derivatives {roots[0]}"
        )
    return _listing(roots[0], selection) if roots else None


def _datasets(folder: Path, depth: int) -> list[Path]:
    dataset = Dataset(folder)
    if is_our_output(folder):
        return []
    if people := dataset.participants():
        return [folder] if any(_maps_of(folder, person) for person in people[:PEOPLE_TRIED]) else []
    inside = [folder / name for name in dataset.names_in(folder)] if depth else []
    return [root for each in inside if each.is_dir() for root in _datasets(each, depth - 1)]


def _maps_of(root: Path, participant: str) -> list[BidsFile]:
    files = map(layout.parse_in_session, sorted((root / participant).rglob(PATTERN)))
    return [file for file in files if file.extension in layout.IMAGE_EXTENSIONS]


def _listing(root: Path, selection: Selection) -> Listing:
    found = [file for person in Dataset(root).participants() for file in _maps_of(root, person)]
    task = {"task": selection.task or DEFAULT_TASK}
    query = bold_query(selection)
    files = [file for file in found if query.matches_run({**task, **file.entities})]
    spaces = {file.entities.get("space") for file in files}
    if selection.space and any(spaces):
        files = _in_space(files, selection.space_name)
    elif len(spaces) > 1:
        files = _in_space(files, next((s for s in STANDARD_SPACES if s in spaces), ""))
    if not files:
        raise nothing_selected(root, [file.entities for file in found])
    files = _without_summaries(files)
    rows = [
        {key: label for key, label in file.entities.items() if key not in NO_COLUMN}
        | {"image": file.path.relative_to(root).as_posix()}
        for file in files
    ]
    _refuse_versions(files)
    cells = pd.DataFrame(rows, dtype=object)
    entities = [{**task, **file.entities} for file in files]
    locations = [Location(file.path) for file in files]
    return Listing(root, cells.where(cells.notna(), None), entities, locations)


def _in_space(files: list[BidsFile], space: str) -> list[BidsFile]:
    return [file for file in files if file.entities.get("space") == space]


def _without_summaries(files: list[BidsFile]) -> list[BidsFile]:
    """A map over several runs would count them again."""

    def without_run(file: BidsFile) -> frozenset[tuple[str, str]]:
        return frozenset(item for item in file.entities.items() if item[0] != "run")

    by_run = {without_run(file) for file in files if "run" in file.entities}
    kept = [file for file in files if "run" in file.entities or without_run(file) not in by_run]
    if len(kept) < len(files):
        log.warning("%d maps that sum up a person's runs are left out.", len(files) - len(kept))
    return kept


def _refuse_versions(files: list[BidsFile]) -> None:
    first: dict[frozenset[tuple[str, str]], Path] = {}
    for file in files:
        key = frozenset(item for item in file.entities.items() if item[0] != "res")
        if first.setdefault(key, file.path) != file.path:
            raise DataError(
                f"{first[key]} and {file.path.name} are versions of one map. List the maps that "
                "you want in a table, and give it with --images."
            )
