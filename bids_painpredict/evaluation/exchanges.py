"""Exchanging targets where they vary: shifted within runs, and whole runs among each other."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bids_painpredict.study import Array, groups_of


@dataclass(frozen=True, eq=False)
class Exchange:
    """One person's runs, which may trade targets; or the people, as runs of one row each.

    Runs of a block, such as a session or a family, are more alike than others. So blocks move as
    wholes, and runs move within them.
    """

    runs: Sequence[Array]  # the rows of each
    blocks: Array  # (runs,)

    @classmethod
    def of(cls, rows: Array, run_of_row: Array, block_of_row: Array) -> "Exchange":
        runs = [rows[places] for places in groups_of(run_of_row[rows])]
        blocks = np.unique([block_of_row[run[0]] for run in runs], return_inverse=True)[1]
        order = np.argsort(blocks, kind="stable")
        return cls([runs[index] for index in order], blocks[order])

    def donors(self, rng: np.random.Generator, draws: int) -> Array:
        """(draws, runs): the run whose targets each run gets."""
        places = rng.random((draws, self.blocks[-1] + 1)).argsort(axis=1)
        return np.argsort(places[:, self.blocks] + rng.random((draws, len(self.runs))), axis=1)

    def draw(self, targets: Array, drawn: Array, rng: np.random.Generator) -> None:
        """Fill these rows of `drawn` with one draw from `targets`."""
        for rows, donor in zip(self.runs, self.donors(rng, 1)[0], strict=True):
            lent = _stretched(self.runs[donor], len(rows))
            drawn[rows] = np.roll(targets[lent], rng.integers(len(rows)))

    def products(self, y: Array, f: Array, rng: np.random.Generator, draws: int) -> Array:
        """The inner product of `f` with each of many draws from `y`. Both are (rows, k)."""
        donors, lengths = self.donors(rng, draws), np.array([len(rows) for rows in self.runs])
        total = np.zeros(draws)
        for members in groups_of(lengths):
            length = lengths[members[0]]
            # A donor keeps its weight in the score, however long the run that it is lent to.
            lent = np.array([y[_stretched(r, length)] * len(r) / length for r in self.runs])
            spectra = np.fft.rfft(lent, axis=1).conj()
            for run in members:
                own = np.fft.rfft(f[self.runs[run]], axis=0)
                by_shift = np.fft.irfft((own * spectra).sum(axis=2), length, axis=1)
                total += by_shift[donors[:, run], rng.integers(length, size=draws)]
        return total


def _stretched(rows: Array, length: int) -> Array:
    return np.asarray(rows[(2 * np.arange(length) + 1) * len(rows) // (2 * length)])
