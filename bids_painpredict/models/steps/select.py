"""Steps that keep some of the features."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bids_painpredict.machines.screening import strongest_features
from bids_painpredict.models.steps.gain import spread_of
from bids_painpredict.models.steps.step import Batch, Step
from bids_painpredict.study import Array

ROUNDING = 1e-6  # of float32, as a share of the largest feature


@dataclass(frozen=True, eq=False)
class Select(Step):
    kept: Array

    @staticmethod
    @abstractmethod
    def choose(batch: Batch) -> Array: ...

    @classmethod
    def fit(cls, batch: Batch) -> tuple[Self | None, Batch]:
        step = cls(cls.choose(batch))
        if len(step.kept) == batch.x.shape[1]:
            return None, batch
        return step, replace(batch, x=step.apply(batch.x), mean=batch.mean[step.kept])

    def apply(self, x: Array) -> Array:
        return x.take(self.kept, axis=1)

    def weights_before(self, weights: Array, width: int) -> Array:
        whole = np.zeros((width, weights.shape[1]))
        whole[self.kept] = weights
        return whole

    def columns_after(self, columns: Array) -> Array:
        return np.asarray(columns[self.kept])


class DropConstant(Select):
    name = "drop-constant"
    acts_on = "each feature"

    @staticmethod
    def choose(batch: Batch) -> Array:
        spread = spread_of(batch.x)
        return np.flatnonzero(spread > ROUNDING * spread.max())


class KeepStrongest(Select):
    """--keep-features: those that correlate most with the first column of targets."""

    name = "keep-strongest"

    @staticmethod
    def choose(batch: Batch) -> Array:
        assert batch.keep
        y = batch.y[:, 0] - batch.y[:, 0].mean(axis=0)
        y /= np.maximum(np.linalg.norm(y, axis=0), 1e-30)
        return strongest_features(batch.x - batch.x.mean(axis=0), y, batch.keep)
