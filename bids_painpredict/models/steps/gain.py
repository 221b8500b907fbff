"""Steps that multiply each feature by a gain of its own."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bids_painpredict.models.steps.step import Batch, Step
from bids_painpredict.study import Array


def spread_of(x: Array) -> Array:
    """Each centred column's standard deviation, with no copy of `x`."""
    return np.asarray(np.sqrt(np.einsum("ij,ij->j", x, x) / len(x)))


@dataclass(frozen=True, eq=False)
class Gain(Step):
    gain: Array

    acts_on = "each feature"

    @staticmethod
    @abstractmethod
    def gain_for(batch: Batch) -> Array: ...

    @classmethod
    def fit(cls, batch: Batch) -> tuple[Self, Batch]:
        step = cls(cls.gain_for(batch).astype(np.float32))
        return step, replace(batch, x=step.apply(batch.x), mean=step.apply(batch.mean))

    def apply(self, x: Array) -> Array:
        return np.asarray(x * self.gain, np.float32)

    def weights_before(self, weights: Array, width: int) -> Array:
        return np.asarray(weights * self.gain[:, None])


class Standardise(Gain):
    """For features in unlike units."""

    name = "standardise"
    description = "features were standardised"

    @staticmethod
    def gain_for(batch: Batch) -> Array:
        spread = spread_of(batch.x)
        return np.asarray(1 / np.where(spread > 0, spread, 1))


class DampNoisy(Gain):
    """Voxels on edges, vessels and ventricles vary most, and would rule every distance."""

    name = "damp-noisy"
    description = "voxels were divided by their deviation, shrunk halfway to the median"

    @staticmethod
    def gain_for(batch: Batch) -> Array:
        variances = np.square(spread_of(batch.x))
        if not variances.any():
            return np.ones_like(variances)
        # The usual variance keeps a voxel that is half outside the mask from being blown up.
        return np.asarray(1 / np.sqrt((variances + np.median(variances[variances > 0])) / 2))


class FavourEvoked(Gain):
    """Weigh each feature by the root of its mean response to the stimulus. It uses no rating."""

    name = "favour-evoked"
    description = "features were weighted by the size of their mean response"

    @staticmethod
    def gain_for(batch: Batch) -> Array:
        # A response smaller than twice its standard error is as good as unknown.
        size = np.hypot(batch.mean, 2 * spread_of(batch.x) / np.sqrt(len(batch.y)))
        return np.sqrt(size / size.mean()) if size.any() else np.ones_like(size)
