"""Steps that act on the training targets. The batch's gain and offset undo them."""

from dataclasses import replace

import numpy as np

from bids_painpredict.models.steps.step import Batch, Step

NEVER = -1e6  # the decision value of a class that training never saw


class EvenOutPeople(Step):
    """Give each person's centred ratings a like spread, since people use a scale differently."""

    name = "even-out-people"
    acts_on = "targets"
    description = "each person's ratings were scaled to a like spread"

    @classmethod
    def fit(cls, batch: Batch) -> tuple[None, Batch]:
        if len(batch.groups) < len(batch.people):
            return None, batch
        variances = np.array([np.square(batch.y[rows]).mean(axis=0) for rows in batch.people])
        # The pooled part keeps an almost constant rater's noise from being blown up.
        spreads = np.sqrt(0.9 * variances + 0.1 * variances.mean(axis=0))
        evened = batch.y.copy()
        for rows, spread in zip(batch.people, spreads, strict=True):
            evened[rows] *= spreads.mean(axis=0) / np.where(spread > 0, spread, 1)
        return None, replace(batch, y=evened)


class ScaleRatings(Step):
    name = "scale-ratings"
    acts_on = "targets"

    @classmethod
    def fit(cls, batch: Batch) -> tuple[None, Batch]:
        size = np.sqrt(np.square(batch.y).mean(axis=0))
        return None, replace(batch, y=batch.y / np.where(size > 0, size, 1), gain=size)


class MuteUnseenClasses(Step):
    name = "mute-unseen-classes"
    acts_on = "targets"

    @classmethod
    def fit(cls, batch: Batch) -> tuple[None, Batch]:
        if batch.kind.outputs == 1:
            return None, batch
        seen = batch.y.max(axis=0) > 0
        return None, replace(batch, gain=seen.astype(float), offset=np.where(seen, 0, NEVER))
