"""The tested statistic, and the level at which it is taken.

It is the mean over people of r, or of balanced accuracy. Where the target varies between people
alone, it is taken across them, as one group with a row for each person.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from bids_painpredict.evaluation.exchanges import Exchange
from bids_painpredict.evaluation.folds import Fold
from bids_painpredict.signals.scaling import centre_within
from bids_painpredict.study import Array, Study, groups_of
from bids_painpredict.targets.kind import TargetKind
from bids_painpredict.targets.numbers import Numbers

LEAST_SHARE_WHO_VARY = 0.25


def rated_rows(groups: Array, targets: Array) -> list[Array]:
    """The rows with a target, for each run or person that has any."""
    rated = np.flatnonzero(np.isfinite(targets))
    return [rated[places] for places in groups_of(groups[rated])]


@dataclass(frozen=True, eq=False)
class Statistic:
    study: Study
    targets: Array
    kind: TargetKind = field(default_factory=Numbers)
    folds: Sequence[Fold] = ()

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
    def across_people(self) -> bool:
        varies = [np.ptp(self.targets[rows]) > 0 for rows in self.people]
        return len(varies) > 1 and bool(np.mean(varies) < LEAST_SHARE_WHO_VARY)

    @cached_property
    def varies_within_runs(self) -> bool:
        runs = rated_rows(self.study.run_of_row, self.targets)
        return not self.across_people and any(np.ptp(self.targets[rows]) for rows in runs)

    @property
    def varies_only_between_runs(self) -> bool:
        """So only a model that knows each run's level can predict the target."""
        return not self.varies_within_runs and any(
            np.ptp(self.targets[rows]) for rows in self.groups
        )

    @cached_property
    def groups(self) -> list[Array]:
        """The sets of rows that get a score each."""
        if self.across_people:
            return [np.array([rows[0] for rows in self.people])]
        return self.people

    @cached_property
    def family_of_row(self) -> Array:
        """People whom the folds keep together share a number, and all others have their own."""
        families = self.study.person_of_row.copy()
        for fold in self.folds:
            if fold.related:
                families[fold.test] = families[fold.test[0]]
        return families

    @cached_property
    def exchanges(self) -> list[Exchange]:
        """One for each group."""
        study = self.study
        blocks = self.family_of_row if self.across_people else study.session_of_row
        return [Exchange.of(rows, study.run_of_row, blocks) for rows in self.groups]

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

    def mean_score(self, targets: Array, decisions: Array) -> float:
        """The mean over the groups whose targets vary. A constant prediction scores chance."""
        y, f = self.factors(targets, decisions)
        count = sum(y[rows].any() for rows in self.groups)
        return float(np.vdot(y, f) / count) if count else np.nan
