"""Beta or contrast images: each is a sample as it stands, measured from its run's own baseline."""

from typing import ClassVar

import numpy as np

from bids_painpredict.designs.design import Design, Sampling, Window
from bids_painpredict.study import Array, Run, Study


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
    per_person = "mean-images"

    def sampler(self, run: Run, window: Window) -> Array:
        return np.arange(len(run.samples))

    def samples(self, series: Array, run: Run, sampling: Sampling) -> Array:
        # Any scaling by the run would make an image depend on the others.
        return np.nan_to_num(series) if np.isnan(series[0]).any() else series

    def default_features(self, study: Study, by_label: bool) -> str:
        return "regions" if study.has_personal_atlases else "voxels"
