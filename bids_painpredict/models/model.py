"""Fitted models. They predict from signals alone, and take no targets."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from bids_painpredict.designs.registry import design_of
from bids_painpredict.machines.predictor import Predictor
from bids_painpredict.machines.tuning import Tuning
from bids_painpredict.models.features.feature_set import FeatureSet
from bids_painpredict.models.steps.step import Step
from bids_painpredict.signals.scaling import centre_within
from bids_painpredict.study import Array, Study, groups_of
from bids_painpredict.targets.kind import TargetKind


@dataclass(frozen=True, eq=False, kw_only=True)
class Model(ABC):
    kind: TargetKind
    # The training mean that the model adds to every value. It falls as held-out targets rise.
    level: Array | float = 0.0

    def predict(self, study: Study, rows: ArrayLike | None = None) -> Array:
        """Predict samples from their signals. No rating is read.

        Parameters
        ----------
        study : Study
        rows : array of int, optional
            Row numbers of `study.samples`; by default, all.

        Returns
        -------
        ndarray
            A rating, or a class counted from 0, for each row.
        """
        chosen = np.arange(len(study.run_of_row)) if rows is None else study.checked_rows(rows)
        return self.kind.decode(self.decide(study, chosen)[:, 0])

    def decide(self, study: Study, rows: Array) -> Array:
        """The machine's values, as (rows, target columns, outputs)."""
        values = design_of(study).pooled(self.values(study, rows), study, rows)
        return values.reshape(len(rows), values.shape[1] // self.kind.outputs, self.kind.outputs)

    @abstractmethod
    def values(self, study: Study, rows: Array) -> Array:
        """(rows, target columns x outputs)"""

    @property
    def brain(self) -> "BrainModel | None":
        """The part that a machine fitted to features, if there is one."""
        return None


@dataclass(frozen=True, eq=False)
class BrainModel(Model):
    extractor: FeatureSet
    steps: Sequence[Step]
    predictor: Predictor
    tuning: Tuning | None = None
    approximations: Sequence[str] = ()
    # Models of format 1 take each run's mean off its features.
    centre_runs: bool = False

    @property
    def brain(self) -> "BrainModel":
        return self

    def values(self, study: Study, rows: Array) -> Array:
        return self.predictor.predict(self.prepared(self.extracted(study, rows)))

    def extracted(self, study: Study, rows: Array) -> Array:
        if not self.centre_runs:
            return self.extractor.extract(study, rows)
        whole = np.flatnonzero(np.isin(study.run_of_row, study.run_of_row[rows]))
        runs = groups_of(study.run_of_row[whole])
        centred = centre_within(self.extractor.extract(study, whole), runs)
        return np.asarray(centred[np.searchsorted(whole, rows)])

    def prepared(self, features: Array) -> Array:
        """What the machine sees."""
        for step in self.steps:
            features = step.apply(features)
        return features

    def weights_on_features(self, weights: Array, width: int) -> Array:
        """Weights (prepared, outputs), as weights on the `width` extracted features."""
        widths = [len(columns) for columns in surviving_columns(self.steps, width)]
        for step, before in reversed(list(zip(self.steps, widths, strict=False))):
            weights = step.weights_before(weights, before)
        return weights


def surviving_columns(steps: Sequence[Step], width: int) -> list[Array]:
    """Which extracted features there are before each step, and after the last."""
    columns = [np.arange(width)]
    for step in steps:
        columns.append(step.columns_after(columns[-1]))
    return columns
