"""One value per sample, compared between two conditions: in pairs, or between groups."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import stdtr, stdtrit

from bids_painpredict.designs.registry import design_of
from bids_painpredict.evaluation.estimates import Estimate
from bids_painpredict.study import Array, Study
from bids_painpredict.targets.classes import share_above

ROUNDING = 1e-9


@dataclass(frozen=True, eq=False)
class Difference:
    """A minus B. `means` has `a` and `b` for each independent unit, and a `row` of that unit."""

    means: pd.DataFrame
    unit: str  # person, session, run or sample
    paired: bool
    variance_ratio: float = 1.0  # for dependent folds

    @property
    def _sides(self) -> tuple[Array, Array]:
        return self.means["a"].dropna().to_numpy(), self.means["b"].dropna().to_numpy()

    def statistics(self) -> dict[str, float]:
        a, b = self._sides
        value = float(a.mean() - b.mean())
        tie = ROUNDING * np.abs([*a, *b]).max()
        if self.paired:
            choice = float(np.mean((np.sign(a - b) * (np.abs(a - b) > tie) + 1) / 2))
        else:
            choice = share_above(a, b)
        found = {"n": len(self.means), "difference": value, "forced_choice": choice}
        if min(len(a), len(b)) < 2:
            return found
        spread, error, degrees = _paired(a, b) if self.paired else _welch(a, b)
        error *= np.sqrt(self.variance_ratio)
        margin = stdtrit(degrees, 0.975) * error
        found |= {"ci_low": value - margin, "ci_high": value + margin}
        if spread > tie:
            found["effect_size"] = value / spread
            found["p_value"] = float(2 * stdtr(degrees, -abs(value) / error))
        return found

    @property
    def estimate(self) -> Estimate:
        found = self.statistics()
        return Estimate(*(found.get(key, np.nan) for key in ("difference", "ci_low", "ci_high")))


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
