"""Centring. Training learns within groups, but a new sample loses only the training mean."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bids_painpredict.models.steps.step import Batch, Step
from bids_painpredict.signals.scaling import centre_within
from bids_painpredict.study import Array
from bids_painpredict.targets.numbers import pearson_r

LEAST_SHARE_WITHIN_RUNS = 0.25
LEAST_T = 2.5


@dataclass(frozen=True, eq=False)
class Centre(Step):
    mean: Array

    name = "centre"
    acts_on = "rows"

    @classmethod
    def fit(cls, batch: Batch) -> tuple[Self, Batch]:
        groups = batch.centred_within or centring_groups(batch)
        centred = replace(batch, x=centre_within(batch.x, groups), centred_within=groups)
        if not batch.kind.classifies:
            y = batch.y
            centred = replace(centred, y=centre_within(y, groups), offset=y.mean(axis=0))
        return cls(batch.mean), centred

    def apply(self, x: Array) -> Array:
        return x - self.mean


def centring_groups(batch: Batch, echo: Callable[[Array], Array] | None = None) -> list[Array]:
    """`echo(v)` is x @ x.T @ v, for a batch that does not hold its features."""
    echo = echo or (lambda values: batch.x @ (values @ batch.x))
    return batch.groups if batch.kind.classifies or _run_levels_teach(batch, echo) else batch.runs


def _run_levels_teach(batch: Batch, echo: Callable[[Array], Array]) -> bool:
    """Whether to learn from the differences between runs too.

    Ratings also move between runs for reasons that these signals do not show, and a model that
    tried to learn those would learn noise, or the hand. So the runs' levels must follow the pattern
    that holds within runs, unless there is little else to learn from.
    """
    spare = len(batch.runs) - len(batch.groups) - 1
    y = batch.y[:, 0, 0]
    within, whole = centre_within(y, batch.runs), centre_within(y, batch.groups)
    if spare < 0 or within @ within <= LEAST_SHARE_WITHIN_RUNS * (whole @ whole):
        return True
    response = centre_within(echo(within.astype(batch.x.dtype)), batch.groups)
    r = pearson_r(*np.array([[whole[rows].mean(), response[rows].mean()] for rows in batch.runs]).T)
    return bool(r * np.sqrt(spare) > LEAST_T * np.sqrt(1 - r * r))
