"""Which images there are, whose they are, and what is known about each.

They are listed by the table of --images, or are a derivative's first-level effect maps, as nilearn
and FitLins write them.
"""

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bids_painpredict.errors import DataError, NothingSelectedError, SkippedRun, UsageError
from bids_painpredict.inputs import layout
from bids_painpredict.inputs.cifti import is_cifti
from bids_painpredict.inputs.layout import BidsFile, Dataset, Entities, participant_of
from bids_painpredict.inputs.nifti import IMAGE_ENDING, open_image, split_volume
from bids_painpredict.inputs.ratings.declared_scales import DeclaredScale
from bids_painpredict.inputs.ratings.events import Events
from bids_painpredict.inputs.reading import NO_CIFTI_MAPS, is_our_output, listed, read_json
from bids_painpredict.inputs.selection import bold_query, chosen_participants, nothing_selected
from bids_painpredict.inputs.tables import (
    entity_labels,
    find_column,
    numbers,
    read_table,
    refuse_two_spellings,
    with_na_missing,
)
from bids_painpredict.settings import Ratings, Selection
from bids_painpredict.study import Array
from bids_painpredict.study.labels import as_number, same_label
from bids_painpredict.study.spaces import STANDARD_SPACES

log = logging.getLogger(__name__)


TIME_COLUMNS = ("onset", "duration", "rating_onset")  # samples hold these as numbers
IN_ENTITIES = ("participant_id", "ses", "run")
DEFAULT_TASK = "images"
ENTITY_COLUMNS = {"ses": ("ses", "session_id", "session"), "run": ("run", "run_id")}
PATTERN = "sub-*_stat-effect_*statmap.nii*"
DEPTH = 2  # derivatives/fitlins/node-runLevel
PEOPLE_TRIED = 20
NO_COLUMN = (*layout.RUN_ENTITIES, "space", "res", "stat")


class Location(NamedTuple):
    path: Path
    volume: int | None = None  # counted from 0; None where the file should hold only one

    def __str__(self) -> str:
        return str(self.path) if self.volume is None else f"Volume {self.volume + 1} of {self.path}"


@dataclass(frozen=True)
class ImageRun:
    """The images of one participant, session and run."""

    entities: Entities
    locations: list[Location]
    samples: pd.DataFrame  # as in `Run.samples`: the rating, and the other columns as text


