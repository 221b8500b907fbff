"""Contrasts: whether a model's predictions differ between two conditions, as the ratings do."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from bids_painpredict.designs.registry import design_of
from bids_painpredict.evaluation.differences import difference
from bids_painpredict.evaluation.estimates import (
    FOLD_DEPENDENCE,
    Estimate,
    mean_estimate,
    pseudo_values,
)
from bids_painpredict.models.anchor import shows_pain
from bids_painpredict.models.training import independent_units
from bids_painpredict.signals.scaling import centre_within
from bids_painpredict.study import Array, Study, groups_of
from bids_painpredict.targets.kind import TargetKind
from bids_painpredict.targets.numbers import Numbers

NO_LEVEL = (
    "BOLD has no zero, so activity in one continuous run cannot be compared with that in another "
    "without a pain-free stretch to anchor on. Name one with --pain-free START END, or use "
    "--features connectivity, which keeps a run's level."
)
FORMAT_1 = (
    "A model of format 1 measures each sample against its own run, so it cannot compare runs. "
    "Train it again with this release."
)
PAIN_IN_ANCHOR = (
    "These runs are rated as painful in the stretch on which predictions are anchored, and an "
    "anchored prediction cannot show pain that was already there. Name a stretch with no pain with "
    "--pain-free START END, or use --features connectivity."
)
WHOLLY_LEARNT = 1.4  # the variance that folds add, as a multiple; from simulation
PERSONAL = "Each person's own model knows their mean rating, so people cannot be compared by it."


@dataclass(frozen=True, eq=False)
class Contrast:
    text: str  # COLUMN=A,B
    first: str
    second: str
    sides: Array  # for each row: +1 in A, -1 in B, else 0

    def lies_within_runs(self, study: Study) -> bool:
        first, second = (study.run_of_row[self.sides == side] for side in (1, -1))
        return bool(np.isin(first, second).any())


@dataclass(frozen=True, eq=False)
class Values:
    """One number for each row of the study: ratings, predictions or a signature's responses."""

    features: str
    machine: str | None
    values: Array
    no_level: str | None = None  # why runs cannot be compared by them, if they cannot
    anchor: Array | None = None  # the stretches on which they are anchored
    targets: Array | None = None  # what they predict, for each row
    kind: TargetKind = field(default_factory=Numbers)
    shares_training: bool = False  # whether people's values come from models of each other
    personal: bool = False
    circular: bool = False
    note: str | None = None

    @property
    def identity(self) -> dict[str, Any]:
        return {"features": self.features, "machine": self.machine}

    def level_fault(self, study: Study, sides: Array) -> str | None:
        if self.no_level or self.anchor is None:
            return self.no_level
        painful = (shows_pain(self.anchor, study, np.flatnonzero(sides == s)) for s in (1, -1))
        return PAIN_IN_ANCHOR if any(painful) else None


@dataclass(frozen=True, eq=False)
class Compared:
    row: dict[str, Any]  # of contrasts.tsv
    means: pd.DataFrame  # its rows of conditions.tsv
    refusal: str | None = None


def compare(
    study: Study, contrast: Contrast, measured: Values, with_slope: bool = False
) -> Compared:
    head = {"contrast": contrast.text} | measured.identity
    tail = {"circular": measured.circular, "note": measured.note}
    fault = measured.level_fault(study, contrast.sides)
    found = difference(study, measured.values, contrast.sides, within_runs=bool(fault))
    if found and measured.personal and found.unit == "person" and not found.paired:
        found, fault = None, PERSONAL
    if found is None:
        note = fault or measured.note or "One of the two conditions has no value."
        return Compared(head | tail | {"note": note}, pd.DataFrame(), fault)
    found = replace(found, variance_ratio=_variance_ratio(study, contrast.sides, measured))
    slope = _held_out_slope(study, contrast.sides, measured) if with_slope else Estimate()
    row = head | found.statistics() | {"paired": found.paired, "unit": found.unit}
    runs = [study.runs[run] for run in study.run_of_row[found.means["row"]]]
    means = pd.DataFrame(head | {"participant_id": [run.participant for run in runs]})
    if found.unit != "person":
        means["unit"] = [f"{found.unit} {number + 1}" for number in found.means[found.unit]]
    means[["a", "b"]] = found.means[["a", "b"]].to_numpy()
    return Compared(row | slope.columns("slope") | tail, means)


def _variance_ratio(study: Study, sides: Array, measured: Values) -> float:
    """Folds depend on each other as far as each learnt from this very difference in the others."""
    if measured.targets is None or not measured.shares_training:
        return 1.0
    rated = np.flatnonzero(np.isfinite(measured.targets))
    y = measured.kind.encode(measured.targets[rated])
    groups = design_of(study).learning_groups(study, rated, y, measured.kind)
    y, x = centre_within(y, groups), centre_within(sides[rated].astype(float), groups)
    explained = np.square(x @ y).sum() * y.shape[1] / ((x @ x) * np.square(y).sum() or 1)
    # A difference that is a small part of the targets is mostly not learnt from at all.
    return 1 + WHOLLY_LEARNT * min(float(explained), 1) ** 2


def _held_out_slope(study: Study, sides: Array, measured: Values) -> Estimate:
    """The rise in the prediction for each point of the rating, within a person and a condition.

    So the contrast itself has no part in it, unless the ratings vary in nothing else.
    """
    if measured.targets is None or measured.kind.classifies:
        return Estimate()
    both = np.column_stack([measured.targets, measured.values])
    rows = np.flatnonzero(np.isfinite(both).all(axis=1))
    if len(rows) < 3:
        return Estimate()
    people = (study.run_of_row if measured.no_level else study.person_of_row)[rows]
    for cells in (3 * people + sides[rows], people, np.zeros(len(rows))):
        y, f = centre_within(both[rows], groups_of(cells)).T
        if y.any():
            break

    def slope(kept: Array) -> Array:
        return np.array([y[kept] @ f[kept] / (y[kept] @ y[kept] or np.nan)])

    values = pseudo_values(slope, groups_of(independent_units(study, rows)))
    return mean_estimate(values[:, 0], FOLD_DEPENDENCE if measured.shares_training else 1)


COLUMNS = (
    *("contrast", "features", "machine", "n", "difference", "ci_low", "ci_high", "effect_size"),
    *("p_value", "forced_choice", "paired", "unit", "slope", "slope_ci_low", "slope_ci_high"),
    *("circular", "note"),
)


def contrasts_table(compared: Sequence[Compared]) -> pd.DataFrame:
    table = pd.DataFrame([each.row for each in compared], columns=COLUMNS)
    return table.astype({"n": "Int64", "paired": "boolean"})
