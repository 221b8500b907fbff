"""Baselines that are linear in a covariate."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from bids_painpredict.models.baselines.baseline import Baseline
from bids_painpredict.models.model import Model
from bids_painpredict.models.training import Training
from bids_painpredict.signals.scaling import centre_within
from bids_painpredict.study import Array, Study


class Covariate(Protocol):
    def values(self, study: Study, rows: Array) -> Array:
        """(rows, covariates)"""


@dataclass(frozen=True, eq=False)
class LinearModel(Model):
    covariate: Covariate
    centre: Array  # (covariates,)
    slopes: Array  # (covariates, outputs)

    def values(self, study: Study, rows: Array) -> Array:
        deviations = self.covariate.values(study, rows) - self.centre
        return np.asarray(self.level + deviations @ self.slopes)


def least_squares(training: Training, covariates: Array, values: Array) -> Array:
    """The slopes of `values` on `covariates`, within the groups that training learns within."""
    root = np.sqrt(training.kind.row_weights(training.targets[:, 0]))[:, None]
    x, y = (centre_within(each, training.groups) for each in (covariates, values))
    x, y = (root * (each - np.mean(root**2 * each, axis=0)) for each in (x, y))
    return np.asarray(np.linalg.pinv(x, rcond=1e-8) @ y)


def balanced_mean(training: Training, values: Array) -> Array:
    """The mean in which, as in the score, no class has a head start."""
    return np.asarray(training.kind.row_weights(training.targets[:, 0]) @ values / len(values))


class LinearBaseline(Baseline):
    @abstractmethod
    def covariate(self, training: Training) -> Covariate: ...

    def fit_one(self, training: Training) -> LinearModel:
        covariate, y = self.covariate(training), training.y[:, 0]
        values = covariate.values(training.study, training.rows)
        slopes = least_squares(training, values, y)
        centre, level = balanced_mean(training, values), balanced_mean(training, y)
        return LinearModel(
            covariate, centre, slopes, kind=self.kind, level=level, scale=training.scale
        )
