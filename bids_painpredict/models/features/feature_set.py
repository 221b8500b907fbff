"""What every feature set offers. An instance holds all that training chose, and sees no rating."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np

from bids_painpredict.designs.catalogue import design_of
from bids_painpredict.designs.design import Design, Sampling, SignalKind
from bids_painpredict.memo import Memo
from bids_painpredict.models.steps import Batch
from bids_painpredict.models.training import Training
from bids_painpredict.settings import Analysis
from bids_painpredict.signals.scaling import around_mean
from bids_painpredict.signals.single_trials import clear_rating_response, mean_responses
from bids_painpredict.study import Array, Atlas, Run, Study, fingerprint
from bids_painpredict.target_kinds import TargetKind

MANY_RUNS, MAX_STACKED_VALUES = 24, 2_000_000  # for a second copy, which spares a loop over runs
MAX_VALUES = 500_000_000  # of a study's features, samples times columns
COLUMNS_PER_BLOCK = 4096
ROWS_PER_PRODUCT = 256


@dataclass(frozen=True, eq=False)
class FeatureSet(ABC):
    """A subclass gives `series`, and `_choose` if it learns. Its fields are saved with a model.

    Features come signal by signal, each in `sampling.parts` parts.
    """

    included: Array  # (regions,), False for those left out
    sampling: Sampling
    memo: Memo = field(default_factory=Memo, repr=False, init=False)  # of each run's features

    name: ClassVar[str]
    title: ClassVar[str] = ""  # its name in reports
    # A clause for the methods text. It may name options, and the design's `stretch`, in braces.
    description: ClassVar[str] = ""
    signals: ClassVar[SignalKind] = "means"
    circular: ClassVar[bool] = False  # whether held-out ratings choose the features
    selects_in_each_fold: ClassVar[bool] = False  # so that no other fold has use for its features
    needs_same_voxels: ClassVar[bool] = False  # in every run that a model of it is applied to
    kernel: ClassVar[str] = "linear"  # unless --kernel names another
    has_scales: ClassVar[bool] = False  # whether training combines or chooses among `scales`
    needs_scans: ClassVar[bool] = True
    ranks_regions: ClassVar[bool] = False  # whether --maps regions can take it apart

    @classmethod
    def fault(cls, study: Study, kind: TargetKind, analysis: Analysis) -> str | None:
        """Why these data cannot give this feature set, if they cannot."""
        if cls.needs_same_voxels and (cause := without_shared_voxels(study)):
            return f"--features {cls.name} needs voxels on one grid, but {cause}. Choose regions."
        return None

    @classmethod
    def steps(cls, design: Design) -> tuple[str, ...]:
        """The names of the steps that its features take under this design."""
        return design.steps.get(cls.signals, ())

    @classmethod
    def learn(cls, training: Training) -> list[Self]:
        """The features that `training` chooses: one set for all columns of targets, or one each.

        Folds that agree on all that a set depends on share it.
        """
        window = training.window
        if cls.signals == "correlations":
            window = training.design.plain_window(training.study, training.rows, training.analysis)
        sampling = training.design.sampling_to_learn(window, cls.signals, training.kind)
        sources = fingerprint(training.included, *cls._learns_from(training))
        key = cls, training.study, sampling, training.signals, sources
        memo = training.fold_memo if cls.selects_in_each_fold else training.memo
        return memo.get(key, partial(cls._choose, training, sampling))

    @classmethod
    def _learns_from(cls, training: Training) -> list[Array]:
        """The arrays of `training` that `_choose` depends on, beside the included regions."""
        return []

    @classmethod
    def _choose(cls, training: Training, sampling: Sampling) -> list[Self]:
        return [cls(training.included, sampling)]

    def extract(self, study: Study, rows: Array) -> Array:
        """The features of some of a study's samples, as (rows, features)."""
        if len(study.runs) >= MANY_RUNS and (stacked := self._stacked(study)) is not None:
            return stacked.take(rows, axis=0)
        features = np.empty((0, 0), np.float32)
        for run, places, own_rows in study.split_by_run(rows):
            whole = self.remembered(study, run)
            if not len(features):
                features = np.empty((len(rows), whole.shape[1]), np.float32)
            features[places] = whole[own_rows]
        return features

    def _stacked(self, study: Study) -> Array | None:
        """The features of all samples, if they are few and every run's have been made."""
        if study not in self.memo and not all(run in self.memo for run in study.runs):
            return None

        def stack() -> Array | None:
            parts = [self.remembered(study, run) for run in study.runs]
            return np.vstack(parts) if sum(map(np.size, parts)) <= MAX_STACKED_VALUES else None

        return self.memo.get(study, stack)

    def batch(self, training: Training, x: Array) -> Batch:
        """The training data before any step, given `x` (training rows, features)."""
        return training.batch(x, self.sampling, self.signals)

    def remembered(self, study: Study, run: Run) -> Array:
        """As `of_run`, but made only once."""
        return self.memo.get(run, partial(self.of_run, study, run))

    def of_run(self, study: Study, run: Run) -> Array:
        """The features of all of a run's samples, made anew."""
        samples = design_of(run).samples(self.series(study, run), run, self.sampling)
        return np.ascontiguousarray(samples, np.float32)

    def rating_response(self, study: Study, rows: Array) -> Array | None:
        """For betas, each feature's mean response to the rating period in these rows' runs."""
        if not self.sampling.is_betas or self.signals not in ("means", "voxels"):
            return None
        runs = [run for run, _, _ in study.split_by_run(rows)]
        return clear_rating_response(np.sum([self.mean_responses(study, r) for r in runs], axis=0))

    def mean_responses(self, study: Study, run: Run) -> Array:
        def estimate() -> Array:
            return mean_responses(around_mean(self.series(study, run), run, False), run)

        return self.memo.get((run, "mean responses"), estimate)

    @abstractmethod
    def series(self, study: Study, run: Run) -> Array:
        """The signals, as (volumes, signals)."""

    def own_steps(self, design: Design) -> tuple[str, ...]:
        """As `steps`, where they depend on what training chose."""
        return self.steps(design)

    def weights_on_voxels(self, weights: Array, whole: FeatureSet, study: Study) -> Array:
        """For one of the scales of `whole`: weights on its features, as weights on `whole`'s."""
        return weights

    def scales(self, training: Training) -> Sequence[FeatureSet]:
        """The feature sets that training combines in its place, if there are several."""
        return ()

    def for_pattern(self, study: Study) -> FeatureSet:
        """The features on which the pain pattern is taken."""
        return self

    def atlas_in(self, study: Study) -> Atlas:
        """The atlas that its signals lie on."""
        return study.atlas

    @property
    def learnt(self) -> dict[str, Any]:
        """The arrays and names that a saved model keeps, beside `sampling`."""
        return {
            f.name: getattr(self, f.name) for f in fields(self) if f.init and f.name != "sampling"
        }

    def signal_names(self, atlas: Atlas) -> list[str]:
        """Empty where the signals are too many to list."""
        return []

    def signal_regions(self, atlas: Atlas) -> Array | None:
        """The region that each signal belongs to, where that has a meaning."""
        return None

    def signal_of_voxel(self, atlas: Atlas) -> Array | None:
        """The signal that each voxel is part of, or -1, where that has a meaning."""
        return None

    @property
    def selected_signs(self) -> Array | None:
        """+1 or -1 for each voxel that training selected, where it selects any."""
        return None


