"""What models and baselines share: given training rows and their targets, they fit a model."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar, Literal

import numpy as np
from numpy.typing import ArrayLike

from bids_painpredict.errors import DataError, UsageError
from bids_painpredict.models.memo import Memo
from bids_painpredict.models.model import Model
from bids_painpredict.models.training import Training
from bids_painpredict.settings import Analysis, Signals
from bids_painpredict.study import Array, Study
from bids_painpredict.targets.kind import TargetKind
from bids_painpredict.targets.registry import target_kind

LEAST_TRAINING_ROWS = 2
Role = Literal["model", "signature", "baseline", "combined"]


@dataclass(frozen=True, eq=False, kw_only=True)
class Learner(ABC):
    analysis: Analysis = field(default_factory=Analysis)
    signals: Signals = field(default_factory=Signals)
    classes: int | Sequence[str] = 0
    hurry: bool = field(default=False, repr=False)
    memo: Memo = field(default_factory=Memo, repr=False)

    role: ClassVar[Role]  # the `kind` of its row in the summary

    @property
    @abstractmethod
    def label(self) -> tuple[str, str]:
        """The `features` and `machine` of its rows in the tables."""

    @cached_property
    def kind(self) -> TargetKind:
        return target_kind(self.classes)

    @property
    def circular(self) -> bool:
        return False

    @property
    def uses_brain_alone(self) -> bool:
        return self.role in ("model", "signature")

    def fault(self, study: Study) -> str | None:
        """Why it cannot be fitted to this study, if it cannot."""
        return None

    def keeps_level(self, study: Study, targets: Array) -> bool:
        """Whether runs could be compared by its predictions."""
        return True

    def check(self, study: Study, targets: Array, rows: int) -> None:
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
        return self.fit_one(self.training(study, rows, values[:, None]))

    def training(self, study: Study, train: Array, targets: Array) -> Training:
        rated = np.isfinite(targets[:, 0])
        if rated.sum() < LEAST_TRAINING_ROWS:
            raise DataError("A fold has almost nothing to learn from. Add people or runs.")
        options = self.analysis, self.signals, self.memo, self.hurry
        return Training(study, train[rated], targets[rated], self.kind, *options)

    def fit_columns(self, training: Training) -> list[Model]:
        """A model for each column of targets, or one for them all, to validate on this study."""
        return [self.fit_one(each) for each in each_column(training)]

    @abstractmethod
    def fit_one(self, training: Training) -> Model:
        """The model of a single column of targets."""


def each_column(training: Training) -> list[Training]:
    if training.targets.shape[1] == 1:
        return [training]
    return [replace(training, targets=column[:, None]) for column in training.targets.T]
