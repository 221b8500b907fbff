"""Coordinates that keep every inner product with the training samples, and every distance.

A machine that is blind to rotations learns the same from them as from the features.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np
from scipy.linalg import solve_triangular

from bids_painpredict.designs.registry import design_of
from bids_painpredict.models.features.feature_set import WideFeatureSet
from bids_painpredict.models.steps import (
    Batch,
    DropConstant,
    Step,
    centring_groups,
    fit_steps,
    spread_of,
)
from bids_painpredict.signals.scaling import centre_within
from bids_painpredict.study import Array, Study

# Each is summed by whichever fold's thread is free. A fixed number keeps the rounding the same.
PARTS = 2


@dataclass(frozen=True, eq=False)
class Products:
    study: Study
    rows: Array  # those of whole runs, in order
    parts: list[Array]  # their sum is the Gram matrix
    present: Array  # (runs, features as bits), set where a feature is not zero throughout

    @classmethod
    def of(cls, extractor: WideFeatureSet, study: Study, rows: Array) -> Self:
        extractor.prepare(study, rows)
        jobs = {
            (study, rows.tobytes(), part): partial(_sum_part, extractor, study, rows, part)
            for part in range(PARTS)
        }
        grams, present = zip(*extractor.memo.get_all(jobs), strict=True)
        return cls(study, rows, list(grams), np.bitwise_or.reduce(present))

    def between(self, first: Array, second: Array) -> Array:
        first, second = (np.searchsorted(self.rows, each) for each in (first, second))
        return np.asarray(sum(part[first].take(second, axis=1) for part in self.parts))

    def squares(self, rows: Array) -> Array:
        places = np.searchsorted(self.rows, rows)
        return np.asarray(sum(part[places, places] for part in self.parts))

    def present_in(self, rows: Array) -> Array:
        """Which features any run of these rows has, padded to whole bytes."""
        owners = self.study.run_of_row
        runs = np.isin(np.unique(owners[self.rows]), owners[rows])
        return np.unpackbits(np.bitwise_or.reduce(self.present[runs])).astype(bool)


def _sum_part(
    extractor: WideFeatureSet, study: Study, rows: Array, part: int
) -> tuple[Array, Array]:
    runs = [run for run, _, _ in study.split_by_run(rows)]
    blocks = extractor.column_blocks(study.atlas)
    gram = np.zeros((len(rows), len(rows)), np.float32)
    present = np.zeros((len(runs), -(-blocks[-1].stop // 8)), np.uint8)
    for columns in blocks[part::PARTS]:
        tiles = [extractor.block_of_run(study, run, columns) for run in runs]
        found = np.pad([tile.any(axis=0) for tile in tiles], [(0, 0), (columns.start % 8, 0)])
        present[:, columns.start // 8 : -(-columns.stop // 8)] |= np.packbits(found, axis=1)
        if design_of(study).one_target_per_person:
            tiles = [np.vstack(tiles)]
        # Run by run, so that not even the rounding depends on which other runs were rated.
        ends = np.cumsum([0, *map(len, tiles)])
        for index, tile in enumerate(tiles):
            strip = np.hstack([tile @ other.T for other in tiles[: index + 1]])
            gram[ends[index] : ends[index + 1], : ends[index + 1]] += strip
    gram = np.tril(gram)
    gram += np.tril(gram, -1).T
    return gram, present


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
