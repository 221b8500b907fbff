"""The tested statistic, and the units that it is taken over.

It is the mean over people of r, or of balanced accuracy. Where the target varies between people
alone, it is taken across them, as one group with a row for each person.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from bids_painpredict.evaluation.estimates import ROUNDING
from bids_painpredict.evaluation.folds import Fold
from bids_painpredict.signals.scaling import centre_within
from bids_painpredict.study import Array, Study, groups_of
from bids_painpredict.target_kinds import Numbers, TargetKind

MIN_SHARE_WHO_VARY = 0.25
MIN_SESSIONS_TO_PREWHITEN = 5
MAX_AUTOCORRELATION = 0.95  # the series must stay stationary


def split_rows(rows: Array, label_of_row: Array) -> list[Array]:
    """These rows of the study, split by a label such as their run."""
    return [rows[places] for places in groups_of(label_of_row[rows])]


def rated_rows(groups: Array, targets: Array) -> list[Array]:
    """The rows with a target, for each run or person that has any."""
    return split_rows(np.flatnonzero(np.isfinite(targets)), groups)


def first_rows(groups: Sequence[Array]) -> Array:
    return np.array([rows[0] for rows in groups], int)


@dataclass(frozen=True, eq=False)
class Statistic:
    """A study's targets (rows,), and how predictions of them are scored and tested."""

    study: Study
    targets: Array
    kind: TargetKind = field(default_factory=Numbers)
    folds: Sequence[Fold] = ()
    # (rows, covariates). What they explain within a person does not count in a test.
    covariates: Array | None = None

    @property
    def name(self) -> str:
        return self.kind.statistic

    @property
    def personal(self) -> bool:
        """Whether each person has models of their own."""
        return any(fold.personal for fold in self.folds)

    @cached_property
    def people(self) -> list[Array]:
        return rated_rows(self.study.person_of_row, self.targets)

    @cached_property
    def by_person(self) -> list["Statistic"]:
        """For each of `people`, the statistic of their targets alone."""
        owners = self.study.person_of_row
        return [
            replace(self, targets=np.where(owners == owners[rows[0]], self.targets, np.nan))
            for rows in self.people
        ]

    @cached_property
    def across_people(self) -> bool:
        """Whether too few people's targets vary, so that only people can be compared."""
        varies = [np.ptp(self.targets[rows]) > 0 for rows in self.people]
        return len(varies) > 1 and bool(np.mean(varies) < MIN_SHARE_WHO_VARY)

    @cached_property
    def varies_within_runs(self) -> bool:
        runs = rated_rows(self.study.run_of_row, self.targets)
        return not self.across_people and any(np.ptp(self.targets[rows]) for rows in runs)

    @property
    def varies_only_between_runs(self) -> bool:
        """Whether only a model that can compare runs could predict the target."""
        return not self.varies_within_runs and any(
            np.ptp(self.targets[rows]) for rows in self.groups
        )

    @cached_property
    def groups(self) -> list[Array]:
        """The sets of rows that get a score each."""
        if self.across_people:
            return [first_rows(self.people)]
        return self.people

    @cached_property
    def unit_of_row(self) -> Array:
        """The unit of every test and interval: the family or person, or one person's own fold."""
        return self.study.family_of_row if len(self.people) > 1 else self._personal_fold_of_row

    @cached_property
    def _personal_fold_of_row(self) -> Array:
        """The session or run that a personal model holds out. Without such models, the run."""
        labels = self.study.run_of_row.copy()
        for fold in self.folds if self.personal else ():
            labels[fold.test] = labels[fold.test[0]]
        return labels

    @cached_property
    def units(self) -> list[Array]:
        return rated_rows(self.unit_of_row, self.targets)

    @property
    def unit_name(self) -> str:
        if len(self.people) > 1:
            return "family" if self.study.has_families else "person"
        runs = len(np.unique(self.study.run_of_row[np.isfinite(self.targets)]))
        return "run" if len(self.units) == runs else "session"

    @cached_property
    def variance_ratio(self) -> float:
        """Nadeau and Bengio's (2003) correction of the variance of a mean over k folds.

        It is (1/k + test size / training size) / (1/k). Personal models of different people share
        no training data, and a saved model has none.
        """
        rated = np.isfinite(self.targets)
        count = sum(rated[fold.test].any() for fold in self.folds)
        if count < 2 or (self.personal and len(self.people) > 1):
            return 1.0
        return float(1 + count / (count - 1))

    def pooled(self, decisions: Array) -> Array:
        """Decisions as the statistic sees them: across people, each person's mean."""
        if not self.across_people:
            return decisions
        alike = [rows[self.targets[rows] == self.targets[rows[0]]] for rows in self.people]
        return np.asarray(decisions - centre_within(decisions, alike))

    def factors(self, targets: Array, decisions: Array) -> tuple[Array, Array]:
        """Two arrays (rows, k) whose inner product over a group's rows is that group's score."""
        predictions = self.kind.decode(self.pooled(decisions))
        y, f = np.zeros((2, len(targets), max(len(self.kind.names), 1)))
        for rows in self.groups:
            y[rows] = self.kind.target_factor(targets[rows])
            f[rows] = self.kind.prediction_factor(predictions[rows])
        return y, f

    def mean_scores(self, targets: Array, decisions: Array) -> Array:
        """The statistic of each column, as its mean over the groups whose targets vary.

        `targets` is (rows, columns), and `decisions` (rows, columns, outputs). A constant
        prediction scores chance.
        """
        y, f = self.adjusted(targets), self.adjusted(self.kind.decode(self.pooled(decisions)))
        scores = np.array([self.kind.statistics(y[rows], f[rows]) for rows in self.groups])
        counts = np.isfinite(scores).sum(axis=0)
        return np.asarray(np.nansum(scores, axis=0) / np.where(counts, counts, np.nan))

    @property
    def adjusts(self) -> bool:
        return self.covariates is not None or bool(self.autocorrelation)

    def adjusted(self, values: Array) -> Array:
        """Targets or predictions (rows, ...) less the covariates' effect, or else prewhitened."""
        if self.covariates is None:
            return self._prewhitened(values)
        residuals = values.astype(float)
        for rows in self.people:
            design = np.column_stack([np.ones(len(rows)), self.covariates[rows]])
            left = values[rows] - design @ np.linalg.lstsq(design, values[rows])[0]
            # What is left of values that the covariates explain in full is rounding.
            residuals[rows] = left * (
                np.abs(left).max(axis=0) > ROUNDING * np.abs(values[rows]).max()
            )
        return residuals

    @cached_property
    def _series(self) -> list[list[Array]]:
        """Each person's held-out sessions or runs in the order of time, where they are enough."""
        if not self.personal or self.kind.classifies:
            return []
        series = [split_rows(rows, self._personal_fold_of_row) for rows in self.people]
        return [parts for parts in series if len(parts) >= MIN_SESSIONS_TO_PREWHITEN]

    @cached_property
    def autocorrelation(self) -> float:
        """The correlation of successive sessions' mean targets, less its bias -(1 + 3 rho) / n."""
        estimates = []
        for parts in self._series:
            means = _around_their_mean(self.targets, parts)
            if np.abs(means[:-1]).max() > ROUNDING * np.abs(self.targets[parts[0]]).max():
                slope = means[1:] @ means[:-1] / (means[:-1] @ means[:-1])
                estimates.append((len(parts) * slope + 1) / (len(parts) - 3))
        return float(np.clip(np.mean(estimates), 0, MAX_AUTOCORRELATION)) if estimates else 0.0

    @property
    def drift_ratio(self) -> float:
        """Bartlett's (1935) factor, by which drift raises the variance of one person's r."""
        rho = self.autocorrelation if len(self.people) == 1 else 0.0
        return (1 + rho**2) / (1 - rho**2)

    def _prewhitened(self, values: Array) -> Array:
        """The Prais-Winsten transform of the sessions' means. What varies within them stays."""
        if not (rho := self.autocorrelation):
            return values
        white = values.astype(float)
        for parts in self._series:
            means = _around_their_mean(values, parts)
            white[parts[0]] -= (1 - np.sqrt(1 - rho**2)) * means[0]
            for rows, before in zip(parts[1:], means, strict=False):
                white[rows] -= rho * before
        return white

    def recoloured(self, white: Array) -> Array:
        """Targets (rows, ...) that drift as the real ones do, from prewhitened ones."""
        if not (rho := self.autocorrelation):
            return white
        values = white.copy()
        for parts in self._series:
            shocks = _around_their_mean(white, parts)
            drift = shocks[0] / np.sqrt(1 - rho**2)
            values[parts[0]] += drift - shocks[0]
            for rows, shock in zip(parts[1:], shocks[1:], strict=True):
                values[rows] += rho * drift
                drift = rho * drift + shock
        return values


def _around_their_mean(values: Array, parts: Sequence[Array]) -> Array:
    means = np.array([values[rows].mean(axis=0) for rows in parts])
    return np.asarray(means - means.mean(axis=0))
