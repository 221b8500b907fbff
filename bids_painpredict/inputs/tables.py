"""The one reader of users' TSV files."""

import csv
import io
import re
import unicodedata
from pathlib import Path

import numpy as np
import pandas as pd

from bids_painpredict.errors import DataError
from bids_painpredict.inputs.reading import listed, read_text
from bids_painpredict.study import Array

MISSING = frozenset({"", "n/a", "N/A", "N/a", "#N/A", "NaN", "nan", "NAN"})
# Among text these may be meant: NA can name the nucleus accumbens, and None a condition.
MISSING_AMONG_NUMBERS = frozenset({"NA", "na", "NULL", "null", "None", "none", "-", "."})
NUMBER = re.compile(r"[-+\N{MINUS SIGN}]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
THOUSANDS = re.compile(r"-?[1-9]\d{0,2},\d{3}")


def read_table(path: Path) -> pd.DataFrame:
    """Stripped text, with None where a value is missing, indexed by line number.

    Empty rows and unnamed columns are dropped. A column that repeats an earlier name with other
    values becomes "name (2)".
    """
    rows = _read_rows(path)
    header = rows.pop(min(rows)) if rows else []
    if len(header) == 1 and re.search(r"[,;|]|\s\s|^onset\s", header[0]):
        raise DataError(
            f'{path} has no tabs in its first line, "{header[0][:60]}". Save it as tab-separated '
            "text, with the column names in the first line."
        )
    for line, row in rows.items():
        if any(row[len(header) :]):
            raise DataError(
                f"Line {line} of {path} has {len(row)} cells, but the first line names "
                f"{len(header)} columns. Give every column a name in the first line."
            )
        row[:] = (row + [""] * len(header))[: len(header)]
    columns: dict[str, list[str | None]] = {}
    for place, name in enumerate(header):
        cells = _mark_missing([row[place] for row in rows.values()])
        while name in columns and columns[name] != cells:
            name += " (2)"
        if name:
            columns[name] = cells
    values = np.array(list(columns.values()), object).reshape(len(columns), len(rows)).T
    table = pd.DataFrame(values, index=list(rows), columns=list(columns), dtype=object)
    table.attrs["path"] = str(path)
    return table


def _read_rows(path: Path) -> dict[int, list[str]]:
    text = unicodedata.normalize("NFC", read_text(path)).replace("\N{NO-BREAK SPACE}", " ")
    reader = csv.reader(io.StringIO(text), delimiter="\t", skipinitialspace=True)
    rows = {}
    try:
        for line, cells in enumerate(reader, start=1):
            if any("\t" in cell and "\n" in cell for cell in cells):
                raise csv.Error(f"a quotation mark in line {line} is never closed")
            if any(stripped := [cell.strip() for cell in cells]):
                rows[line] = stripped
    except csv.Error as error:
        raise DataError(f"{path} is no valid TSV file: {error}. Correct it.") from error
    return rows


def _mark_missing(cells: list[str]) -> list[str | None]:
    missing = MISSING
    if not MISSING_AMONG_NUMBERS.isdisjoint(cells):
        rest = set(cells) - MISSING - MISSING_AMONG_NUMBERS
        if all(map(NUMBER.fullmatch, rest)):
            missing = MISSING | MISSING_AMONG_NUMBERS
    return [None if cell in missing else cell for cell in cells]


def path_of(table: pd.DataFrame | pd.Series) -> str:
    return str(table.attrs.get("path", "the table"))


def _spelling(name: str) -> str:
    return "_".join(name.casefold().split())


def find_column(table: pd.DataFrame, name: str) -> str | None:
    """The table's own spelling of `name`, in any letter case, or None."""
    wanted = (_spelling(name), _spelling(f"{name} (2)"))
    found = [column for column in table if _spelling(column) in wanted]
    if len(found) > 1 and not all(table[found[0]].equals(table[other]) for other in found):
        if name in found and f"{name} (2)" not in found:
            return name
        raise DataError(
            f'{path_of(table)} has more than one column "{name}", with different values. '
            "Rename or remove all but one."
        )
    return found[0] if found else None


def require_column(table: pd.DataFrame, name: str) -> str:
    if column := find_column(table, name):
        return column
    raise DataError(
        f'{path_of(table)} has no column "{name}". Its first line names: {listed(table)}. '
        "Add the column, or put the column names in the first line."
    )


def is_numeric(cells: pd.Series) -> bool:
    """Whether a column has values, and all of them are numbers."""
    present = cells.dropna()
    return len(present) > 0 and all(NUMBER.fullmatch(str(cell)) for cell in present)


def as_number(text: object) -> float:
    """The number that a cell spells, with a decimal point or comma; otherwise NaN."""
    if not NUMBER.fullmatch(str(text)):
        return np.nan
    return float(str(text).replace(",", ".").replace("\N{MINUS SIGN}", "-"))


def same_label(cell: object) -> str:
    """A label as it is meant, however it was typed: 48 is 48.0, and Heat is heat."""
    text = " ".join(unicodedata.normalize("NFKC", str(cell)).casefold().split()).rstrip(".")
    number = as_number(text)
    return text if np.isnan(number) else f"{number:.15g}"


def numbers(cells: pd.Series) -> Array:
    """A column of `read_table` as floats, NaN where missing. Any other text is a fault."""
    text = cells.to_numpy(object)
    try:
        values = text.astype(float)
    except ValueError:
        values = np.array([as_number(cell) for cell in text], float)
        _refuse_thousands(cells)
    for place in np.flatnonzero(~np.isfinite(values) & pd.notna(text)).tolist():
        if text[place] not in MISSING_AMONG_NUMBERS:
            raise _cell_fault(cells, place, "is no number. Write a number there, or n/a.")
    return values


def _refuse_thousands(cells: pd.Series) -> None:
    text = [str(cell) for cell in cells.dropna()]
    commas = [cell for cell in text if "," in cell]
    largest = max((int(cell) for cell in text if cell.isdecimal()), default=0)
    # Whole numbers that run up to 950 may well go on with 1,020.
    plausible = all(map(THOUSANDS.fullmatch, commas)) and any(
        1000 * abs(as_number(cell)) < 2 * largest for cell in commas
    )
    if (plausible and largest < 1000) or any("." in cell for cell in text):
        for place, cell in enumerate(cells):
            if THOUSANDS.fullmatch(str(cell)):
                raise _cell_fault(
                    cells, place, "may be thousands or a decimal. Write it with no comma."
                )


def _cell_fault(cells: pd.Series, place: int, fault: str) -> DataError:
    row = cells.index[place]
    where = f"the row of {row}" if isinstance(row, str) else f"line {row}"
    return DataError(
        f'In {where} of {path_of(cells)}, "{cells.iloc[place]}" in column "{cells.name}" {fault}'
    )


def read_participant_table(path: Path) -> pd.DataFrame:
    """A table with a row for each person, indexed by "sub-X"."""
    table = read_table(path)
    column = require_column(table, "participant_id")
    table = table.dropna(how="all").drop_duplicates()
    if len(unnamed := table.index[table[column].isna()]):
        raise DataError(f"Line {unnamed[0]} of {path} has no participant_id. Fill it in.")
    people = pd.Index(["sub-" + re.sub("(?i)^sub-", "", label) for label in table[column]])
    for line, name in zip(table.index, people, strict=True):
        if not re.fullmatch(r"sub-[\w+.-]+", name):
            raise DataError(f"Line {line} of {path} has {name!r} as participant_id. Correct it.")
    if people.has_duplicates:
        raise DataError(
            f"{path} has more than one row for {listed(people[people.duplicated()].unique())}. "
            "Keep one row for each participant."
        )
    return table.drop(columns=column).set_axis(people.rename("participant_id"))
