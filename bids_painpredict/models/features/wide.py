"""Feature sets that can be too wide to copy, and so also come in blocks of columns."""

from abc import abstractmethod
from collections.abc import Iterator
from functools import partial

import numpy as np

from bids_painpredict.models.features.feature_set import FeatureSet
from bids_painpredict.study import Array, Atlas, Run, Study

COLUMNS_PER_BLOCK = 4096
ROWS_PER_PRODUCT = 256


class WideFeatureSet(FeatureSet):
    @staticmethod
    @abstractmethod
    def count_signals(atlas: Atlas, included: Array) -> int: ...

    def width(self, atlas: Atlas) -> int:
        return self.count_signals(atlas, self.included) * self.sampling.parts

    def column_blocks(self, atlas: Atlas) -> list[slice]:
        width = self.width(atlas)
        starts = range(0, width, COLUMNS_PER_BLOCK)
        return [slice(start, min(start + COLUMNS_PER_BLOCK, width)) for start in starts]

    def prepare(self, study: Study, rows: Array) -> None:
        """Let the threads that need the same runs share out the reading."""
        runs = [run for run, _, _ in study.split_by_run(rows)]
        self.memo.get_all({run: partial(self.of_run, study, run) for run in runs})

    def block_of_run(self, study: Study, run: Run, columns: slice) -> Array:
        return self.remembered(study, run)[:, columns]

    def blocks(self, study: Study, rows: Array) -> Iterator[tuple[slice, Array]]:
        """Each block's columns, and a new array of their features at `rows`."""
        self.prepare(study, rows)
        parts = list(study.split_by_run(rows))
        for columns in self.column_blocks(study.atlas):
            block = np.empty((len(rows), columns.stop - columns.start), np.float32)
            for run, places, own_rows in parts:
                block[places] = self.block_of_run(study, run, columns)[own_rows]
            yield columns, block

    def times(self, study: Study, rows: Array, others: Array) -> Array:
        """The features at `rows` @ others.T"""
        products = np.empty((len(rows), len(others)), np.float32)
        parts = list(study.split_by_run(rows))
        # Each product reads all of `others`, so short runs go together.
        step = max(1, ROWS_PER_PRODUCT * len(parts) // max(len(rows), 1))
        for start in range(0, len(parts), step):
            batch = parts[start : start + step]
            features = np.vstack([self.remembered(study, run)[own] for run, _, own in batch])
            products[np.concatenate([places for _, places, _ in batch])] = features @ others.T
        return products
