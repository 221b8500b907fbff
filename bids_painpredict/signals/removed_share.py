"""How much of a study's trial ratings lies in what a filter removes, beside what chance gives."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bids_painpredict.signals.denoising import orthonormal_basis
from bids_painpredict.study import Array

SHUFFLES = 2000
LARGEST_P = 0.002
# In a large study, even ordinary habituation is significant. So the share must also exceed chance
# by a quarter of the variance or, where chance leaves little, by two thirds of what it leaves.
CLEAR_EXCESS, CLEAR_SHARE_OF_REST = 1 / 4, 2 / 3


@dataclass(frozen=True)
class Removal:
    share: float  # of the ratings' variance within runs
    chance: float  # the mean share of ratings that are shuffled within runs


def clear_removal(runs: Sequence[tuple[Array, Array]]) -> Removal | None:
    """The removal, if it is most of the variance and clearly more than chance.

    Each run gives the filter's terms at its trials (trials, terms), and their ratings. A few
    cosines fit much of any short series: six of them take 60% of eleven shuffled ratings.
    """
    parts = [
        (orthonormal_basis(terms), ratings - ratings.mean())
        for terms, ratings in runs
        if len(ratings) > 2 and np.ptp(ratings) > 0
    ]
    if not parts:
        return None
    total = sum(y @ y for _, y in parts)
    share = sum(np.sum((y @ basis) ** 2) for basis, y in parts) / total
    chance = sum(y @ y * basis.shape[1] / (len(y) - 1) for basis, y in parts) / total
    if share <= 0.5 or share - chance <= min(CLEAR_EXCESS, CLEAR_SHARE_OF_REST * (1 - chance)):
        return None
    random, shuffled = np.random.default_rng(0), np.zeros(SHUFFLES)
    for basis, y in parts:
        orders = random.permuted(np.tile(y, (SHUFFLES, 1)), axis=1)
        shuffled += np.sum((orders @ basis) ** 2, axis=1) / total
    return Removal(share, chance) if np.mean(shuffled >= share - 1e-9) <= LARGEST_P else None
