"""The steps that use a run's own ratings. None of them changes its stored signals."""

from pathlib import Path
from typing import Any

import numpy as np

from bids_painpredict.errors import DataError
from bids_painpredict.inputs.ratings.samples import Samples
from bids_painpredict.inputs.scans.discovery import Source
from bids_painpredict.inputs.scans.timing import recorded_high_pass
from bids_painpredict.outputs.run_tables import write_clusters
from bids_painpredict.settings import Settings
from bids_painpredict.signals import clusters, denoising, trials
from bids_painpredict.signals.alignment import Timing
from bids_painpredict.study import Array, Run

Window = tuple[float, float] | None


def refuse_filtered_rating(source: Source, samples: Samples, timing: Timing, drift: Array) -> None:
    """A scan from which the rating's own frequencies are gone cannot predict it."""
    if samples.design != "continuous":
        return
    ratings = samples.table["rating"].to_numpy()
    rated = np.isfinite(ratings)
    filters = {"--denoise acompcor": (drift, "Leave --denoise out, or choose wm-csf.")}
    if cutoff := recorded_high_pass(source, timing):
        filters[f"{source.file.path}, at {cutoff:.3g} Hz,"] = (
            denoising.drift_terms(timing.count, timing.tr, cutoff),
            "Give input that is not filtered, such as fMRIPrep's volumes.",
        )
    if not rated.any():
        return
    # Across its gaps the curve is interpolated, or a few cosines could fit any short piece.
    curve = np.interp(timing.times, timing.times[rated], ratings[rated])
    for name, (terms, fix) in filters.items():
        if (share := denoising.explained_share(terms, curve) or 0) > 0.5:
            raise DataError(
                f"The high-pass filter of {name} removes {share:.0%} of the variance of the "
                f"continuous rating in {samples.path}. {fix}"
            )


def trial_window(run: Run, settings: Settings) -> Window:
    if run.design != "trials":
        return None
    times = (run.samples[name].to_numpy() for name in ("onset", "duration", "rating_onset"))
    return settings.analysis.trial_window or trials.default_window(*times)


def _sampler(run: Run, window: Window) -> tuple[Array, Array]:
    """What picks the rated samples from the volumes, as `correlate` takes it, and their ratings."""
    ratings = run.samples["rating"].to_numpy()
    rated = np.isfinite(ratings)
    if window is None:
        return run.sample_volumes[rated], ratings[rated]
    (weights,) = trials.sample_weights(run, window, 1)
    rated &= weights.any(axis=1)
    return weights[rated], ratings[rated]


def nuisance_shares(run: Run, removed: Array, settings: Settings) -> dict[str, Any]:
    """How much of the rating's variance the available and the removed signals explain."""
    window = trial_window(run, settings)
    sampler, ratings = _sampler(run, window)

    def share(signals: Array) -> float | None:
        # With as many signals as samples, any rating would be explained.
        if not 0 < signals.shape[1] < len(ratings) - 1:
            return None
        picked = signals[sampler] if sampler.ndim == 1 else sampler @ signals
        return denoising.explained_share(picked, ratings)

    return {
        "TrialWindow": window,
        "RatingVarianceInNuisance": share(run.confounds.to_numpy(float)),
        "RatingVarianceInRegressors": share(removed),
    }


def write_own_clusters(prefix: Path, run: Run, voxels: Array, settings: Settings) -> None:
    """The paper's rule, applied to this run alone."""
    atlas, options = run.atlas, settings.signals
    sampler, ratings = _sampler(run, trial_window(run, settings))
    correlation = np.zeros(len(voxels), np.float32)
    if len(ratings) >= 3:
        correlation = clusters.correlate(voxels, sampler, ratings[:, None])[:, 0]
    signs = clusters.find_clusters(
        correlation, options.min_correlation, atlas, options.min_cluster_mm3
    )
    columns = clusters.cluster_of_voxel(signs, atlas)
    signals = clusters.average_voxels(voxels, columns, 2 * len(atlas.regions))
    write_clusters(prefix, run, correlation, signs, signals)
