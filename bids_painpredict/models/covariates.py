"""What predicts a rating with no brain at all: the clock, and the stimulus."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import numpy as np
import pandas as pd

from bids_painpredict.study import Array, Run, Study


class Covariate(Protocol):
    def values(self, study: Study, rows: Array) -> Array:
        """(rows, covariates)"""


@dataclass(frozen=True)
class Stimulus:
    """An events column: a number, or an indicator for each of its training levels."""

    column: str
    levels: tuple[str, ...]
    usual: Array

    @classmethod
    def fit(cls, study: Study, train: Array, column: str) -> "Stimulus":
        seen = study.samples[column].iloc[train].dropna()
        if pd.api.types.is_numeric_dtype(seen):
            return cls(column, (), np.array([seen.mean() if len(seen) else 0.0]))
        shares = seen.value_counts(normalize=True).sort_index()
        return cls(column, tuple(shares.index), shares.to_numpy())

    def values(self, study: Study, rows: Array) -> Array:
        given = study.samples[self.column].iloc[rows]
        if not self.levels:
            # Between the stimuli of a continuous design, that there is none says the most.
            absent = given.isna() if study.design == "continuous" else np.zeros(len(rows))
            return np.column_stack([given.fillna(self.usual[0]).to_numpy(float), absent])
        indicators = given.to_numpy(object, na_value=None)[:, None] == np.array(self.levels, object)
        return np.where(indicators.any(axis=1, keepdims=True), indicators, self.usual)


@dataclass(frozen=True)
class Clock:
    """The training people's mean curve over a run's time, or over its trials in order.

    A training person gets the others' mean, just as a held-out person does.
    """

    step: float
    by_run: bool  # whether each run label has a curve of its own
    within_person: bool
    usual: Array
    # Sums of (outputs + a count) at each step, by label, and by label and contributor.
    totals: dict[Hashable, Array]
    shares: dict[Hashable, Array]

    @classmethod
    def fit(cls, study: Study, train: Array, y: Array) -> "Clock":
        """Pool the runs, or match them by label, whichever predicts the training people better."""
        clocks = [cls._fit(study, train, y, by_run=False)]
        if len({_label(run) for run, _, _ in study.split_by_run(train)}) > 1:
            clocks.append(cls._fit(study, train, y, by_run=True))
            clocks.sort(key=lambda clock: float(np.square(clock.values(study, train) - y).sum()))
        return clocks[0]

    @classmethod
    def _fit(cls, study: Study, train: Array, y: Array, by_run: bool) -> "Clock":
        parts = list(study.split_by_run(train))
        step = min(run.seconds_per_volume for run, _, _ in parts)
        grid = np.arange(int(max(_positions(run, step).max() for run, _, _ in parts)) + 2)
        within_person = len({run.participant for run, _, _ in parts}) == 1
        empty = partial(np.zeros, (len(grid), y.shape[1] + 1))
        totals: dict[Hashable, Array] = defaultdict(empty)
        shares: dict[Hashable, Array] = defaultdict(empty)
        for run, places, own_rows in parts:
            at = _positions(run, step)[own_rows]
            curve = np.column_stack([_interpolate(grid, at, y[places]), np.ones(len(grid))])
            # A stretch with no rating adds nothing.
            after = np.searchsorted(at, grid - max(1, run.seconds_per_volume / step) * 0.999).clip(
                max=len(at) - 1
            )
            curve[np.abs(at[after] - grid) >= max(1, run.seconds_per_volume / step)] = 0
            label = _label(run) if by_run else None
            totals[label] += curve
            shares[label, run if within_person else run.participant] += curve
        return cls(step, by_run, within_person, y.mean(axis=0), dict(totals), dict(shares))

    def values(self, study: Study, rows: Array) -> Array:
        values = np.tile(self.usual, (len(rows), 1))
        for run, places, own_rows in study.split_by_run(rows):
            label = _label(run) if self.by_run else None
            if label not in self.totals:
                continue
            own = self.shares.get((label, run if self.within_person else run.participant), 0)
            others = self.totals[label] - own
            known = np.flatnonzero(others[:, -1] > 0.5)
            if len(known):
                curve = others[known, :-1] / others[known, -1:]
                values[places] = _interpolate(_positions(run, self.step)[own_rows], known, curve)
        return values


def _label(run: Run) -> Hashable:
    return tuple(sorted((key, value.lstrip("0")) for key, value in run.entities.items()))


def _positions(run: Run, step: float) -> Array:
    if run.design == "trials":
        return np.arange(len(run.samples), dtype=float)
    return run.samples["onset"].to_numpy(float) / step


def _interpolate(at: Array, known: Array, values: Array) -> Array:
    return np.column_stack([np.interp(at, known, column) for column in values.T])
