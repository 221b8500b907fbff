"""Which column holds the ratings, and the scale that its sidecar declares."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bids_painpredict.errors import DataError
from bids_painpredict.inputs.reading import listed, read_json
from bids_painpredict.inputs.tables import as_number, path_of
from bids_painpredict.notes import note
from bids_painpredict.study import Array

# Compared in lower case, with no spaces or punctuation.
USUAL_NAME = re.compile(
    "(pain)?(vas|nrs|covas|(vas|nrs|intensity)?ratings?)|(vas|nrs|rating)pain|pain(intensity|score)?"
)
UNANSWERED = re.compile(
    "miss|no ?(response|answer|rating)|not (rated|available)|unanswered|time ?out|skip|invalid|n/a",
    re.I,
)
CODE = re.compile(r"-(9|77|88|9[789])|99|-?(7{3,}|8{3,}|9{2,}[789])|-32768|32767|65535")
WIDEST_SCALE = 200  # the usual ones end at 1, 10, 100, 180 or 200
FAR = 5  # times the largest other value
ABSURD = 10_000


def rating_column(
    columns: Iterable[str],
    wanted: str | None,
    owner: object,
    is_text: Callable[[str], bool] = lambda name: False,
) -> str | None:
    """The wanted column, or else the one with a usual name."""
    if wanted:
        return next((name for name in columns if name.casefold() == wanted.casefold()), None)
    usual = [name for name in columns if USUAL_NAME.fullmatch(re.sub(r"[\W_]", "", name.lower()))]
    usual = [name for name in usual if not is_text(name)]
    if len({name.casefold() for name in usual}) > 1:
        raise DataError(
            f"{owner} has several columns that may hold the ratings: {listed(usual)}. "
            "Choose one with --rating-column."
        )
    return usual[0] if usual else None


def describe_column(sidecar: Mapping[str, Any], column: str) -> Mapping[str, Any]:
    matches = (value for key, value in sidecar.items() if key.strip().lower() == column.lower())
    return next((value for value in matches if isinstance(value, Mapping)), {})


@dataclass(frozen=True)
class DeclaredScale:
    low: float = -np.inf
    high: float = np.inf
    unanswered: tuple[float, ...] = ()  # codes that Levels describes as no answer

    @classmethod
    def declared(cls, sidecar: Mapping[str, Any], column: str) -> "DeclaredScale":
        """From Minimum and Maximum, or else from the span of two or more numeric Levels."""
        description = describe_column(sidecar, column)
        levels = description.get("Levels")
        texts = levels.items() if isinstance(levels, Mapping) else []
        codes = {as_number(key): str(text) for key, text in texts if np.isfinite(as_number(key))}
        unanswered = tuple(code for code, text in codes.items() if UNANSWERED.search(text))
        anchors = [code for code in codes if code not in unanswered]
        low, high = (
            as_number(description.get(key, description.get(other)))
            for key, other in (("Minimum", "MinValue"), ("Maximum", "MaxValue"))
        )
        if np.isnan([low, high]).all() and len(anchors) > 1:
            low, high = min(anchors), max(anchors)
        return cls(float(np.fmax(low, -np.inf)), float(np.fmin(high, np.inf)), unanswered)

    @property
    def ends(self) -> tuple[float, float]:
        return self.low, self.high

    def count_faults(self, values: Array, screened: Array) -> int:
        """How many values `screen` has set aside, apart from the declared codes for no answer."""
        return int(
            np.sum(np.isnan(screened) & ~np.isnan(values) & ~np.isin(values, self.unanswered))
        )

    def screen(
        self, values: Array, owner: object, study_ratings: Callable[[], Array] = lambda: np.zeros(0)
    ) -> Array:
        """`values` with NaN for each that is no rating on this scale.

        `study_ratings` reads the other runs' ratings, and is called only to judge a lone -1.
        """
        values = np.where(np.isin(values, self.unanswered), np.nan, values)
        outside = (values < self.low) | (values > self.high)
        # An end of the scale that is declared vouches for all the values on its side.
        open_ended = np.isinf(np.where(values < 0, self.low, self.high))
        outliers = outlying_values(np.where(outside, np.nan, values)) & open_ended
        if outside.any():
            shown = (f"{value:g}" for value in np.unique(values[outside]))
            fault = (
                f"{owner} has {outside.sum()} rating(s) outside its sidecar's scale of "
                f"{self.low:g} to {self.high:g}: {listed(shown)}."
            )
            if outside.sum() == np.isfinite(values).sum():
                raise DataError(f"{fault} None is left. Correct the ratings or the sidecar.")
            note(f"{fault} They are left out.")
        advice = "declare Minimum and Maximum in the sidecar."
        if outliers.any():
            shown = (f"{value:g}" for value in np.unique(values[outliers]))
            note(
                f"{owner} has {outliers.sum()} value(s) far from any rating: {listed(shown)}. They "
                f"are left out as missing. If they are true, {advice}"
            )
        values = np.where(outside | outliers, np.nan, values)
        negatives = np.unique(values[values < 0]).tolist()
        if np.isfinite(self.low) or negatives not in ([-1], [-9]):
            return values
        lone = f"{owner} has no negative value but {negatives[0]:g}"
        if negatives == [-9] or _is_bipolar(np.append(values, study_ratings())):
            note(f"{lone}, which is kept. If it means no answer, {advice}")
            return values
        count = np.sum(values == -1)
        note(
            f"{lone}, so these {count} value(s) are left out as missing. If they are true, {advice}"
        )
        return np.where(values == -1, np.nan, values)


def _is_bipolar(values: Array) -> bool:
    """Whether -1 lies on the scale: other values are negative too, or all are -1, 0 and 1."""
    distinct = set(values[np.isfinite(values) & ~outlying_values(values)].tolist()) - {-1}
    return min(distinct, default=0) < 0 or distinct in ({1}, {0, 1})


def screen_scores(cells: pd.Series, bids_dir: Path) -> pd.Series:
    """A column of participants.tsv, with None for each number that is no score."""
    path = bids_dir / "participants.json"
    scale = DeclaredScale.declared(read_json(path) if path.is_file() else {}, str(cells.name))
    values = np.array([as_number(cell) for cell in cells], float)
    screened = scale.screen(values, f'{path_of(cells)}, in column "{cells.name}",')
    return cells.mask(np.isfinite(values) & np.isnan(screened), None)


def outlying_values(values: Array) -> Array:
    """Which values are missing codes, or slips such as 5500 among ratings from 0 to 100."""
    slips = np.abs(values) >= _smallest_slip(values[_ordinary(values)])
    return slips | missing_codes(np.where(slips, np.nan, values))


def missing_codes(values: Array) -> Array:
    """Which values are codes for "missing" that the others come nowhere near."""
    ordinary, found = _ordinary(values), np.zeros(len(values), bool)
    for code in sorted(_codes_in(values), key=abs, reverse=True):
        if _stands_apart(code, values[ordinary & ~found & (values != code)]):
            found |= values == code
    return found


def _codes_in(values: Array) -> list[float]:
    whole = np.unique(values[values == values.round()])
    return [value for value in whole.tolist() if CODE.fullmatch(f"{value:.0f}")]


def _ordinary(values: Array) -> Array:
    """All but the large codes, which must not hide each other. A 99 may well be a rating."""
    large = [code for code in _codes_in(values) if abs(code) > WIDEST_SCALE]
    return np.asarray(np.isfinite(values) & ~np.isin(values, large))


def _stands_apart(code: float, others: Array) -> bool:
    if not len(others):
        return code < 0 or code > WIDEST_SCALE
    largest = np.abs(others).max()
    if code == 99:
        return bool(largest <= 10 and _show_their_scale(others))
    if code == -9:
        return bool(others.min() >= 0 and others.min() - code > np.ptp(others) / 2)
    if code < 0 and others.min() >= -0.1 * largest:  # a slider may overshoot its zero a little
        return True
    return bool(abs(code) > 2 * largest and (abs(code) > WIDEST_SCALE or _show_their_scale(others)))


def _show_their_scale(values: Array) -> bool:
    """Whether values spread over their range, and do not just rest at its floor."""
    sizes = np.abs(values)
    return bool(len(np.unique(values)) >= 3 and np.median(sizes) >= 0.3 * sizes.max())


def _smallest_slip(values: Array) -> float:
    sizes = np.unique(np.abs(values))
    for size in sizes[1:][(sizes[1:] > FAR * sizes[:-1]) & (sizes[1:] > WIDEST_SCALE)]:
        inner, outer = values[np.abs(values) < size], values[np.abs(values) >= size]
        rare = len(outer) <= max(1, 0.1 * len(values)) and _show_their_scale(inner)
        wrong_side = outer.max() < 0 <= inner.min()
        absurd = size >= max(ABSURD, 100 * np.abs(inner).max())
        if len(outer) < len(inner) and (rare or wrong_side or absurd):
            return float(size)
    return np.inf
