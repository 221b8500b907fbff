"""The training mean, whatever the sample."""

import numpy as np

from bids_painpredict.models.baselines.baseline import Baseline
from bids_painpredict.models.model import Model
from bids_painpredict.models.training import Training
from bids_painpredict.study import Array, Study


class Constant(Model):
    def values(self, study: Study, rows: Array) -> Array:
        return np.tile(self.level, (len(rows), 1))


class MeanRating(Baseline):
    names = "none", "mean-rating"
    title = "Training mean"
    description = "one value for every sample"
    varies = brief = False

    def fit_one(self, training: Training) -> Constant:
        return Constant(kind=self.kind, level=training.y[:, 0].mean(axis=0))
