"""Keeping a sample's place along a few axes, and how far it lies from them."""

from dataclasses import dataclass

import numpy as np

from bids_painpredict.models.steps.step import Batch, Step
from bids_painpredict.study import Array


@dataclass(frozen=True, eq=False)
class Project(Step):
    """It shrinks a model after the fit. A new sample's remainder and the support's get a column
    each, so that a kernel takes them to be at right angles."""

    axes: Array  # (axes, features), orthonormal

    name = "project"

    @classmethod
    def fit(cls, batch: Batch) -> tuple[None, Batch]:
        return None, batch

    def apply(self, x: Array) -> Array:
        along = x @ self.axes.T
        rest = np.sqrt(np.maximum(np.square(x).sum(axis=1) - np.vecdot(along, along), 0))
        return np.column_stack([along, rest, np.zeros_like(rest)])

    def of_support(self, support: Array) -> Array:
        return self.apply(support)[:, [*range(len(self.axes)), -1, -2]]

    def weights_before(self, weights: Array, width: int) -> Array:
        return np.asarray(self.axes.T @ weights[: len(self.axes)].astype(self.axes.dtype))
