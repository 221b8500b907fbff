"""An analysis's contrasts, read back, with the names of their conditions."""

from dataclasses import dataclass
from typing import Any

import msgspec
import pandas as pd

from bids_painpredict.evaluation.estimates import Estimate
from bids_painpredict.report.names import label_name
from bids_painpredict.report.saved_analysis import SavedAnalysis
from bids_painpredict.report.words import LEVEL
from bids_painpredict.settings import split_contrast

RATING, SIGNATURE = "rating", "signature"  # as `features`
NAN = float("nan")


class Compared(msgspec.Struct, frozen=True):
    """A row of contrasts.tsv or discrimination.tsv. One that was refused has a note, and no `n`."""

    contrast: str
    features: str
    machine: str = ""
    n: int = 0
    difference: float = NAN
    ci_low: float = NAN
    ci_high: float = NAN
    effect_size: float = NAN
    p_value: float = NAN
    forced_choice: float = NAN
    paired: bool = False
    unit: str = "person"
    slope: float = NAN
    slope_ci_low: float = NAN
    slope_ci_high: float = NAN
    circular: bool = False
    note: str = ""

    @property
    def estimate(self) -> Estimate:
        return Estimate(self.difference, self.ci_low, self.ci_high)

    @property
    def held_out_slope(self) -> Estimate:
        return Estimate(self.slope, self.slope_ci_low, self.slope_ci_high)

    @property
    def is_rating(self) -> bool:
        return self.features == RATING

    @property
    def differs(self) -> bool:
        return self.p_value <= LEVEL

    @property
    def name(self) -> str:
        if self.is_rating:
            return "Ratings"
        return label_name(self.features, self.machine) + (" (circular)" if self.circular else "")


@dataclass(frozen=True)
class SavedContrast:
    text: str  # COLUMN=A,B
    rows: list[Compared]

    @property
    def names(self) -> tuple[str, str]:
        """A and B. A bare number or letter needs its column's name to be understood."""
        column, first, second = split_contrast(self.text)
        if all(sum(map(str.isalpha, value)) > 2 for value in (first, second)):
            return first, second
        column = "session" if column == "ses" else column
        return f"{column} {first}", f"{column} {second}"

    @property
    def of_ratings(self) -> Compared | None:
        return next((row for row in self.rows if row.is_rating and row.n), None)

    @property
    def of_brain(self) -> list[Compared]:
        return [row for row in self.rows if not row.is_rating]

    @property
    def main(self) -> Compared | None:
        """The first sound row. The best of several would flatter the result."""
        return next((row for row in self.of_brain if row.n and not row.circular), None)


def read_compared(table: pd.DataFrame) -> list[Compared]:
    cells = (row.dropna().to_dict() for _, row in table.iterrows())
    return [msgspec.convert(each, Compared, strict=False) for each in cells]


def asked_contrasts(saved: SavedAnalysis) -> list[SavedContrast]:
    rows, asked = (
        read_compared(saved.table("contrasts")),
        dict.fromkeys(saved.record.analysis.contrast),
    )
    return [SavedContrast(text, [row for row in rows if row.contrast == text]) for text in asked]


def rows_of(table: pd.DataFrame, **wanted: Any) -> pd.DataFrame:
    """The ratings have no machine, which reads as an empty name."""
    for column, value in wanted.items() if len(table) else ():
        table = table[table[column].fillna("") == value]
    return table


def quantity_of(saved: SavedAnalysis, features: str, machine: str) -> str:
    """What the values that are compared are called."""
    if features == RATING:
        return "the rating"
    if features == SIGNATURE:
        return f"the response of {machine}"
    if saved.kind.classifies:
        return "the classifier's decision value"
    return (
        "predicted pain"
        if saved.record.target.predicts_ratings
        else f"predicted {saved.target_name}"
    )
