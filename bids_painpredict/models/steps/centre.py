"""Centring. Training learns within groups, but a new sample loses only the training mean."""

from dataclasses import dataclass, replace
from typing import Self

from bids_painpredict.models.steps.step import Batch, Step
from bids_painpredict.signals.scaling import centre_within
from bids_painpredict.study import Array


@dataclass(frozen=True, eq=False)
class Centre(Step):
    mean: Array

    name = "centre"

    @classmethod
    def fit(cls, batch: Batch) -> tuple[Self, Batch]:
        batch = replace(batch, x=centre_within(batch.x, batch.groups))
        if not batch.kind.classifies:
            y = centre_within(batch.y, batch.groups)
            batch = replace(batch, y=y, offset=batch.y.mean(axis=0))
        return cls(batch.mean), batch

    def apply(self, x: Array) -> Array:
        return x - self.mean
