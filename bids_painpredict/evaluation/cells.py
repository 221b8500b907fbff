"""The first stage of a contrast: each person's mean in each cell, at equal stimuli."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bids_painpredict.evaluation.regression import TOLERANCE
from bids_painpredict.signals.scaling import centre_within
from bids_painpredict.study import Array, groups_of

MAX_BINS, MIN_SAMPLES_PER_BIN = 5, 6


@dataclass(frozen=True, eq=False)
class CellMeans:
    """Each owner's mean in each cell, as weighted sums of samples.

    An owner is a person, or one person's session, run or sample.

    Attributes
    ----------
    rows : ndarray
        The rows of the study that count.
    owners, cells : ndarray
        Those of each of these rows, counted from 0.
    weights : ndarray
        As (rows, cells). A row's weight in another cell than its own is an adjustment.
    """

    rows: Array
    owners: Array
    cells: Array
    weights: Array

    @classmethod
    def plain(cls, rows: Array, labels: Array, cells: Array, cell_count: int) -> "CellMeans":
        """`labels` tell the rows' owners apart."""
        owners = np.unique(labels, return_inverse=True)[1]
        places = owners * cell_count + cells
        weights = (cells[:, None] == np.arange(cell_count)) / np.bincount(places)[places, None]
        return cls(rows, owners, cells, weights)

    @property
    def first_rows(self) -> Array:
        """A row of the study for each owner."""
        return self.rows[np.unique(self.owners, return_index=True)[1]]

    def of(self, values: Array) -> Array:
        """(owners, cells), with zero in a cell that an owner lacks. `values` are the study's."""
        weighted = self.weights * values[self.rows, None]
        return np.column_stack([np.bincount(self.owners, column) for column in weighted.T])

    def of_owners(self, kept: Array) -> "CellMeans":
        rows = kept[self.owners]
        owners = np.unique(self.owners[rows], return_inverse=True)[1]
        return CellMeans(self.rows[rows], owners, self.cells[rows], self.weights[rows])

    def adjusted(self, columns: list[pd.Series], signs: Array) -> tuple["CellMeans", Array]:
        """The means at each owner's usual values of these columns, by a regression for each.

        The mask says for which owners the contrast with these `signs` is then free of them.
        """
        weights, is_free = self.weights.copy(), []
        cells = [
            np.asarray(column, object if column.dtype != float else float) for column in columns
        ]
        for places in groups_of(self.owners):
            parts = [regressors(each[self.rows[places]]) for each in cells]
            terms = np.hstack([np.empty((len(places), 0)), *parts])
            terms -= terms.mean(axis=0)
            terms /= np.maximum(np.abs(terms).max(axis=0), TOLERANCE)
            within_cells = centre_within(terms, groups_of(self.cells[places]))
            within_cells[np.abs(within_cells) < TOLERANCE] = 0
            slopes = np.linalg.pinv(within_cells, TOLERANCE)
            weights[places] -= slopes.T @ (terms.T @ weights[places])
            is_free.append(np.allclose(signs @ weights[places].T @ terms, 0, atol=1e-6))
        return CellMeans(self.rows, self.owners, self.cells, weights), np.array(is_free)


def regressors(cells: Array) -> Array:
    """(rows, terms): numbers as they are, and a column of 0 and 1 for each label but the first."""
    if cells.dtype == float:
        return cells[:, None].copy()
    codes = pd.factorize(cells, sort=True)[0]
    return np.asarray(codes[:, None] == np.arange(1, codes.max(initial=0) + 1), float)


def as_levels(stimulus: pd.Series, owners: Array) -> list[pd.Series]:
    """Columns that stand for any curve over the stimulus's levels.

    Intensities that hardly repeat within a person fall into bins, with a slope through them all.
    """
    by_owner = stimulus.groupby(owners)
    distinct, counts = by_owner.nunique().median(), by_owner.count().median()
    if stimulus.dtype != float or distinct <= max(counts / 2, MAX_BINS - 1):
        return [stimulus.astype(object)]
    bins = np.clip(counts // MIN_SAMPLES_PER_BIN, 1, MAX_BINS)
    return [np.ceil(by_owner.rank(pct=True) * bins).astype(object), stimulus]
