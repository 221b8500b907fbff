"""Coordinates that keep every inner product with the training samples, and every distance.

A machine that is blind to rotations learns the same from them as from the features.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import solve_triangular

from bids_painpredict.models.features.wide import WideFeatureSet
from bids_painpredict.models.span.products import Products
from bids_painpredict.models.steps.centre import centring_groups
from bids_painpredict.models.steps.gain import spread_of
from bids_painpredict.models.steps.registry import fit_steps
from bids_painpredict.models.steps.select import DropConstant
from bids_painpredict.models.steps.step import Batch, Step
from bids_painpredict.signals.scaling import centre_within
from bids_painpredict.study import Array, Study

# Added to each sample's square, as a share of it, to cover float32's rounding of the products.
JITTERS = (1e-6, 1e-5, 1e-4, 1e-3)


@dataclass(frozen=True, eq=False)
class Span:
    """The span of (features - origin) * gain at the training rows."""

    extractor: WideFeatureSet
    study: Study
    rows: Array
    origin: Array
    gain: Array  # zero for a feature that is dropped
    steps: Sequence[Step]  # which apply that gain
    groups: list[Array] | None = None  # the rows to centre within, if the gain settled them
    shared: Products | None = None

    def blocks(self, study: Study, rows: Array) -> Iterator[tuple[slice, Array]]:
        for columns, block in self.extractor.blocks(study, rows):
            block -= self.origin[columns]
            block *= self.gain[columns]
            yield columns, block

    def extract(self, study: Study, rows: Array) -> Array:
        """Coordinates (rows, training rows + 1). The last is a sample's distance from the span."""
        found = np.zeros((len(rows), len(self.rows) + 1), np.float32)
        known = np.isin(rows, self.rows) & (study is self.study)
        order = np.argsort(self.rows)
        found[known, :-1] = self._own[order[np.searchsorted(self.rows, rows[known], sorter=order)]]
        if not known.all():
            products, squares = self._products(study, rows[~known])
            within = solve_triangular(self._own, products.T, lower=True, check_finite=False).T
            found[~known, :-1] = within
            found[~known, -1] = np.sqrt(np.maximum(squares - np.vecdot(within, within), 0))
        return found

    def mixtures(self, directions: Array) -> Array:
        """Directions (coordinates, count), as weights (training rows, count) on the samples."""
        within = directions[:-1].astype(np.float32)
        return np.asarray(solve_triangular(self._own, within, trans="T", lower=True))

    @cached_property
    def _own(self) -> Array:
        """The training samples' coordinates: the Cholesky factor of their Gram matrix."""
        if self.shared:
            return _factor(self.shared.between(self.rows, self.rows))
        gram = np.zeros((len(self.rows), len(self.rows)))
        for _, block in self.blocks(self.study, self.rows):
            gram += block @ block.T
        return _factor(gram)

    def _products(self, study: Study, rows: Array) -> tuple[Array, Array]:
        """Those with the training samples, and each sample's with itself."""
        shared = self.shared
        if shared and study is self.study and np.isin(rows, shared.rows).all():
            squares = shared.squares(rows)
            if shared.present_in(rows)[: len(self.gain)][self.gain == 0].any():
                squares = np.sum([np.vecdot(x, x) for _, x in self.blocks(study, rows)], axis=0)
            return shared.between(rows, self.rows), squares
        new = np.hstack([block for _, block in self.blocks(study, rows)])
        squares = np.square(new).sum(axis=1)
        # With the gain twice on this side, the training samples need no copy.
        new *= self.gain
        products = self.extractor.times(self.study, self.rows, new).T
        return products - (new @ self.origin)[:, None], squares


def _factor(gram: Array) -> Array:
    gram = gram.astype(float, copy=False)
    squares = gram.diagonal().copy()
    for jitter in JITTERS:
        np.fill_diagonal(gram, squares + jitter * (squares + squares.mean() / 100))
        try:
            return np.linalg.cholesky(gram).astype(np.float32)
        except np.linalg.LinAlgError:
            continue
    raise FloatingPointError("The samples' inner products are not finite.")


def shared_span(extractor: WideFeatureSet, study: Study, rows: Array, among: Array) -> Span:
    """Of the features as they are, from the products among more rows, which all folds share."""
    shared, width = Products.of(extractor, study, among), extractor.width(study.atlas)
    present = shared.present_in(rows)[:width]
    steps = [] if present.all() else [DropConstant(np.flatnonzero(present))]
    origin, gain = np.zeros(width, np.float32), present.astype(np.float32)
    return Span(extractor, study, rows, origin, gain, steps, shared=shared)


def weighted_span(
    extractor: WideFeatureSet, study: Study, rows: Array, gains: Sequence[str], batch: Batch
) -> Span:
    """After steps that give each feature a gain. `batch` need not hold the features."""

    def echo(values: Array) -> Array:
        return np.asarray(sum(x @ (values @ x) for _, x in extractor.blocks(study, rows)))

    groups, width = centring_groups(batch, echo), extractor.width(study.atlas)
    mean, spread = np.empty((2, width), np.float32)
    for columns, block in extractor.blocks(study, rows):
        mean[columns], spread[columns] = block.mean(axis=0), spread_of(centre_within(block, groups))
    # These steps see only each feature's mean and spread, which one row can carry.
    steps, left = fit_steps(gains, replace(batch, x=spread[None], mean=mean))
    gain = np.ones((left.x.shape[1], 1))
    for step in reversed(steps):
        gain = step.weights_before(gain, width)
    return Span(extractor, study, rows, mean, gain[:, 0].astype(np.float32), steps, groups)
