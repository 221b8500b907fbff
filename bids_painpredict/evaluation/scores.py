"""One row of results: a model or baseline, its held-out scores and its test."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bids_painpredict.evaluation import margins
from bids_painpredict.evaluation.crossval import Validation
from bids_painpredict.evaluation.estimates import (
    FOLD_DEPENDENCE,
    Estimate,
    fold_variance,
    mean_estimate,
    pseudo_values,
)
from bids_painpredict.evaluation.inference import Test
from bids_painpredict.evaluation.nulls import SWAP
from bids_painpredict.evaluation.statistic import Statistic
from bids_painpredict.models.learner import Learner
from bids_painpredict.study import Array, finite_mean, groups_of

BOUNDS = {"pearson_r": (-1, 1), "balanced_accuracy": (0, 1), "auc": (0, 1)}
# With fewer sites or families, their number would say more about the interval than their scores.
LEAST_FAMILIES = 8
CLOCK_ERROR = 0.3  # in Fisher's z, from simulation


@dataclass(frozen=True, eq=False)
class Scores:
    statistic: Statistic
    validation: Validation
    test: Test | None = None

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
    def levelled(self) -> Array:
        return self.statistic.pooled(self.validation.levelled)

    def measure(self, rows: Array) -> dict[str, float]:
        """Every metric of the held-out decisions at `rows`."""
        targets = self.statistic.targets[rows]
        return self.statistic.kind.metrics(targets, self.decisions[rows], self.levelled[rows])

    @cached_property
    def per_person(self) -> pd.DataFrame:
        return pd.DataFrame([self.measure(rows) for rows in self.people])

    def jackknifed(self, units: list[Array]) -> pd.DataFrame:
        values = pseudo_values(lambda rows: np.array(list(self.measure(rows).values())), units)
        return pd.DataFrame(values, columns=self.per_person.columns)

    def over_own_folds(self, rows: Array) -> pd.DataFrame:
        """One person's contributions, from each of their held-out sessions or runs."""
        study, folds = self.statistic.study, self.statistic.folds
        parts = [np.intersect1d(fold.test, rows) for fold in folds if fold.personal]
        parts = parts or [rows[places] for places in groups_of(study.run_of_row[rows])]
        return self.jackknifed([part for part in parts if len(part)])

    @cached_property
    def contributions(self) -> pd.DataFrame:
        """A row for each independent unit. Their means are the scores, and give the intervals."""
        statistic = self.statistic
        if len(self.people) == 1:
            return self.over_own_folds(self.rows)
        families = groups_of(statistic.family_of_row[[rows[0] for rows in self.people]])
        if len(families) < LEAST_FAMILIES:
            families = groups_of(np.arange(len(self.people)))
        if statistic.across_people:
            return self.jackknifed([self.rows[members] for members in families])
        table = self.per_person.copy()
        scored = table[statistic.name].notna()
        if scored.any():
            # Beside others' scores, a constant prediction of a varying target has no skill.
            varies = np.array([np.ptp(statistic.targets[rows]) > 0 for rows in self.people])
            table.loc[~scored & varies, statistic.name] = statistic.kind.chance
        if len(families) == len(table):
            return table
        sums = [(table.iloc[members] - table.mean()).sum() for members in families]
        return table.mean() + pd.DataFrame(sums) * len(families) / table.count()

    @property
    def shares_training(self) -> bool:
        """Personal models of several people share no training data, and nor does a saved model."""
        separate = self.statistic.personal and len(self.people) > 1
        # A signature learns only a scale for ratings, which changes no correlation.
        is_fixed = self.learner.role == "signature" and not self.statistic.kind.classifies
        return bool(self.statistic.folds) and not separate and not is_fixed

    @property
    def variance_ratio(self) -> float:
        return FOLD_DEPENDENCE if self.shares_training else 1.0

    def _ratio(self, values: Array, chance: float, jackknifed: bool) -> float:
        added = self.statistic.kind.fold_sensitivity * fold_variance(values, chance, jackknifed)
        return 1 + added

    @property
    def _jackknifed(self) -> bool:
        return self.statistic.across_people or len(self.people) == 1

    def interval(self, values: Array, metric: str, jackknifed: bool, shared: float = 0) -> Estimate:
        chance = 0.5 if metric == "auc" else self.statistic.kind.chance
        ratio = self._ratio(values, chance, jackknifed) if self.shares_training else 1
        return mean_estimate(values, ratio, BOUNDS.get(metric, (0, np.inf)), shared)

    @property
    def _clock_error(self) -> float:
        """A score that swapped curves reach too may rest on one drift that everyone shares.

        The spread over people then misses how much another study's drift would change it.
        """
        test, chance = self.test, self.statistic.kind.chance
        if not (test and SWAP in test.nulls and self.learner.uses_brain_alone):
            return 0.0
        share = (finite_mean(test.nulls[SWAP]) - chance) / (1 - chance)
        return CLOCK_ERROR * abs(share) if test.p_values[SWAP] > 0.05 else 0.0

    def own_estimate(self, rows: Array, metric: str) -> Estimate:
        """A personal model's score, with an interval over its held-out sessions or runs."""
        values = self.over_own_folds(rows)[metric].to_numpy()
        return mean_estimate(values, self._ratio(values, 0, True), BOUNDS[metric])

    def estimate(self, metric: str) -> Estimate:
        values = self.contributions[metric].to_numpy()
        if metric not in self.statistic.kind.with_intervals:
            return Estimate(mean_estimate(values).value)
        shared = self._clock_error if metric == self.statistic.name else 0
        return self.interval(values, metric, self._jackknifed, shared)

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
        found = {metric: self.estimate(metric) for metric in self.contributions}
        if self.training:
            trained = pd.DataFrame(self.training).mean()
            names = [name for name in ("rho2", kind.statistic) if name in trained]
            found |= {f"train_{name}": Estimate(trained[name]) for name in names}
            if not kind.classifies:
                found["interval_coverage"] = Estimate(margins.coverage(self.residuals))
        return found

    def why_undefined(self, person: int) -> str | None:
        statistic, kind = self.statistic, self.statistic.kind
        if statistic.across_people or np.isfinite(self.per_person[kind.statistic][person]):
            return None
        if np.ptp(statistic.targets[self.people[person]]):
            return f"The prediction is constant, so {kind.score_name} is n/a."
        return f"The {kind.noun} never vary, so {kind.score_name} is n/a."

    def skill(self, metric: str) -> Array:
        """Contributions in which having no statistic, as a constant has none, counts as chance."""
        values = self.contributions[metric].to_numpy()
        if metric != self.statistic.name or np.isfinite(values).any():
            return values
        return np.full(len(values), self.statistic.kind.chance)

    def difference_from(self, other: "Scores", metric: str) -> Estimate:
        """The paired mean difference. No baseline counts as worse than chance."""
        theirs, kind = other.skill(metric), self.statistic.kind
        is_baseline = metric == kind.statistic and other.learner.role == "baseline"
        if is_baseline and np.nanmean(theirs) <= kind.chance:
            own = self.interval(self.skill(metric), metric, self._jackknifed)
            return Estimate(*(end - kind.chance for end in own))
        gaps = self.skill(metric) - theirs
        ratio = self._ratio(gaps, 0, self._jackknifed) if self.shares_training else 1
        return mean_estimate(gaps, ratio)
