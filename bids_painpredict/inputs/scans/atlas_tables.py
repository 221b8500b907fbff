"""The table that names an atlas's labels."""

import logging
import re
from collections.abc import Collection
from pathlib import Path

from bids_painpredict.errors import DataError, MissingInputError
from bids_painpredict.inputs.layout import applies_to, parse_name
from bids_painpredict.inputs.tables import find_column, numbers, read_table, require_column

log = logging.getLogger(__name__)

BACKGROUND = re.compile(
    r"back.?ground|unknown|un(labell?|defin|assign|classifi)ed|outside|non.?brain|medial.?wall"
    r"|clear.?label|no.?label|^(air|bg|empty|none|null|other|zero|[\W0]*)$",
    re.I,
)


def find_table(image: Path) -> Path:
    """The table of the same name, or else the most specific one that the image inherits."""
    beside = image.with_name(image.name.removesuffix(".gz")).with_suffix(".tsv")
    if beside.exists() or beside.is_symlink():
        return beside
    entities = parse_name(image).entities
    for folder in image.absolute().parents:
        tables = map(parse_name, sorted(folder.glob("*dseg.tsv")))
        fitting = [
            table
            for table in tables
            if applies_to(table.entities, entities)
            and (table.entities or table.path.name == "dseg.tsv")
        ]
        if fitting:
            return max(fitting, key=lambda table: len(table.entities)).path
        if not folder.name.startswith(("sub-", "ses-", "anat", "func")):
            break
    raise MissingInputError(
        f"{beside} does not exist. Write it, with the columns index and name for each region."
    )


def region_names(path: Path, labels: Collection[int]) -> dict[int, str]:
    """The name of each of an image's labels, in the table's order. Label 0 is no region."""
    names = _rows(path)
    if 0 not in names:
        return names
    last = max(names)
    if max(labels, default=0) == last + 1:
        # So it is with TemplateFlow's HOCPAL, where each region would get its twin's name.
        log.warning("%s counts from 0 and its image from 1, so 1 is added to each index.", path)
        return {index + 1: name for index, name in names.items()}
    if set(labels) != set(names) - {0}:
        raise DataError(
            f'{path} gives index 0 to "{names[0]}", but 0 is an image\'s background. If the table '
            "counts from 0, add 1 to each index. Otherwise remove that row."
        )
    return {index: name for index, name in names.items() if index}


def _rows(path: Path) -> dict[int, str]:
    table = read_table(path).dropna(how="all")
    indices = numbers(table[require_column(table, "index")])
    column = find_column(table, "name") or find_column(table, "label")
    regions: dict[int, str] = {}
    names = table[column or require_column(table, "name")]
    for line, index, name in zip(table.index, indices, names, strict=True):
        if (index == 0 and BACKGROUND.search(name or "")) or (name and regions.get(index) == name):
            continue
        if not (index.is_integer() and name) or index in regions or name in regions.values():
            raise DataError(
                f'Line {line} of {path} has index {index:g} and name "{name or "n/a"}". Give '
                "each region a whole number and a name, and repeat neither."
            )
        regions[int(index)] = name
    return regions
