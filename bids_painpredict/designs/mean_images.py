"""One target per person, from images: each run's mean image is a sample."""

from typing import ClassVar

import numpy as np

from bids_painpredict.designs.design import Sampling, SignalKind, Window
from bids_painpredict.designs.images import Images
from bids_painpredict.designs.per_person import PerPerson
from bids_painpredict.study import Array, Run, Study


class MeanImages(PerPerson):
    name = "mean-images"
    sample_noun = "a run's mean image"
    description = "Each run's mean image was one sample, and a person's predictions were averaged."
    steps: ClassVar = Images.steps
    has_time_series = False
    part_names = ()
    per_person = "mean-images"

    def sampling(self, window: Window, signals: SignalKind) -> Sampling:
        return Sampling()

    def samples(self, series: Array, run: Run, sampling: Sampling) -> Array:
        return np.nan_to_num(series.mean(axis=0, keepdims=True))

    def default_features(self, study: Study, by_label: bool) -> str:
        return Images().default_features(study, by_label)
