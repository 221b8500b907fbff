"""Keeping users' text from being run as a formula when a table is opened in a spreadsheet."""

import re
from collections.abc import Callable

import pandas as pd

# Text that starts with the apostrophe already gets one more, so that reading it back is exact.
FORMULA = re.compile(r"['\s]*[=+\-@].", re.DOTALL)
NUMBER = re.compile(r"\s*[+-](\d+\.?\d*|\.\d+)(e[+-]?\d+)?\s*", re.IGNORECASE)


def protected(table: pd.DataFrame) -> pd.DataFrame:
    """An apostrophe goes before each cell or column name that would be run. Numbers stay."""
    return _map_text(table, lambda text: f"'{text}" if _would_run(text) else text)


def unprotected(table: pd.DataFrame) -> pd.DataFrame:
    """The inverse, for our own readers."""
    return _map_text(table, lambda text: text[1:] if _is_protected(text) else text)


def _would_run(text: str) -> bool:
    return bool(FORMULA.match(text)) and not NUMBER.fullmatch(text)


def _is_protected(text: str) -> bool:
    return text.startswith("'") and _would_run(text[1:])


def _map_text(table: pd.DataFrame, change: Callable[[str], str]) -> pd.DataFrame:
    def cell(value: object) -> object:
        return change(value) if isinstance(value, str) else value

    table = table.set_axis([cell(name) for name in table], axis="columns")
    for place, dtype in enumerate(table.dtypes):
        if dtype.kind == "O":
            column = table.iloc[:, place]
            texts = (value for value in set(column.unique()) if isinstance(value, str))
            if changed := {text: new for text in texts if (new := change(text)) != text}:
                table.isetitem(place, column.astype(object).replace(changed).to_numpy())
    return table