@dataclass(frozen=True)
class Listing:
    """A row for each image, or for each sample of a table of measures."""

    path: Path  # the table, or the dataset in which the images were found
    cells: pd.DataFrame  # text, as from `read_table`
    entities: Sequence[Entities]  # of each row
    locations: Sequence[Location]
    sidecar: Mapping[str, Any] = field(default_factory=dict)

    def read(
        self, selection: Selection, options: Ratings
    ) -> tuple[dict[str, list[ImageRun]], str | None, DeclaredScale]:
        """The selected runs of each selected participant, the ratings' column and their scale."""
        owners = [participant_of(entities) for entities in self.entities]
        people = chosen_participants(selection, set(owners), self.path)
        query = bold_query(selection)
        matching = self._matching(options.stimulus_events)
        chosen = np.flatnonzero(
            matching & [query.matches_run(entities) for entities in self.entities]
        )
        self._refuse_repeats(chosen)
        rows_of: dict[tuple[str, ...], list[int]] = {}
        for row in chosen[np.isin(owners, people)[chosen]].tolist():
            rows_of.setdefault(layout.run_key(self.entities[row]), []).append(row)
        if not rows_of:
            raise nothing_selected(self.path, self.entities)
        column = self._rating_column(options.rating_column)
        scale = DeclaredScale.declared(self.sidecar, column or "")
        ratings = np.full(len(self.cells), np.nan)
        if column:  # everyone's together, since one run may have too few to show an outlier
            values = numbers(self.cells[column].iloc[chosen])
            ratings[chosen] = scale.screen(values, self.path, np.array(owners)[chosen])
        # A copy joins the columns, which makes each run's rows much quicker to take.
        samples = self._other_columns(column).assign(rating=ratings).copy()
        runs: dict[str, list[ImageRun]] = {person: [] for person in people}
        for rows in sorted(rows_of.values(), key=lambda r: layout.run_order(self.entities[r[0]])):
            locations = [self.locations[row] for row in rows]
            run = ImageRun(self.entities[rows[0]], locations, samples.iloc[rows])
            runs[owners[rows[0]]].append(run)
        return runs, column, scale

    def _rating_column(self, wanted: str | None) -> str | None:
        column = self._as_events().rating_column(wanted)
        if wanted and not column:
            raise DataError(
                f'{self.path} has no column "{wanted}". Its columns are: '
                f"{listed(self.cells, 40)}. Choose one with --rating-column."
            )
        return column

    def _other_columns(self, rating_column: str | None) -> pd.DataFrame:
        dropped = [find_column(self.cells, name) for name in IN_ENTITIES]
        # Under any other name the ratings stay, since a column such as pain may also hold classes.
        if rating_column and rating_column.lower() == "rating":
            dropped.append(rating_column)
        table = self.cells.drop(columns=list(filter(None, dropped)))
        taken = [name for name in table if name.lower() == "rating"]
        table = table.rename(columns={name: f"images_{name}" for name in taken})
        for name in table.columns.intersection(TIME_COLUMNS):
            table[name] = table[name].map(as_number).astype(float)
        # Outputs are shared, and the folders of a whole path are private.
        if column := find_column(table, "image"):
            table[column] = table[column].str.replace(r"^(/|\w:).*[/\\]", "", regex=True)
        return table

    def _as_events(self) -> Events:
        no_times = np.full(len(self.cells), np.nan)
        return Events(self.path, self.cells, no_times, no_times, self.sidecar)

    def _matching(self, filters: Sequence[str]) -> Array:
        events = self._as_events()
        try:
            rows = events.matching(filters)
        except SkippedRun as skipped:
            raise skipped.reason from None
        if not rows.any():
            raise NothingSelectedError(
                f"No sample of {self.path} matches {' '.join(filters)}. It has "
                f"{events.offers(filters)}. Correct --stimulus-events."
            )
        return rows

    def _refuse_repeats(self, rows: Array) -> None:
        first_row: dict[Location, int] = {}
        for row in rows.tolist():
            if (first := first_row.setdefault(self.locations[row], row)) != row:
                lines = self.cells.index[[first, row]]
                raise DataError(
                    f"{self.locations[row]} stands in lines {lines[0]} and {lines[1]} of "
                    f"{self.path}, so it would count twice. Give each row an image of its own."
                )


def read_image_table(paths: tuple[Path, ...], task: str | None) -> Listing:
    """The images at the `paths` of --images. `task` names the outputs, and filters a column."""
    path, *stack = paths
    if len(stack) > 1 or IMAGE_ENDING.search(path.name):
        raise UsageError(
            "--images takes a table with a row for each image, and after it at most one 4D image."
        )
    cells = with_na_missing(read_table(path)).dropna(how="all")
    if cells.empty:
        raise DataError(f"{path} lists no image. Give it a row for each.")
    locations = _volumes(stack[0], cells, path) if stack else _files(cells, path)
    return list_rows(path, cells, task, locations)


def list_rows(
    path: Path, cells: pd.DataFrame, task: str | None, locations: Sequence[Location]
) -> Listing:
    """A table with a row for each sample, whose columns say whose it is and of which run."""
    labels = {"sub": entity_labels(cells, "participant_id").str.removeprefix("sub-")}
    labels["sub"] = _as_labels(labels["sub"], "sub", path, numbered=False)
    refuse_two_spellings(labels["sub"].unique(), path, "Spell each person alike in every row")
    labels["task"] = pd.Series(task or DEFAULT_TASK, cells.index)
    if task and (column := find_column(cells, "task")):
        labels["task"] = _as_labels(cells[column].fillna(DEFAULT_TASK), "task", path)
    for key, names in ENTITY_COLUMNS.items():
        if column := next(filter(None, (find_column(cells, name) for name in names)), None):
            labels[key] = _as_labels(cells[column], key, path)
    rows = pd.DataFrame(labels).to_dict("records")
    entities = [{str(k): label for k, label in row.items() if pd.notna(label)} for row in rows]
    sidecar = path.with_suffix(".json")
    return Listing(path, cells, entities, locations, read_json(sidecar) if sidecar.exists() else {})


