"""A measure of each sample, and the uncertainty of any effect that is worked out from it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import stdtr, stdtrit

from bids_painpredict.evaluation.estimates import Estimate
from bids_painpredict.models.anchor import shows_pain
from bids_painpredict.study import Array, Study
from bids_painpredict.targets.kind import TargetKind
from bids_painpredict.targets.numbers import Numbers

PAIN_IN_ANCHOR = (
    "These runs are rated as painful in the stretch on which predictions are anchored, and an "
    "anchored prediction cannot show pain that was already there. Name a stretch with no pain with "
    "--pain-free START END, or use --features connectivity."
)
ROUNDING = 1e-9


@dataclass(frozen=True, eq=False)
class Values:
    """One number for each row of the study: ratings, predictions or a signature's responses."""

    features: str
    machine: str  # empty for the ratings
    values: Array
    no_level: str | None = None  # why runs cannot be compared by them, if they cannot
    anchor: Array | None = None  # the stretches on which they are anchored
    targets: Array | None = None  # what they predict, for each row
    kind: TargetKind = field(default_factory=Numbers)
    # Nadeau and Bengio's, which is above one where people's values come from models of each other.
    variance_ratio: float = 1.0
    personal: bool = False
    circular: bool = False
    note: str | None = None
    pattern: Array | None = None  # each row's response along the training people's pain pattern
    # For each fold, the other rows' responses along its pattern. Its own rows are NaN.
    fold_patterns: Sequence[Array] = ()
    is_blind: bool = True  # False if their model may have learnt the compared conditions
    fold_of_row: Array | None = None  # where whole sites or studies are held out
    # The same with each unit deleted in turn, and every model refitted. Its rows are NaN.
    replicates: Sequence["Values"] = ()

    def level_fault(self, study: Study, sides: Array) -> str | None:
        if self.no_level or self.anchor is None:
            return self.no_level
        painful = (shows_pain(self.anchor, study, np.flatnonzero(sides == s)) for s in (1, -1))
        return PAIN_IN_ANCHOR if any(painful) else None


@dataclass(frozen=True, eq=False)
class Effect:
    """Several estimates, their covariance matrix, and the degrees of freedom of their t tests."""

    values: Array
    covariance: Array
    dof: float
    # How many times larger the first one's variance is for the drift of one person's sessions.
    serial_ratio: float = 1.0
    is_refitted: bool = False  # whether the covariance is the refitted jackknife's

    def error(self, index: int = 0) -> float:
        return float(np.sqrt(self.covariance[index, index]))

    def estimate(self, index: int = 0) -> Estimate:
        """With its 95% interval."""
        value, margin = float(self.values[index]), stdtrit(self.dof, 0.975) * self.error(index)
        return Estimate(value, value - margin, value + margin)

    def p_value(self, index: int = 0) -> float:
        """Two-sided, and NaN where the units do not vary."""
        size, error = abs(self.values[index]), self.error(index)
        return float(2 * stdtr(self.dof, -size / error)) if error > ROUNDING * size else np.nan

    def ratio(self, numerator: int, denominator: int) -> Estimate:
        """With Fieller's (1954) 95% interval. All NaN where that is unbounded."""
        pair = [numerator, denominator]
        values = self.values[pair]
        terms = np.outer(values, values)
        terms -= stdtrit(self.dof, 0.975) ** 2 * self.covariance[np.ix_(pair, pair)]
        (top, both), (_, bottom) = terms
        if not bottom > 0:
            return Estimate()
        reach = np.sqrt(max(both**2 - top * bottom, 0))
        return Estimate(values[0] / values[1], (both - reach) / bottom, (both + reach) / bottom)


def mean_effect(table: Array) -> Effect:
    """One-sample t tests of (units, estimates). A unit with a gap is left out."""
    table = table[np.isfinite(table).all(axis=1)]
    count, width = table.shape
    if count < 2:
        means = table[0] if count else np.full(width, np.nan)
        return Effect(means, np.full((width, width), np.nan), np.nan)
    return Effect(table.mean(axis=0), np.atleast_2d(np.cov(table.T)) / count, count - 1)


def effect_of(measured: Values, statistic: Callable[[Values], Effect]) -> Effect:
    """A statistic, with a variance that allows for the data that the folds' models share.

    `statistic` gives the plain test over independent units, and skips rows whose value is NaN.
    Where there are replicates, the variance is the jackknife's (Efron and Stein, 1981). Otherwise
    it is the plain one times Nadeau and Bengio's (2003) ratio, which is 1 if nothing was trained.
    """
    plain = statistic(measured)
    if measured.replicates and np.isfinite(plain.dof):
        without = np.array([statistic(replicate).values for replicate in measured.replicates])
        deviations, count = without - without.mean(axis=0), len(without)
        deviations[:, 0] *= np.sqrt(plain.serial_ratio)
        covariance = deviations.T @ deviations * (count - 1) / count
        # A deletion can leave too few units for an estimate.
        if np.isfinite(covariance[np.isfinite(plain.covariance)]).all():
            return replace(plain, covariance=covariance, is_refitted=True)
    return replace(plain, covariance=plain.covariance * measured.variance_ratio)


def units_of(study: Study) -> tuple[str, Array]:
    """What counts as independent, and its number for each row."""
    if study.family_of_row.any():
        return "family" if study.has_families else "person", study.family_of_row
    if study.person_of_row.any():
        return "person", study.person_of_row
    return (
        ("session", study.session_of_row)
        if study.session_of_row.any()
        else ("run", study.run_of_row)
    )
