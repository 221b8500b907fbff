"""One value per sample, compared between two conditions: in pairs, or between groups."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import stdtr, stdtrit

from bids_painpredict.designs.registry import design_of
from bids_painpredict.evaluation.effects import ROUNDING, Values
from bids_painpredict.evaluation.estimates import (
    Estimate,
    mean_estimate,
    pseudo_values,
)
from bids_painpredict.models.training import independent_units
from bids_painpredict.signals.scaling import centre_within
from bids_painpredict.study import Array, Study, groups_of
from bids_painpredict.targets.classes import share_above


@dataclass(frozen=True, eq=False)
class Contrast:
    text: str  # COLUMN=A,B
    first: str
    second: str
    sides: Array  # for each row: +1 in A, -1 in B, else 0
    column: str = ""
    by: "Contrast | None" = None  # the second factor of an interaction

    def lies_within_runs(self, study: Study) -> bool:
        first, second = (study.run_of_row[self.sides == side] for side in (1, -1))
        return bool(np.isin(first, second).any())


@dataclass(frozen=True, eq=False)
class Treatment:
    """A column whose effect on the ratings the brain may carry."""

    text: str  # COLUMN or COLUMN=A,B
    column: str
    values: Array  # for each row: the column's number, or 1 in A and 0 in B; else NaN
    is_numeric: bool  # False for COLUMN=A,B
    is_stimulus: bool


@dataclass(frozen=True, eq=False)
class Difference:
    """A minus B. `means` has `a` and `b` for each independent unit, and a `row` of that unit."""

    means: pd.DataFrame
    unit: str  # person, session, run or sample
    paired: bool

    @property
    def _sides(self) -> tuple[Array, Array, float]:
        """A's means, B's means, and the gap under which two means tie."""
        a, b = (self.means[side].dropna().to_numpy() for side in "ab")
        return a, b, ROUNDING * np.abs([*a, *b]).max()

    @property
    def forced_choice(self) -> float:
        a, b, tie = self._sides
        if not self.paired:
            return share_above(a, b)
        return float(np.mean((np.sign(a - b) * (np.abs(a - b) > tie) + 1) / 2))

    def t_test(self, variance_ratio: float) -> tuple[Estimate, float, float]:
        """The difference, Cohen's d and the two-sided p. Dependent folds raise the variance."""
        a, b, tie = self._sides
        value = float(a.mean() - b.mean())
        if min(len(a), len(b)) < 2:
            return Estimate(value), np.nan, np.nan
        spread, error, degrees = _paired(a, b) if self.paired else _welch(a, b)
        error *= np.sqrt(variance_ratio)
        margin = stdtrit(degrees, 0.975) * error
        estimate = Estimate(value, value - margin, value + margin)
        if not spread > tie:
            return estimate, np.nan, np.nan
        return estimate, value / spread, float(2 * stdtr(degrees, -abs(value) / error))


def _paired(a: Array, b: Array) -> tuple[float, float, float]:
    """The deviation for Cohen's d, the standard error, and its degrees of freedom."""
    spread = float(np.std(a - b, ddof=1))
    return spread, spread / np.sqrt(len(a)), len(a) - 1


def _welch(a: Array, b: Array) -> tuple[float, float, float]:
    counts, variances = np.array([len(a), len(b)]), np.array([a.var(ddof=1), b.var(ddof=1)])
    squares = variances / counts
    degrees = squares.sum() ** 2 / np.sum(squares**2 / (counts - 1)) if squares.any() else 1.0
    return np.sqrt(np.average(variances, weights=counts - 1)), np.sqrt(squares.sum()), degrees


def difference(
    study: Study, values: Array, sides: Array, within_runs: bool = False
) -> Difference | None:
    """`sides` is +1 for the rows of A and -1 for those of B. None if they cannot be compared.

    `within_runs` uses only the runs that hold both, for values that have no level between runs.
    """
    rows = np.flatnonzero((sides != 0) & np.isfinite(values))
    table = pd.DataFrame({"row": rows, "run": study.run_of_row[rows], "sample": rows})
    table["person"], table["session"] = study.person_of_row[rows], study.session_of_row[rows]
    table["a"], table["b"] = (np.where(sides[rows] == s, values[rows], np.nan) for s in (1, -1))
    if within_runs:
        table = _means(table, "run").dropna()
    if table["a"].isna().all() or table["b"].isna().all():
        return None
    for unit in _units(study, table, within_runs):
        means = _means(table, unit)
        both, counts = means.dropna(), means[["a", "b"]].count()
        paired = 2 * len(both) >= counts.min()
        found = Difference(both if paired else means.drop(both.index), unit, paired)
        if found.means[["a", "b"]].count().min() >= 2:
            break
    return found


def _units(study: Study, table: pd.DataFrame, within_runs: bool) -> list[str]:
    """What may count as independent, the safest first."""
    if table["person"].nunique() > 1:
        return ["person"]
    # Neighbouring volumes are not independent, and nor are samples that share their run's noise.
    by_sample = table["run"].nunique() == 1 and not design_of(study).samples_between_stimuli
    return ["session", "run", *(["sample"] if by_sample and not within_runs else [])]


def _means(table: pd.DataFrame, unit: str) -> pd.DataFrame:
    how = dict.fromkeys(table, "first") | {"a": "mean", "b": "mean"}
    return table.groupby(table[unit].to_numpy()).agg(how)


def held_out_slope(study: Study, sides: Array, measured: Values) -> Estimate:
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
    return mean_estimate(values[:, 0], measured.variance_ratio)
