"""The table of --images: a row for each 3D image, or for each volume of one 4D image."""

import re
from pathlib import Path

import pandas as pd

from bids_painpredict.errors import DataError, UsageError
from bids_painpredict.inputs.images.listing import Listing, Location
from bids_painpredict.inputs.reading import listed, read_json
from bids_painpredict.inputs.scans.images import open_image
from bids_painpredict.inputs.tables import entity_labels, find_column, read_table, same_label

DEFAULT_TASK = "images"
ENTITY_COLUMNS = {"ses": ("ses", "session_id", "session"), "run": ("run", "run_id")}
IMAGE_NAME = re.compile(r".*\.(nii|img|hdr)(\.gz)?")


def read_image_table(paths: tuple[Path, ...], task: str | None) -> Listing:
    """`paths` are those of --images. `task` names the outputs, and filters a column task."""
    path, *stack = paths
    if len(stack) > 1 or IMAGE_NAME.fullmatch(path.name):
        raise UsageError(
            "--images takes a table with a row for each image, and after it at most one 4D image."
        )
    cells = read_table(path).dropna(how="all")
    if cells.empty:
        raise DataError(f"{path} lists no image. Give it a row for each.")
    labels = {"sub": entity_labels(cells, "participant_id").str.removeprefix("sub-")}
    labels["sub"] = _as_labels(labels["sub"], "sub", path, numbered=False)
    labels["task"] = pd.Series(task or DEFAULT_TASK, cells.index)
    if task and (column := find_column(cells, "task")):
        labels["task"] = _as_labels(cells[column].fillna(DEFAULT_TASK), "task", path)
    for key, names in ENTITY_COLUMNS.items():
        if column := next(filter(None, (find_column(cells, name) for name in names)), None):
            labels[key] = _as_labels(cells[column], key, path)
    rows = pd.DataFrame(labels).to_dict("records")
    entities = [{str(k): label for k, label in row.items() if pd.notna(label)} for row in rows]
    locations = _volumes(stack[0], cells, path) if stack else _files(cells, path)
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
        # SPM names one volume of a file as beta.nii,3, and Windows has backslashes.
        name, number = re.findall(r"^(.*?)(?:,(\d+))?$", cell.replace("\\", "/"), re.S)[0]
        path = table.parent / name
        locations.append(Location(path, int(number) - 1 if number else None))
    return locations
