"""Which signals follow the target in people at large, tested with no model in between.

A decoder's weights are not zero where there is no source, and neither is its activation pattern:
both take up noise that the sources share. The folds agree on that noise, since they share their
training data. Each person's slope on their own target has none of these faults.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bids_painpredict.evaluation.maps.correction import (
    ALPHA,
    DRAWS,
    PermutedTargets,
    discoveries,
    factorised,
    t_test,
    t_values,
)
from bids_painpredict.evaluation.nulls import FLIP, SWAP, nulls_for
from bids_painpredict.evaluation.statistic import Statistic, rated_rows
from bids_painpredict.models.training import MIN_SHARE_WITHIN
from bids_painpredict.signals.scaling import centre_within
from bids_painpredict.study import Array
from bids_painpredict.targets.numbers import unit_deviations

# With so few units a t test has hardly any power over a map, and all sign flips can be tried.
MAX_UNITS_TO_FLIP = 10


@dataclass(frozen=True)
class SlopeMap:
    """Arrays are (signals, outputs)."""

    t: Array
    degrees: int
    beats_permutations: Array  # family-wise; true everywhere if there are none
    needs_t: bool  # whether the t must pass a false discovery rate too

    def stable(self, per_fold: Array) -> Array:
        """Where the slope is significant, and a model's values have its sign in every fold."""
        agrees = (per_fold * np.sign(self.t) > 0).all(axis=0)
        # The others count as p = 1 before the correction, so the rate holds for what is shown.
        passed = discoveries(self.t * agrees, self.degrees) if self.needs_t else agrees
        return np.asarray(passed & self.beats_permutations)


@dataclass(frozen=True, eq=False)
class SlopeTest:
    """Over the statistic's units: families, people, or one person's sessions or runs.

    It is a t test, or for few units a family-wise test by sign flips. Where people may share a
    drift, the slopes must beat swapped curves too.
    """

    statistic: Statistic
    seed: int
    conditions: Array | None = None  # a label for each row; slopes are taken within these
    keeps_level: bool = True  # whether the signals can compare runs

    @cached_property
    def _y(self) -> Array:
        return np.nan_to_num(self.statistic.kind.regressors(self.statistic.targets))

    @cached_property
    def _is_between_units(self) -> bool:
        statistic = self.statistic
        if len(statistic.people) > 1 or not self.keeps_level:
            return statistic.across_people
        (rows,) = statistic.people
        within = centre_within(self._y, statistic.units)[rows].var(axis=0).sum()
        return bool(within < MIN_SHARE_WITHIN * self._y[rows].var(axis=0).sum())

    @cached_property
    def _owners(self) -> Array:
        """Whose slope each row counts for."""
        statistic = self.statistic
        return statistic.study.person_of_row if len(statistic.people) > 1 else statistic.unit_of_row

    @cached_property
    def _cells(self) -> list[Array]:
        """The sets of rows that have a mean offset each."""
        labels = [self._owners] if self.conditions is None else [self._owners, self.conditions]
        labels += [] if self.keeps_level else [self.statistic.study.run_of_row]
        return rated_rows(np.unique(labels, axis=1, return_inverse=True)[1], self.statistic.targets)

    @cached_property
    def _row_weights(self) -> Array:
        """(rows, outputs). A signal's sum over a unit, so weighted, is the unit's slope or mean."""
        statistic, weights = self.statistic, np.zeros_like(self._y)
        if self._is_between_units:
            for rows in statistic.units:
                weights[rows] = 1 / len(rows)
            return weights
        owners, y = self._owners, centre_within(self._y, self._cells)
        for rows in rated_rows(owners, statistic.targets):
            weights[rows] = y[rows] / np.maximum(np.square(y[rows]).sum(axis=0), 1e-30)
        # A family's slope is the mean of its members'.
        for rows in statistic.units:
            weights[rows] /= max(len(np.unique(owners[rows][weights[rows].any(axis=1)])), 1)
        return weights

    @cached_property
    def flips_signs(self) -> bool:
        return FLIP in nulls_for(self.statistic) and len(self.statistic.units) <= MAX_UNITS_TO_FLIP

    @cached_property
    def _permutations(self) -> tuple[PermutedTargets, Array, Array] | None:
        """The permuted targets with their basis and loadings, if the test has any."""
        statistic = self.statistic
        names = [name for name in nulls_for(statistic) if name == SWAP or self.flips_signs]
        if not names:
            return None
        permuted = PermutedTargets.draw(statistic, self.seed, dict.fromkeys(names, DRAWS))
        y = permuted.centred(self._cells)
        for rows in statistic.people:
            y[rows] = unit_deviations(y[rows])
        return permuted, *factorised(y)

    def run(self, runs: Iterable[tuple[Array, Array]], variance_ratio: float = 1.0) -> SlopeMap:
        """`runs` gives the rows of each run, and the signals (rows, signals) there."""
        weights, sums = self._row_weights.astype(np.float32), dict[int, Array]()
        products, totals, squares = np.zeros((3, 1))
        for rows, signals in runs:
            if weights[rows].any():
                unit = self.statistic.unit_of_row[rows[0]]
                sums[unit] = sums.get(unit, 0) + (weights[rows].T @ signals).T
            if self._permutations:
                products = products + self._permutations[1][rows].T @ signals
                totals = totals + signals.sum(axis=0, dtype=float)
                squares = squares + np.einsum("ij,ij->j", signals, signals, dtype=float)
        shape = -1, signals.shape[1], weights.shape[1]
        by_unit = np.reshape([sums[unit] for unit in sorted(sums)], shape).astype(float)
        if self._is_between_units:
            t, degrees = self._correlate(by_unit)
        else:
            _, t, degrees = t_test(by_unit, variance_ratio)
        passed = np.ones(t.shape, bool)
        if self._permutations:
            spread = squares - totals**2 / len(weights)
            spread = np.where(spread > 1e-9 * squares, spread, np.inf)
            passed = self._beat_permutations((products / np.sqrt(spread)).astype(np.float32))
        return SlopeMap(t, degrees, passed, needs_t=not self.flips_signs)

    def _correlate(self, means: Array) -> tuple[Array, int]:
        """The t of a regression over the units' means, after prewhitening one person's sessions."""
        y = np.array([self._y[rows].mean(axis=0) for rows in self.statistic.units])[:, None]
        if rho := self.statistic.autocorrelation:
            means, y = means[1:] - rho * means[:-1], y[1:] - rho * y[:-1]
        r, degrees = (unit_deviations(means) * unit_deviations(y)).sum(axis=0), len(y) - 2
        return t_values(r * np.sqrt(max(degrees, 0)), np.sqrt(np.maximum(1 - r * r, 0))), degrees

    def _beat_permutations(self, products: Array) -> Array:
        """By each signal's correlation with the target, pooled over people."""
        assert self._permutations
        (permuted, _, loadings), outputs = self._permutations, self._y.shape[1]
        sizes = np.abs(products.T @ loadings).reshape(products.shape[1], -1, outputs)
        by_output = sizes.swapaxes(1, 2).reshape(-1, sizes.shape[1])
        return permuted.p_values(by_output).reshape(-1, outputs) <= ALPHA
