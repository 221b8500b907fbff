"""The inner products between samples whose features no fold changes. They use no rating."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from bids_painpredict.designs.registry import design_of
from bids_painpredict.models.features.wide import WideFeatureSet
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
