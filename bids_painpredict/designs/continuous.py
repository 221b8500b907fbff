"""Continuous ratings: each volume is a sample."""

import numpy as np
import pandas as pd

from bids_painpredict.designs.design import Design, Sampling, SignalKind, Window
from bids_painpredict.settings import Analysis
from bids_painpredict.signals.scaling import around_mean
from bids_painpredict.signals.trial_windows import sample_weights
from bids_painpredict.study import Array, Run, Study


class Continuous(Design):
    name = "continuous"
    sample_noun = "a volume"
    description = "Signals were centred, and put on a common scale, within each run."
    stretch = "in linearly detrended windows of {connectivity_window:g} s"
    # People may share a drift and an onset, which only a swap of whole curves keeps.
    nulls = ("circular-shift", "curve-swap")
    samples_between_stimuli = True
    high_pass = 0  # a pain episode lasts minutes, so a filter would remove it with the drift
    options = ("lag", "pain_free", "connectivity_window")

    def kept_samples(self, samples: pd.DataFrame, kept: Array) -> pd.DataFrame:
        return samples[kept]

    def describe_columns(self, source: str, lag: float) -> dict[str, dict[str, str]]:
        return {
            "onset": {"Description": "The volume's time.", "Units": "s"},
            "rating": {"Description": f"{source}, {lag:g} s before the volume."},
        }

    def rating_curve(self, ratings: Array, times: Array) -> Array | None:
        rated = np.isfinite(ratings)
        return np.interp(times, times[rated], ratings[rated]) if rated.any() else None

    def window(self, study: Study, train: Array, analysis: Analysis) -> Window:
        return -analysis.connectivity_window / 2, analysis.connectivity_window / 2

    def keeps_level(self, signals: SignalKind) -> bool:
        # BOLD has no zero, so activity is known only against the rest of its run.
        return signals == "correlations"

    def sampling(self, window: Window, signals: SignalKind) -> Sampling:
        if signals == "correlations":
            # A run's drift would correlate its regions in all of its windows alike.
            return Sampling(window, detrend=True)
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