def _as_labels(cells: pd.Series, key: str, path: Path, numbered: bool = True) -> pd.Series:
    """Cells as BIDS labels. Those that mean the same, as Pre and pre do, get the first spelling."""
    spellings: dict[str, str] = {}
    labels = {}
    for cell in cells.dropna().unique():
        bare = re.sub(rf"(?i)^{key}-|(?<=\d)\.0$", "", cell)
        meaning = same_label(bare) if numbered else bare.casefold()
        labels[cell] = spellings.setdefault(meaning, re.sub("[^A-Za-z0-9]", "", bare))
    if not all(spellings.values()) or len(set(spellings.values())) < len(spellings):
        raise DataError(
            f'In column "{cells.name}" of {path}, the values {listed(labels)} do not differ in '
            "their letters (A to Z) and digits, or have none. Only those can stand in file names. "
            "Rename them."
        )
    return cells.map(labels)


def _volumes(stack: Path, cells: pd.DataFrame, table: Path) -> list[Location]:
    if not stack.exists() and (table.parent / stack).exists():
        stack = table.parent / stack
    count = open_image(stack).count
    if count != len(cells):
        raise DataError(
            f"{stack} has {count:,} volumes, and {table} {len(cells):,} rows. Give a row for each "
            "volume, in their order, and pick among them with --stimulus-events."
        )
    return [Location(stack, volume) for volume in range(count)]


def _files(cells: pd.DataFrame, table: Path) -> list[Location]:
    column = find_column(cells, "image")
    if not column:
        raise DataError(
            f'{table} has no column "image". Its columns are: {listed(cells, 40)}. Add it, with '
            "each image's path from the table's folder, or give the 4D image after the table."
        )
    locations = []
    for line, cell in cells[column].items():
        if cell is None:
            raise DataError(f"Line {line} of {table} names no image. Fill it in, or remove it.")
        name, volume = split_volume(cell.replace("\\", "/"))  # Windows has backslashes
        if is_cifti(name):
            raise DataError(f"{table} lists CIFTI effect maps, such as {name}. {NO_CIFTI_MAPS}")
        locations.append(Location(table.parent / name, volume))
    return locations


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
    """The folders, at most `depth` below this one, that hold effect maps."""
    dataset = Dataset(folder)
    if is_our_output(folder):
        return []
    people = dataset.participants()
    if _maps_of(folder, people[:PEOPLE_TRIED]):
        return [folder]
    if people:
        return []
    inside = [folder / name for name in dataset.names_in(folder)] if depth else []
    return [root for child in inside if child.is_dir() for root in _datasets(child, depth - 1)]


def _maps_of(root: Path, people: list[str]) -> list[BidsFile]:
    """The effect maps in these people's folders, and in `root` itself."""
    paths = [path for person in people for path in (root / person).rglob(PATTERN)]
    files = map(layout.parse_in_session, sorted([*paths, *root.glob(PATTERN)]))
    return [file for file in files if file.extension in layout.IMAGE_EXTENSIONS]


def _listing(root: Path, selection: Selection) -> Listing:
    maps = _maps_of(root, Dataset(root).participants())
    task = {"task": selection.task or DEFAULT_TASK}
    query = bold_query(selection)
    files = [file for file in maps if query.matches_run({**task, **file.entities})]
    spaces = {file.entities.get("space") for file in files}
    if selection.space and any(spaces):
        files = _in_space(files, selection.space_name)
    elif len(spaces) > 1:
        files = _in_space(files, next((s for s in STANDARD_SPACES if s in spaces), ""))
    if not files:
        raise nothing_selected(root, [file.entities for file in maps])
    files = _without_summaries(files, maps)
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


def _without_summaries(files: list[BidsFile], maps: list[BidsFile]) -> list[BidsFile]:
    """The selected `files`, less the fixed-effects maps, which would count their runs again.

    Such a map's name keeps only the entities that its parts among `maps` share.
    """
    selected, run_keys = {file.path for file in files}, set(layout.RUN_ENTITIES)
    maps_of: dict[str, list[BidsFile]] = {}
    for file in maps:
        maps_of.setdefault(participant_of(file.entities), []).append(file)

    def is_summary(file: BidsFile) -> bool:
        added = {
            other.path: other.entities.keys() - file.entities.keys()
            for other in maps_of[participant_of(file.entities)]
            if layout.applies_to(file.entities, other.entities)
        }
        parts = {path: keys for path, keys in added.items() if keys and keys <= run_keys}
        # A single other acquisition, such as acq-fast, is a sibling and no part.
        is_sum = len(parts) > 1 or any("run" in keys for keys in parts.values())
        return is_sum and not selected.isdisjoint(parts)

    kept = [file for file in files if not is_summary(file)]
    if len(kept) < len(files):
        log.warning(
            "%d maps that sum up a person's runs or sessions are left out.", len(files) - len(kept)
        )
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
