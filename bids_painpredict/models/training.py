"""One fold's training data, and all that learners derive from them."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from bids_painpredict.designs.design import Design, Window
from bids_painpredict.designs.registry import design_of
from bids_painpredict.machines.tuning import MachineOptions
from bids_painpredict.models.anchor import pain_free_stretches
from bids_painpredict.models.features.exclusion import included_regions
from bids_painpredict.models.features.feature_set import FeatureSet
from bids_painpredict.models.memo import Memo
from bids_painpredict.models.steps import Batch
from bids_painpredict.settings import Analysis, Signals
from bids_painpredict.study import Array, Study, groups_of
from bids_painpredict.study.scales import Scale
from bids_painpredict.targets.kind import TargetKind

MOST_INNER_FOLDS = 8
LEAST_SESSIONS = 3


def independent_units(study: Study, rows: Array) -> Array:
    """A number from 0 for each row: its person or, for one person, its session or run."""
    labels = study.person_of_row[rows]
    if not np.ptp(labels):
        sessions = study.session_of_row[rows]
        labels = sessions if len(np.unique(sessions)) >= LEAST_SESSIONS else study.run_of_row[rows]
    return np.unique(labels, return_inverse=True)[1]


@dataclass(frozen=True, eq=False)
class Training:
    """The rated training rows, and their targets (rows, columns)."""

    study: Study
    rows: Array
    targets: Array
    kind: TargetKind
    analysis: Analysis
    signals: Signals = field(default_factory=Signals)
    memo: Memo = field(default_factory=Memo)
    hurry: bool = False
    # The targets of every row of the study, which only a circular feature set is given.
    circular_targets: Array | None = None
    # For work that is too large to keep past this fold, such as its fitted models.
    fold_memo: Memo = field(default_factory=Memo)
    outer: "Training | None" = None  # where this is a hurried part of another

    @property
    def design(self) -> Design:
        return design_of(self.study)

    @cached_property
    def y(self) -> Array:
        """(rows, columns, outputs)"""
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
        return self.design.learning_groups(self.study, self.rows, self.y[:, 0], self.kind)

    @property
    def scale(self) -> Scale:
        """The declared scale of the ratings, if these are the targets."""
        return self.kind.scale_in(self.study, self.targets)

    def pain_free(self, column: int) -> Array | None:
        """The stretches of a continuous run to anchor on, if the study has any."""
        ratings = self.study.ratings[self.rows] if self.kind.classifies else self.targets[:, column]
        return pain_free_stretches(self.study, self.rows, ratings, self.analysis.pain_free)

    def batch(self, x: Array, extractor: FeatureSet) -> Batch:
        """The training data before any step, given their features."""
        y, runs = self.y, groups_of(self.study.run_of_row[self.rows])
        by_runs = not (self.design.keeps_level(extractor.signals) or self.kind.classifies)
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
            parts=extractor.sampling.parts,
            keep=self.analysis.keep_features,
        )

    @cached_property
    def units(self) -> Array:
        return independent_units(self.study, self.rows)

    @property
    def groups_inner_folds(self) -> bool:
        literal = self.analysis.exact or self.analysis.preset
        return not literal and bool(self.units.max() >= MOST_INNER_FOLDS)

    @property
    def inner_fold(self) -> Array:
        if self.groups_inner_folds:
            # Dealing people out in turn keeps a cohort listed by group or site mixed.
            return self.units % MOST_INNER_FOLDS
        count = len(self.rows)
        return self.units if self.units.any() else np.arange(count) * 3 // count

    @property
    def machine_options(self) -> MachineOptions:
        analysis = self.analysis
        return MachineOptions(
            kernel=analysis.kernel,
            nu=analysis.nu,
            sigmas=analysis.sigmas,
            max_iter=analysis.max_iter,
            exact=analysis.exact,
            paper_rule=analysis.preset == "paper",
            hurry=self.hurry,
        )