def without_shared_voxels(study: Study) -> str | None:
    """Why the runs have no voxels on one grid, if they have none."""
    if not study.atlas.has_voxels:
        return f"the input was {study.atlas.holds}"
    return "each person has an atlas of their own" if study.has_personal_atlases else None


def too_many_values(name: str, width: int, study: Study, limit: int = MAX_VALUES) -> str | None:
    """The refusal of `width` values for each sample, if they pass the limit."""
    if width * len(study.run_of_row) <= limit:
        return None
    return (
        f"{name} would hold {width:,} values for each of {len(study.run_of_row):,} samples, past "
        f"the limit of {limit:,} in all. Give a coarser --atlas."
    )


def positions_among(kept: Array) -> Array:
    """Each kept item's position among the kept ones, and -1 for the others."""
    return np.where(kept, kept.cumsum() - 1, -1)


class WideFeatureSet(FeatureSet):
    """One with so many features that they are read in blocks of columns, for the Gram matrix."""

    @staticmethod
    @abstractmethod
    def count_signals(atlas: Atlas, included: Array) -> int: ...

    def width(self, study: Study) -> int:
        return self.count_signals(study.atlas, self.included) * self.sampling.parts

    def column_blocks(self, study: Study) -> list[slice]:
        width = self.width(study)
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
        for columns in self.column_blocks(study):
            block = np.empty((len(rows), columns.stop - columns.start), np.float32)
            for run, places, own_rows in parts:
                block[places] = self.block_of_run(study, run, columns)[own_rows]
            yield columns, block

    def times(self, study: Study, rows: Array, others: Array) -> Array:
        """The inner products (rows, others) of the features with `others` (others, features)."""
        products = np.empty((len(rows), len(others)), np.float32)
        parts = list(study.split_by_run(rows))
        # Each product reads all of `others`, so short runs go together.
        step = max(1, ROWS_PER_PRODUCT * len(parts) // max(len(rows), 1))
        for start in range(0, len(parts), step):
            batch = parts[start : start + step]
            features = np.vstack([self.remembered(study, run)[at] for run, _, at in batch])
            products[np.concatenate([places for _, places, _ in batch])] = features @ others.T
        return products
