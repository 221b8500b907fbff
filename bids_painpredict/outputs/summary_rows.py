"""The rows of an analysis's summary.tsv: their type, their writer and their reader."""

from collections.abc import Sequence
from typing import Any

import msgspec
import pandas as pd

from bids_painpredict.errors import DataError
from bids_painpredict.evaluation.estimates import Estimate
from bids_painpredict.models.learner import Role
from bids_painpredict.outputs.results import Results

# The nulls whose own p-values have columns. Format 1 may name the last.
NULLS = ("circular-shift", "curve-swap", "person-exchange", "within-run-exchange")
FIRST = ("features", "machine", "kind", "circular", "n_participants")
LAST = ("p_value", "refitted", "p_method", "approximations", "note")


class SummaryRow(msgspec.Struct, frozen=True, kw_only=True):
    features: str
    machine: str
    kind: Role
    circular: bool
    n_participants: int | None = None  # None if the row could not be scored; see `note`
    scores: dict[str, Estimate] = {}  # every other number, by its column
    baseline: str | None = None  # what the gains are over: clock or stimulus
    null_p_values: dict[str, float] = {}
    p_value: float | None = None
    refitted: bool | None = None
    p_method: str | None = None
    approximations: str | None = None
    note: str | None = None

    @property
    def label(self) -> tuple[str, str]:
        return self.features, self.machine

    def score(self, name: str) -> Estimate:
        """All NaN if the row has none."""
        return self.scores.get(name, Estimate())

    def cells(self) -> dict[str, Any]:
        cells = {name: getattr(self, name) for name in FIRST + LAST}
        for name, estimate in self.scores.items():
            cells |= estimate.columns(name)
        cells |= {"baseline": self.baseline} if self.baseline else {}
        return cells | {_null_column(null): p for null, p in self.null_p_values.items()}


def _null_column(null: str) -> str:
    return f"p_{null.replace('-', '_')}"


def summary_table(rows: Sequence[SummaryRow], with_intervals: Sequence[str]) -> pd.DataFrame:
    """The ends of an interval get columns if any row has them, or `with_intervals` names it."""
    table = pd.DataFrame([row.cells() for row in rows])
    ends = table.filter(regex="_ci_(low|high)$")
    unused = [c for c in ends if ends[c].isna().all() and not c.startswith(tuple(with_intervals))]
    table = table[[*table.columns.drop([*unused, *LAST]), *LAST]]
    return table.astype({"n_participants": "Int64", "refitted": "boolean"})


def read_summary(results: Results) -> list[SummaryRow]:
    try:
        table = results.read_table("summary")
        return [_row(cells.dropna().to_dict()) for _, cells in table.iterrows()]
    except (msgspec.ValidationError, ValueError) as error:
        raise DataError(
            f"{results.path('summary.tsv')} is damaged ({error}). Run the group level again."
        ) from error


def _row(cells: dict[str, Any]) -> SummaryRow:
    fields = {name: cells.pop(name) for name in (*FIRST, *LAST, "baseline") if name in cells}
    if "p_method" in fields and "refitted" not in fields:
        # Format 1 says it only in words.
        fields["refitted"] = "refitted" in fields["p_method"]
    columns = {null: _null_column(null) for null in NULLS}
    fields["null_p_values"] = {null: cells.pop(c) for null, c in columns.items() if c in cells}
    nan = float("nan")
    fields["scores"] = {
        name: [value, cells.get(f"{name}_ci_low", nan), cells.get(f"{name}_ci_high", nan)]
        for name, value in cells.items()
        if not name.endswith(("_ci_low", "_ci_high"))
    }
    return msgspec.convert(fields, SummaryRow, strict=False)
