"""One row of results: a model or baseline, its held-out scores and its test."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bids_painpredict.evaluation.crossval import Validation
from bids_painpredict.evaluation.estimates import (
    Estimate,
    Test,
    from_deletions,
    margin_coverage,
    mean_estimate,
    pseudo_values,
)
from bids_painpredict.evaluation.statistic import Statistic, first_rows
from bids_painpredict.models.learner import Learner
from bids_painpredict.study import Array, finite_mean, groups_of

BOUNDS = {"pearson_r": (-1, 1), "balanced_accuracy": (0, 1), "auc": (0, 1)}
# How a row's intervals were found.
REFITTED_JACKKNIFE, CORRECTED, PLAIN = "jackknife with refits", "Nadeau-Bengio", "t"
FOR_DRIFT = ", widened for AR(1) drift"  # after one of those, for one person's sessions


@dataclass(frozen=True, eq=False)
class Scores:
    """A validation's metrics and their intervals, with any tests of it."""

    statistic: Statistic
    validation: Validation
    test: Test | None = None
    gain_test: Test | None = None  # of a baseline plus the brain: whether the brain adds to it

    @property
    def learner(self) -> Learner:
        return self.validation.learner

    @property
    def identity(self) -> dict[str, Any]:
        return dict(zip(("features", "machine"), self.learner.label, strict=True))

    @cached_property
    def people(self) -> list[Array]:
        """Each person's scored rows. Across people, one row stands for each."""
        people = self.statistic.people
        return [rows[:1] for rows in people] if self.statistic.across_people else people

    @cached_property
    def rows(self) -> Array:
        return np.concatenate(self.people)

    @cached_property
    def decisions(self) -> Array:
        return self.statistic.pooled(self.validation.decisions)

    @cached_property
    def offset_free(self) -> Array:
        return self.statistic.pooled(self.validation.offset_free)

    def measure(self, rows: Array) -> dict[str, float]:
        """Every metric of the held-out decisions at `rows`."""
        targets = self.statistic.targets[rows]
        return self.statistic.kind.metrics(targets, self.decisions[rows], self.offset_free[rows])

    @cached_property
    def per_person(self) -> pd.DataFrame:
        """Every metric for each person. A person whom the jackknife deleted has NaN."""
        predicted = (rows for rows in self.people if np.isfinite(self.decisions[rows[0], 0]))
        metrics = {rows[0]: self.measure(rows) for rows in predicted}
        names = list(next(iter(metrics.values())))
        return pd.DataFrame([metrics.get(rows[0], {}) for rows in self.people])[names]

    @cached_property
    def without_refits(self) -> "Scores":
        """The same, with Nadeau and Bengio's intervals in place of the refitted jackknife's."""
        if not self.validation.replicates:
            return self
        return replace(self, validation=replace(self.validation, replicates={}))

    @property
    def variance_ratio(self) -> float:
        """How far the variance of a mean of `pseudo_values` exceeds that of independent ones."""
        if self.validation.replicates or not self.learner.learns_pattern:
            return 1.0
        return self.statistic.variance_ratio

    @property
    def interval_method(self) -> str:
        drift = FOR_DRIFT if self.statistic.drift_ratio > 1 else ""
        if self._for_intervals.validation.replicates:
            return REFITTED_JACKKNIFE + drift
        return (CORRECTED if self._for_intervals.variance_ratio > 1 else PLAIN) + drift

    @property
    def _for_intervals(self) -> "Scores":
        """The scores that give the intervals. Accuracy moves in steps, so it cannot use refits."""
        return self.without_refits if self.statistic.kind.classifies else self

    def pseudo_values(
        self, summarise: Callable[["Scores"], Array], rows: Array, measure: Callable[[Array], Array]
    ) -> Array:
        """The jackknife's values (units, scores), whose mean and spread give a score's interval.

        `summarise` gives a table with a line for each of `rows`, which says whose line it is.
        `measure` gives the scores of any of those lines.
        """
        table, owners = summarise(self), self.statistic.unit_of_row[rows]
        if not (replicates := self.validation.replicates):
            return pseudo_values(lambda lines: measure(table[lines]), groups_of(owners))
        without = [
            measure(summarise(Scores(self.statistic, replicates[unit]))[owners != unit])
            for unit in np.unique(owners).tolist()
        ]
        return from_deletions(np.asarray(measure(table), float), np.array(without, float))

    def of_people(self, summarise: Callable[["Scores"], Array]) -> Array:
        """The `pseudo_values` of the mean of a table (people, scores) that may hold NaN."""
        firsts = first_rows(self.people)
        if self.validation.replicates:
            return self.pseudo_values(summarise, firsts, _column_means)
        table, families = summarise(self), groups_of(self.statistic.unit_of_row[firsts])
        if len(families) == len(table):
            return table
        means, counts = _column_means(table), np.isfinite(table).sum(axis=0)
        sums = np.array([np.nansum(table[members] - means, axis=0) for members in families])
        return np.asarray(means + sums * len(families) / np.maximum(counts, 1))

    @cached_property
    def contributions(self) -> pd.DataFrame:
        """A row for each independent unit. Their means are the scores, and give the intervals."""
        if self._for_intervals is not self:
            return self._for_intervals.contributions
        if len(self.statistic.groups) > 1:
            values = self.of_people(Scores._with_chance_for_constants)
        else:
            values = self.pseudo_values(Scores._samples, self.rows, self._metrics_of)
        return pd.DataFrame(values, columns=self.per_person.columns)

    def _samples(self) -> Array:
        both = self.decisions[self.rows], self.offset_free[self.rows]
        return np.column_stack([self.statistic.targets[self.rows], *both])

    def _metrics_of(self, samples: Array) -> Array:
        metrics = self.statistic.kind.metrics(samples[:, 0], *np.hsplit(samples[:, 1:], 2))
        return np.array(list(metrics.values()))

    def _with_chance_for_constants(self) -> Array:
        """`per_person`, in which a constant prediction of a varying target scores chance."""
        statistic, table = self.statistic, self.per_person.to_numpy(float, copy=True)
        scores = table[:, self.per_person.columns.get_loc(statistic.name)]
        if np.isfinite(scores).any():
            varies = np.array([np.ptp(statistic.targets[rows]) > 0 for rows in self.people])
            scores[np.isnan(scores) & varies] = statistic.kind.chance
        return table

    def interval(self, values: Array, metric: str, spans_runs: bool = True) -> Estimate:
        ratio = self._for_intervals.variance_ratio * (
            self.statistic.drift_ratio if spans_runs else 1
        )
        return mean_estimate(values, ratio, BOUNDS.get(metric, (0, np.inf)))

    @cached_property
    def by_person(self) -> list["Scores"]:
        """The scores of each person's own models, over their held-out sessions or runs."""
        if len(self.people) == 1:
            return [self]
        return [Scores(statistic, self.validation) for statistic in self.statistic.by_person]

    def estimate(self, metric: str) -> Estimate:
        values = self.contributions[metric].to_numpy()
        if metric not in self.statistic.kind.with_intervals:
            return Estimate(mean_estimate(values).value)
        return self.interval(values, metric)

    @cached_property
    def training(self) -> list[dict[str, float]]:
        """Each fold's metrics on its own training rows, pooled."""
        scored, targets = [], self.statistic.targets
        for fold, result in zip(self.validation.folds, self.validation.results, strict=True):
            rated = np.isfinite(targets[fold.train])
            decisions = result.train[rated]
            values = self.statistic.kind.metrics(targets[fold.train[rated]], decisions, decisions)
            scored.append({"n_samples": int(rated.sum())} | values)
        return scored

    @cached_property
    def residuals(self) -> list[Array]:
        errors = np.abs(self.statistic.targets - self.validation.decisions[:, 0])
        return [errors[rows] for rows in self.statistic.people]

    def summary(self) -> dict[str, Estimate]:
        kind = self.statistic.kind
        estimates = {metric: self.estimate(metric) for metric in self.contributions}
        if self.training:
            trained = pd.DataFrame(self.training).mean()
            names = [name for name in ("rho2", kind.statistic) if name in trained]
            estimates |= {f"train_{name}": Estimate(trained[name]) for name in names}
            if not kind.classifies:
                estimates["interval_coverage"] = Estimate(margin_coverage(self.residuals))
        return estimates

    def why_undefined(self, person: int) -> str | None:
        statistic, kind = self.statistic, self.statistic.kind
        if statistic.across_people or np.isfinite(self.per_person[kind.statistic][person]):
            return None
        if np.ptp(statistic.targets[self.people[person]]):
            return f"The prediction is constant, so {kind.score_name} is n/a."
        return f"The {kind.noun} never vary, so {kind.score_name} is n/a."

    def skill(self, metric: str) -> Array:
        """Each unit's contribution without refits. If none has a statistic, all are at chance."""
        values = self.without_refits.contributions[metric].to_numpy()
        if metric != self.statistic.name or np.isfinite(values).any():
            return values
        return np.full(len(values), self.statistic.kind.chance)

    def difference_from(self, other: "Scores", metric: str) -> Estimate:
        """The paired mean difference. No baseline counts as worse than chance."""
        theirs, kind = other.skill(metric), self.statistic.kind
        is_baseline = metric == kind.statistic and other.learner.role == "baseline"
        if is_baseline and np.nanmean(theirs) <= kind.chance:
            estimate = self.without_refits.interval(self.skill(metric), metric)
            return Estimate(*(end - kind.chance for end in estimate))
        ratio = max(scores.without_refits.variance_ratio for scores in (self, other))
        return mean_estimate(self.skill(metric) - theirs, ratio * self.statistic.drift_ratio)


def _column_means(table: Array) -> Array:
    return np.array([finite_mean(column) for column in table.T])
