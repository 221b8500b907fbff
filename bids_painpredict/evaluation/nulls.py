"""Targets that cannot be linked to the brain, but keep their structure in time."""

from collections.abc import Callable, Sequence

import numpy as np

from bids_painpredict.designs.registry import design_of
from bids_painpredict.evaluation.statistic import Statistic
from bids_painpredict.study import Array, groups_of

Null = Callable[[Statistic, np.random.Generator], Array]
SHIFT, SWAP, PERSON_EXCHANGE = "circular-shift", "curve-swap", "person-exchange"


def circular_shift(statistic: Statistic, rng: np.random.Generator) -> Array:
    """Shift each run's targets in time, and deal a person's runs and sessions out anew."""
    drawn = statistic.targets.copy()
    for exchange in statistic.exchanges:
        exchange.draw(statistic.targets, drawn, rng)
    return drawn


def person_exchange(statistic: Statistic, rng: np.random.Generator) -> Array:
    drawn = circular_shift(statistic, rng)
    for rows in statistic.people:
        drawn[rows] = drawn[rows[0]]
    return drawn


def curve_swap(statistic: Statistic, rng: np.random.Generator) -> Array:
    """Give each person another's curve, which keeps all that people share with the clock."""
    return Curves(statistic).swapped(rng.permutation(len(statistic.people)).tolist())


class Curves:
    """Each rated person's target over the time of each of their runs."""

    def __init__(self, statistic: Statistic) -> None:
        study = statistic.study
        self.targets, self.people = statistic.targets, statistic.people
        self.onsets = study.onsets
        self.runs = [
            [rows[places] for places in groups_of(study.run_of_row[rows])] for rows in self.people
        ]

    def lend(self, donor: int, person: int) -> Array:
        """The donor's targets at the nearest times to the person's rated samples, run by run."""
        parts = []
        for index, rows in enumerate(self.runs[person]):
            source = self.runs[donor][index % len(self.runs[donor])]
            place = np.interp(self.onsets[rows], self.onsets[source], np.arange(len(source)))
            parts.append(self.targets[source[np.rint(place).astype(int)]])
        return np.concatenate(parts)

    def swapped(self, donors: Sequence[int]) -> Array:
        drawn = self.targets.copy()
        for person, donor in enumerate(donors):
            drawn[self.people[person]] = self.lend(donor, person)
        return drawn


NULLS: dict[str, Null] = {SHIFT: circular_shift, SWAP: curve_swap, PERSON_EXCHANGE: person_exchange}


def nulls_for(statistic: Statistic) -> list[str]:
    """The first exchanges targets at every level at which they vary."""
    if statistic.across_people:
        return [PERSON_EXCHANGE]
    can_swap = len(statistic.people) > 1 and statistic.varies_within_runs
    return [name for name in design_of(statistic.study).nulls if name != SWAP or can_swap]
