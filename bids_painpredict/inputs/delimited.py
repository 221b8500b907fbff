"""From a table's file to its cells, however a spreadsheet saved it."""

import csv
import re
import unicodedata
from pathlib import Path

from bids_painpredict.errors import DataError
from bids_painpredict.inputs.reading import read_text

DELIMITERS = "\t;,"  # where a header has several, the earlier one separates its cells
# Every table that people make has one of these columns, which tells its header from a title.
KEY_COLUMN = re.compile(
    r'(^|[\t;,])[ "]*(participant[_ ]id|session[_ ]id|onset|index)[ "]*([\t;,]|$)', re.I
)
MOST_TITLE_LINES = 30


def read_cells(path: Path) -> tuple[list[str], dict[int, list[str]]]:
    """The header, and the rows below it that are not empty, by line number. Cells are stripped."""
    text = unicodedata.normalize("NFC", read_text(path)).replace("\N{NO-BREAK SPACE}", " ")
    lines = re.split(r"\r\n?|\n", text)
    filled = [number for number, line in enumerate(lines) if line.strip(DELIMITERS + ' "')]
    if not filled:
        return [], {}
    start = next((n for n in filled[:MOST_TITLE_LINES] if KEY_COLUMN.search(lines[n])), filled[0])
    try:
        rows = _split(lines[start:], _delimiter(lines[start]), start + 1)
    except csv.Error as error:
        raise DataError(f"{path} is no valid table: {error}. Correct it.") from error
    header = rows.pop(start + 1, [])
    if len(header) == 1 and re.search(r"\||\s\s|^(onset|participant_id|index)\s", header[0]):
        raise DataError(
            f'{path} has no tabs, commas or semicolons in its first line, "{header[0][:60]}". '
            "Save it as tab-separated text, with the column names first and no title above them."
        )
    return header, rows


def _delimiter(header: str) -> str:
    unquoted = re.sub('"[^"]*"|[\'"]', "_", header)
    if set(DELIMITERS).isdisjoint(unquoted):
        return "\t"
    sniffer = csv.Sniffer()
    sniffer.preferred = list(DELIMITERS)
    return sniffer.sniff(unquoted, DELIMITERS).delimiter


def _split(lines: list[str], delimiter: str, first_number: int) -> dict[int, list[str]]:
    gaps = lines[0].count(delimiter)
    quoted = any('"' in line for line in lines)
    if quoted and all(line.count(delimiter) >= gaps for line in lines if line.strip()):
        # Each line is a whole row, so a quotation mark that it never closes is a slip of the hand.
        unclosed = re.compile(f'(^|{delimiter}) *"(?=[^"]*$)')
        lines = [unclosed.sub(r"\1", line) if line.count('"') % 2 else line for line in lines]
    reader = csv.reader((f"{line}\n" for line in lines), delimiter=delimiter, skipinitialspace=True)
    rows = {}
    for number, cells in enumerate(reader, start=first_number):
        broken = [cell for cell in cells if "\n" in cell] if quoted else []
        if any("\t" in cell or cell.count(delimiter) >= gaps for cell in broken):
            raise csv.Error(f"a quotation mark in line {number} is never closed")
        if any(stripped := [cell.strip() for cell in cells]):
            rows[number] = stripped
    return rows
