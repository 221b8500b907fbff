"""Numbers and lists as a reader wants them."""

from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

LEVEL = 0.05
HEADINGS = {
    "pearson_r": "r",
    "mse": "MSE",
    "auc": "AUC",
    "ppv": "PPV",
    "npv": "NPV",
    "rho2": "rho2",
    "n_iter": "iterations",
    "between_person_r": "r between people",
    "interval_coverage": "in 90% interval",
}


def heading(column: str) -> str:
    return HEADINGS.get(column, column.replace("_", " "))


def number(value: Any, form: str = ".2f") -> str:
    if pd.isna(value):
        return "n/a"
    text = format(abs(value), form)
    return "\N{MINUS SIGN}" + text if value < 0 and text.strip("0.%") else text


def _interval_end(value: Any) -> str:
    """Which side of zero an end lies on decides the verdict, so rounding must not hide it."""
    return number(value, ".4f" if 0.00005 <= abs(value) < 0.005 else ".2f")


def amount(value: Any) -> str:
    """A value on any scale, to three digits or to the unit."""
    return number(value, ",.0f" if pd.notna(value) and abs(value) >= 100 else ".3g")


def p_value(value: Any) -> str:
    # Rounding must not carry a value across the level.
    return number(value, ".4g" if pd.notna(value) and abs(value - LEVEL) < 0.001 else ".2g")


def estimate(row: Mapping[Any, Any], column: str, ends: str | None = None) -> str:
    """A value and its interval, whose columns start with `ends`."""
    ends = f"{column}_" if ends is None else ends
    squared = "mse" in (row.get("metric"), column.removeprefix("gain_"))
    show, end = (amount, amount) if squared else (number, _interval_end)
    low, high = row.get(f"{ends}ci_low"), row.get(f"{ends}ci_high")
    return show(row.get(column)) + ("" if pd.isna(low) else f" [{end(low)}, {end(high)}]")


def joined(items: Iterable[Any], last: str = "and") -> str:
    *others, final = [str(item) for item in items] or [""]
    return f"{', '.join(others)} {last} {final}" if others else final


def named(items: Iterable[Any], most: int = 20) -> str:
    names = list(items)
    return joined(names if len(names) <= most else [*names[:most], f"{len(names) - most:,} more"])


def counted(count: int, one: str, many: str = "") -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"


def span(values: Iterable[float], form: str = "g") -> str:
    """One number, or the range of several."""
    ordered = sorted(values)
    return " to ".join(dict.fromkeys(number(ordered[end], form) for end in (0, -1)))


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:]
