"""Damping the noise that signals share. It uses no rating."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bids_painpredict.models.steps.step import Batch, Step
from bids_painpredict.study import Array

MOST_SIGNALS = 1200
SHRINKAGE = 0.5


@dataclass(frozen=True, eq=False)
class Whiten(Step):
    matrix: Array  # (signals, signals), symmetric, and the same for each part of a signal

    name = "whiten"
    description = "signals were partly whitened"

    @classmethod
    def fit(cls, batch: Batch) -> tuple[Self | None, Batch]:
        signals = batch.x.shape[1] // batch.parts
        if signals > MOST_SIGNALS or not batch.x.any():
            return None, batch
        series = batch.x.reshape(-1, signals, batch.parts).swapaxes(1, 2).reshape(-1, signals)
        variances, axes = np.linalg.eigh((series.T @ series).astype(float))
        shrunk = (1 - SHRINKAGE) * variances / variances.mean() + SHRINKAGE
        step = cls((axes / np.sqrt(shrunk) @ axes.T).astype(np.float32))
        return step, replace(batch, x=step.apply(batch.x), mean=step.apply(batch.mean[None])[0])

    def apply(self, x: Array) -> Array:
        by_signal = x.reshape(len(x), len(self.matrix), -1)
        return np.tensordot(by_signal, self.matrix, (1, 0)).swapaxes(1, 2).reshape(x.shape)

    def weights_before(self, weights: Array, width: int) -> Array:
        return self.apply(weights.T).T
