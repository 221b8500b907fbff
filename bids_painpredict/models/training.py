"""One fold's training data, and all that learners derive from them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property, partial
from typing import Literal

import numpy as np

from bids_painpredict.designs.catalogue import design_of
from bids_painpredict.designs.design import Design, Sampling, SignalKind, Window
from bids_painpredict.errors import UsageError
from bids_painpredict.machines.tuning import MachineOptions
from bids_painpredict.memo import Memo
from bids_painpredict.models.anchor import pain_free_stretches
from bids_painpredict.models.steps import Batch
from bids_painpredict.settings import Analysis, Signals
from bids_painpredict.signals.scaling import centre_within
from bids_painpredict.study import Array, Atlas, Study, fingerprint, groups_of
from bids_painpredict.study.runs import NO_SCALE, Scale
from bids_painpredict.target_kinds import TargetKind

MAX_INNER_FOLDS, INNER_FOLDS_OF_ONE_RUN = 8, 3
MAX_ROWS_PERMUTED_IN_FULL, PERMUTATION_INNER_FOLDS = 1000, 3
MIN_SESSIONS = 3  # with fewer, one person's units are their runs
# Below this share of the targets' variance, what varies within some groups is too little to learn.
MIN_SHARE_WITHIN = 0.25
MAX_UNTUNED_UNITS = 60  # for a target that varies only between them
# Why a model is fitted again, if not for its own predictions.
Refit = Literal["permutation", "jackknife"]


def independent_units(study: Study, rows: Array) -> Array:
    """A number from 0 for each row: its family or person or, for one person, its session or run."""
    labels = study.family_of_row[rows]
    if not np.ptp(labels):
        labels = study.person_of_row[rows]
    if not np.ptp(labels):
        sessions = study.session_of_row[rows]
        labels = sessions if len(np.unique(sessions)) >= MIN_SESSIONS else study.run_of_row[rows]
    return np.unique(labels, return_inverse=True)[1]


def included_regions(atlas: Atlas, patterns: Sequence[str]) -> Array:
    """(regions,): False for those that --exclude-regions matches."""
    included = np.ones(len(atlas.regions), bool)
    for pattern in patterns:
        matches = [name == pattern or fnmatchcase(name, pattern) for name in atlas.regions]
        if not any(matches):
            raise UsageError(
                f'--exclude-regions "{pattern}" matches no region. '
                f"The regions are: {', '.join(atlas.regions)}."
            )
        included &= ~np.array(matches)
    if patterns and not included.any():
        raise UsageError("--exclude-regions leaves no region. Exclude fewer.")
    return included


@dataclass(frozen=True, eq=False)
class Training:
    """The rated training rows, and their targets (rows, columns)."""

    study: Study
    rows: Array
    targets: Array
    kind: TargetKind
    analysis: Analysis
    signals: Signals = field(default_factory=Signals)
    memo: Memo = field(default_factory=Memo)  # of the work that all folds share
    refit: Refit | None = None
    conditions: Array | None = None  # a label for each row of the study, to train blind to
    approximate: bool = False
    # The targets of every row of the study, which only a circular feature set is given.
    circular_targets: Array | None = None
    # For work that is too large to keep past this fold, such as its fitted models.
    fold_memo: Memo = field(default_factory=Memo)
    outer: "Training | None" = None  # where this is an approximated part of another

    @property
    def design(self) -> Design:
        return design_of(self.study)

    def by_column(self) -> list["Training"]:
        """A training for each column of targets."""
        if self.targets.shape[1] == 1:
            return [self]
        return [replace(self, targets=column[:, None]) for column in self.targets.T]

    @cached_property
    def key(self) -> bytes:
        """What identifies its rows and targets in a memo."""
        return fingerprint(self.rows, self.targets)

    @cached_property
    def y(self) -> Array:
        """The targets as machines take them: (rows, columns, outputs)."""
        return self.kind.encode(self.targets)

    @cached_property
    def window(self) -> Window:
        return self.design.window(self.study, self.rows, self.analysis)

    @cached_property
    def included(self) -> Array:
        return included_regions(self.study.atlas, self.analysis.exclude_regions)

    @cached_property
    def groups(self) -> list[Array]:
        """The sets of rows to learn within."""
        return self._people_by_condition if self.is_blind else self._people

    @cached_property
    def _runs(self) -> list[Array]:
        runs = groups_of(self.study.run_of_row[self.rows])
        return self._within_conditions(runs) if self.is_blind else runs

    @cached_property
    def _people_by_condition(self) -> list[Array]:
        return self._within_conditions(self._people)

    @cached_property
    def _people(self) -> list[Array]:
        return self.design.learning_groups(self.study, self.rows, self.y[:, 0], self.kind)

    def _within_conditions(self, groups: list[Array]) -> list[Array]:
        """Each of `groups`, split by condition."""
        assert self.conditions is not None
        cells = np.unique(self.conditions[self.rows], return_inverse=True)[1]
        for index, rows in enumerate(groups):
            cells[rows] += index * len(cells)
        return groups_of(cells)

    def _varies_within(self, groups: list[Array]) -> bool:
        """Whether these groups keep enough of the variance that there is to learn from."""
        y = self.y[:, 0]
        left, whole = centre_within(y, groups), centre_within(y, self._people)
        return bool(np.square(left).sum() >= MIN_SHARE_WITHIN * np.square(whole).sum())

    @cached_property
    def is_blind(self) -> bool:
        """Whether it learns within conditions, and so nothing of the difference between them."""
        if self.conditions is None:
            return False
        return self._varies_within(self._people_by_condition)

    @cached_property
    def between_units(self) -> bool:
        """Whether the target tells people apart, or one person's sessions or runs."""
        units = groups_of(self.units)
        return len(self._people) == 1 and len(units) > 1 and not self._varies_within(units)

    @property
    def scale(self) -> Scale:
        """The declared scale of the ratings, if these are the targets."""
        if self.refit == "permutation":
            return NO_SCALE
        return self.kind.scale_in(self.study, self.targets)

    @cached_property
    def pain_free(self) -> Array | None:
        """The stretches of a continuous run to anchor on, if the study has any."""
        are_ratings = not self.kind.classifies and self.refit != "permutation"
        ratings = self.targets[:, 0] if are_ratings else self.study.ratings[self.rows]
        find = partial(pain_free_stretches, self.study, self.rows, ratings, self.analysis.pain_free)
        return self.fold_memo.get((pain_free_stretches, fingerprint(self.rows, ratings)), find)

    def batch(self, x: Array, sampling: Sampling, signals: SignalKind) -> Batch:
        """The training data before any step, given their features."""
        y, runs = self.y, self._runs
        by_runs = not (self.design.keeps_level(signals) or self.kind.classifies)
        return Batch(
            x,
            y,
            gain=np.ones(y.shape[1:]),
            offset=np.zeros(y.shape[1:]),
            mean=x.mean(axis=0),
            kind=self.kind,
            groups=runs if by_runs else self.groups,
            runs=runs,
            people=groups_of(self.study.person_of_row[self.rows]),
            extracted_width=x.shape[1],
            parts=sampling.parts,
            keep=self.analysis.keep_features,
            is_permuted=self.refit == "permutation",
        )

    @cached_property
    def units(self) -> Array:
        return independent_units(self.study, self.rows)

    @property
    def groups_inner_folds(self) -> bool:
        """Whether several units share an inner fold, which is an approximation."""
        literal = self.analysis.exact or self.analysis.preset
        return not literal and bool(self.units.max() >= MAX_INNER_FOLDS)

    @property
    def inner_fold(self) -> Array:
        """(rows,): the number of the inner fold that holds out each row in tuning."""
        is_large = len(self.rows) > MAX_ROWS_PERMUTED_IN_FULL and self.units.any()
        if self.refit == "permutation" and self.approximate and is_large:
            return np.asarray(self.units % PERMUTATION_INNER_FOLDS)
        if self.groups_inner_folds:
            # Dealing people out in turn keeps a cohort listed by group or site mixed. In the
            # jackknife they keep their places, so that only the deleted person differs.
            has_families = np.ptp(families := self.study.family_of_row[self.rows])
            units = families if self.refit == "jackknife" and has_families else self.units
            return np.asarray(units % MAX_INNER_FOLDS)
        if self.units.any():
            return self.units
        # A single run is cut into consecutive stretches.
        places = np.argsort(self.design.in_order(self.study, self.rows))
        return places * INNER_FOLDS_OF_ONE_RUN // len(self.rows)

    @property
    def machine_options(self) -> MachineOptions:
        analysis = self.analysis
        # Among few people, tuning learns how the others' targets differ from the held-out one's.
        is_asked = analysis.preset or analysis.sigmas or analysis.max_iter
        too_few = self.between_units and self.units.max() < MAX_UNTUNED_UNITS
        return MachineOptions(
            tunes=bool(is_asked or not too_few),
            kernel=analysis.kernel or "linear",
            nu=analysis.nu,
            sigmas=analysis.sigmas,
            max_iter=analysis.max_iter,
            exact=analysis.exact and not self.approximate,
            paper_rule=analysis.preset == "paper",
            approximate=self.approximate,
            is_permuted=self.refit == "permutation",
            predicts_inner_folds=not self.refit,
        )
