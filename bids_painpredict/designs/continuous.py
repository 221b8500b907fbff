"""Continuous ratings: each volume is a sample."""

import numpy as np

from bids_painpredict.designs.design import Design, Sampling, SignalKind, Window
from bids_painpredict.settings import Analysis
from bids_painpredict.signals.scaling import around_mean
from bids_painpredict.signals.trials import sample_weights
from bids_painpredict.study import Array, Run, Study


class Continuous(Design):
    name = "continuous"
    sample_noun = "a volume"
    description = "Signals were centred, and put on a common scale, within each run."
    stretch = "in windows of {connectivity_window:g} s"
    # People may share a drift and an onset, which only a swap of whole curves keeps.
    nulls = ("circular-shift", "curve-swap")
    samples_between_stimuli = True

    def window(self, study: Study, train: Array, analysis: Analysis) -> Window:
        return -analysis.connectivity_window / 2, analysis.connectivity_window / 2

    def keeps_level(self, signals: SignalKind) -> bool:
        # BOLD has no zero, so activity is known only against the rest of its run.
        return signals == "correlations"

    def sampling(self, window: Window, signals: SignalKind) -> Sampling:
        # Scaling each cluster by itself would inflate those that hold only noise.
        return Sampling(window, standardise=signals == "nuisance")

    def sampler(self, run: Run, window: Window) -> Array:
        return run.sample_volumes

    def samples(self, series: Array, run: Run, sampling: Sampling) -> Array:
        return np.asarray(around_mean(series, run, sampling.standardise)[run.sample_volumes])

    def stretches(self, run: Run, window: Window) -> Array:
        return np.asarray(sample_weights(run, window, 1)[0])

    def clock(self, run: Run) -> tuple[Array, float]:
        return run.samples["onset"].to_numpy(float), run.seconds_per_volume
