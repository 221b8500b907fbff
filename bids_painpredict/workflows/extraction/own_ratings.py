"""The steps that use a run's own ratings. None of them changes its stored signals."""

from pathlib import Path

import numpy as np

from bids_painpredict.designs.design import Window
from bids_painpredict.designs.registry import DESIGNS, design_of
from bids_painpredict.errors import DataError
from bids_painpredict.inputs.ratings.samples import Samples
from bids_painpredict.inputs.scans.discovery import Source
from bids_painpredict.inputs.scans.timing import recorded_high_pass
from bids_painpredict.outputs.run_tables import write_clusters
from bids_painpredict.settings import Settings, Signals
from bids_painpredict.signals import clusters, denoising
from bids_painpredict.signals.alignment import Timing
from bids_painpredict.study import Array, Run, Study


def refuse_filtered_rating(
    source: Source, samples: Samples, timing: Timing, drift: Array, options: Signals
) -> None:
    """A scan from which the rating's own frequencies are gone cannot predict it."""
    # Across its gaps the curve is interpolated, or a few cosines could fit any short piece.
    curve = DESIGNS[samples.design].rating_curve(samples.table["rating"].to_numpy(), timing.times)
    if curve is None:
        return
    filters = {"--denoise acompcor": (drift, "Leave --denoise out, or choose wm-csf.")}
    if options.high_pass:
        filters = {f"--high-pass {options.high_pass:g}": (drift, "Give a longer cutoff, or 0.")}
    if cutoff := recorded_high_pass(source, timing):
        filters[f"{source.file.path}, at {cutoff:.3g} Hz,"] = (
            denoising.drift_terms(timing.count, timing.tr, cutoff),
            "Give input that is not filtered, such as fMRIPrep's volumes.",
        )
    for name, (terms, fix) in filters.items():
        if (share := denoising.explained_share(terms, curve) or 0) > 0.5:
            raise DataError(
                f"The high-pass filter of {name} removes {share:.0%} of the variance of the "
                f"continuous rating in {samples.path}. {fix}"
            )


def own_window(run: Run, settings: Settings) -> Window:
    return design_of(run).window(Study([run]), np.arange(len(run.samples)), settings.analysis)


def _sampler(run: Run, window: Window) -> tuple[Array, Array]:
    """What picks the rated samples from the volumes, as `correlate` takes it, and their ratings."""
    ratings = run.samples["rating"].to_numpy()
    rated = np.flatnonzero(np.isfinite(ratings))
    sampler, usable = design_of(run).usable_sampler(run, rated, window)
    return sampler, ratings[rated[usable]]


def rating_share(run: Run, signals: Array, window: Window) -> float | None:
    """How much of the rating's variance these signals (volumes, signals) explain."""
    sampler, ratings = _sampler(run, window)
    # With as many signals as samples, any rating would be explained.
    if not 0 < signals.shape[1] < len(ratings) - 1:
        return None
    picked = signals[sampler] if sampler.ndim == 1 else sampler @ signals
    return denoising.explained_share(picked, ratings)


def write_own_clusters(prefix: Path, run: Run, voxels: Array, settings: Settings) -> None:
    """The paper's rule, applied to this run alone."""
    atlas, options = run.atlas, settings.signals
    sampler, ratings = _sampler(run, own_window(run, settings))
    correlation = np.zeros(len(voxels), np.float32)
    if len(ratings) >= 3:
        correlation = clusters.correlate(voxels, sampler, ratings[:, None])[:, 0]
    signs = clusters.find_clusters(
        correlation, options.min_correlation, atlas, options.min_cluster_mm3
    )
    columns = clusters.cluster_of_voxel(signs, atlas)
    signals = clusters.average_voxels(voxels, columns, 2 * len(atlas.regions))
    write_clusters(prefix, run, correlation, signs, signals)
