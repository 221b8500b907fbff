"""What models and baselines share: given training rows and their targets, they fit a model."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar, Literal

import numpy as np
from numpy.typing import ArrayLike

from bids_painpredict.errors import DataError, UsageError
from bids_painpredict.memo import Memo
from bids_painpredict.models.model import BrainModel, Model
from bids_painpredict.models.training import Refit, Training
from bids_painpredict.settings import Analysis, Signals
from bids_painpredict.study import Array, Study
from bids_painpredict.target_kinds import Numbers, TargetKind

Role = Literal["model", "signature", "baseline", "combined"]


@dataclass(frozen=True, eq=False, kw_only=True)
class Learner(ABC):
    """One row of an analysis's summary: a model, a signature, a baseline, or two of them joined."""

    analysis: Analysis = field(default_factory=Analysis)
    signals: Signals = field(default_factory=Signals)
    kind: TargetKind = field(default_factory=Numbers)
    # A label for each row of the study. Where it can, it learns within these conditions alone.
    conditions: Array | None = field(default=None, repr=False)
    # Decisions to list as its predictions, where they are not those that are scored.
    reported: Array | None = field(default=None, repr=False)
    refit: Refit | None = field(default=None, repr=False)
    memo: Memo = field(default_factory=Memo, repr=False)  # of the work that all folds share

    role: ClassVar[Role]  # the `kind` of its row in the summary
    min_training_rows: ClassVar[int] = 2

    @property
    @abstractmethod
    def label(self) -> tuple[str, str]:
        """The `features` and `machine` of its rows in the tables."""

    @property
    def circular(self) -> bool:
        """Whether held-out targets choose its features."""
        return False

    @property
    def uses_brain_alone(self) -> bool:
        return self.role in ("model", "signature")

    @property
    def learns_pattern(self) -> bool:
        """Whether it learns more than a scale, so that the folds' scores depend on each other."""
        return True

    @property
    def survives_fork(self) -> bool:
        """Whether it can be fitted in a fork, as another library's thread pool or GPU cannot."""
        return True

    def fault(self, study: Study) -> str | None:
        """Why it cannot be fitted to this study, if it cannot."""
        return None

    def level_fault(self, study: Study, targets: Array) -> str | None:
        """Why runs could not be compared by its predictions, if they could not."""
        return None

    def check(self, study: Study, targets: Array, rows: int) -> None:
        """Refuse targets or a study that it cannot learn from."""
        if targets.shape != (rows,):
            raise UsageError(f"Give one target for each of the {rows} rows, not {targets.shape}.")
        self.kind.check(targets)
        if fault := self.fault(study):
            raise UsageError(fault)

    def fit(self, study: Study, train: ArrayLike, targets: ArrayLike) -> Model:
        """Learn from some rows of a study, and from nothing else.

        Parameters
        ----------
        study : Study
        train : array of int
            Row numbers of `study.samples`.
        targets : array of float
            One for each of `train`: a rating, or a class counted from 0. NaN marks a row with none.

        Returns
        -------
        Model
        """
        rows, values = study.checked_rows(train), np.asarray(targets, float)
        self.check(study, values, len(rows))
        return self.fit_one(self.training(study, rows, values[:, None])).on_features()

    def training(self, study: Study, train: Array, targets: Array) -> Training:
        """Those of the rows `train` that have `targets` (rows, columns), with its options."""
        rated = np.isfinite(targets[:, 0])
        if rated.sum() < self.min_training_rows:
            raise DataError("A fold has almost nothing to learn from. Add people or runs.")
        # Refits are many, and are approximated unless both their number and --exact are given.
        refits_exactly = self.analysis.exact and self.analysis.n_permutations
        return Training(
            study,
            train[rated],
            targets[rated],
            self.kind,
            self.analysis,
            self.signals,
            self.memo,
            self.refit,
            self.conditions,
            approximate=bool(self.refit and not refits_exactly),
        )

    def fit_columns(self, training: Training) -> list[Model]:
        """A model for each column of targets, or one for them all. Permutations are columns."""
        return list(map(self.fit_one, training.by_column()))

    @abstractmethod
    def fit_one(self, training: Training) -> Model:
        """The model of a single column of targets."""


@dataclass(frozen=True, eq=False, kw_only=True)
class FrozenLearner(Learner):
    """A saved model. It learns nothing, so it is validated on every sample, with no folds."""

    model: BrainModel
    machine: str

    role = "model"
    min_training_rows = 0

    @property
    def label(self) -> tuple[str, str]:
        return self.model.extractor.name, self.machine

    @property
    def learns_pattern(self) -> bool:
        return False

    def level_fault(self, study: Study, targets: Array) -> str | None:
        return self.model.level_fault(study, np.arange(len(targets)))

    def fit_one(self, training: Training) -> Model:
        return self.model
