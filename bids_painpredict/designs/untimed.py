"""The designs with no course in time: images, and one target for each person."""

from typing import ClassVar

import numpy as np

from bids_painpredict.designs.design import Design, Sampling, SignalKind, Window
from bids_painpredict.settings import Design as DesignName
from bids_painpredict.signals.scaling import centre_within, signal_unit
from bids_painpredict.study import Array, Run, Study, groups_of
from bids_painpredict.targets.kind import TargetKind


class Images(Design):
    name = "images"
    sample_noun = "an image"
    description = "Each image was one sample, and voxels without data counted as zero."
    steps: ClassVar = {
        "means": ("whiten", "favour-evoked"),
        "voxels": ("damp-noisy", "favour-evoked"),
    }
    rating_steps = ("even-out-people",)
    has_time_series = False
    no_clock = "Images have no course in time, and the order of a table's rows means nothing."
    per_person: ClassVar[DesignName] = "mean-images"

    def sampler(self, run: Run, window: Window) -> Array:
        return np.arange(len(run.samples))

    def samples(self, series: Array, run: Run, sampling: Sampling) -> Array:
        # Any scaling by the run would make an image depend on the others.
        return np.nan_to_num(series) if np.isnan(series[0]).any() else series


class PerPerson(Design):
    name = "none"
    sample_noun = "a run"
    description = "Each run was one sample, and the predictions of a person's runs were averaged."
    one_target_per_person = True
    no_clock = "One target per person has no course in time."
    part_names: ClassVar[tuple[str, ...]] = ("level", "fluctuation")
    # The two parts come in unlike units.
    steps: ClassVar = dict.fromkeys(("means", "voxels", "nuisance"), ("standardise",))

    def sampling(self, window: Window, signals: SignalKind) -> Sampling:
        return Sampling(parts=1 if signals == "correlations" else len(self.part_names))

    def sampler(self, run: Run, window: Window) -> Array:
        return np.tile(run.kept / run.kept.sum(), (len(run.samples), 1))

    def samples(self, series: Array, run: Run, sampling: Sampling) -> Array:
        """Each signal's level among the others, and its fluctuation."""
        kept = series[run.kept] / signal_unit(run)
        levels = kept.mean(axis=0)
        if np.isfinite(levels).sum() > 1:
            levels -= np.nanmean(levels)
        return np.nan_to_num(np.stack([levels, kept.std(axis=0)], axis=1)).reshape(1, -1)

    def stretches(self, run: Run, window: Window) -> Array:
        return self.sampler(run, window)

    def default_features(self, study: Study, kind: TargetKind) -> list[str]:
        return ["connectivity" if len(study.atlas.regions) > 1 else "regions"]

    def predicted_together(self, study: Study) -> Array:
        return study.person_of_row

    def pooled(self, values: Array, study: Study, rows: Array) -> Array:
        return np.asarray(values - centre_within(values, groups_of(study.person_of_row[rows])))


class MeanImages(PerPerson):
    name = "mean-images"
    sample_noun = "a run's mean image"
    description = "Each run's mean image was one sample, and a person's predictions were averaged."
    steps: ClassVar = Images.steps
    has_time_series = False
    part_names = ()
    per_person: ClassVar[DesignName] = "mean-images"

    def sampling(self, window: Window, signals: SignalKind) -> Sampling:
        return Sampling()

    def samples(self, series: Array, run: Run, sampling: Sampling) -> Array:
        return np.nan_to_num(series.mean(axis=0, keepdims=True))

    def default_features(self, study: Study, kind: TargetKind) -> list[str]:
        return Images().default_features(study, kind)


class TableRows(Images):
    name = "table"
    sample_noun = "a table's row"
    description = "Each row of {measures} was one sample."
    steps: ClassVar = {"means": ("standardise",)}  # its columns may come in unlike units
    is_table = True
    no_clock = "A table's samples have no course in time."
    per_person = "mean-table"


class MeanRows(MeanImages):
    name = "mean-table"
    sample_noun = "the mean of a run's rows"
    description = "Each run's mean row was one sample, and a person's predictions were averaged."
    steps: ClassVar = TableRows.steps
    is_table = True
    per_person = "mean-table"

    def samples(self, series: Array, run: Run, sampling: Sampling) -> Array:
        known = series[np.isfinite(series).all(axis=1)]
        return super().samples(known if len(known) else series, run, sampling)
