"""From extracted signals to a denoised run: censor, check coverage, regress, average."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from bids_painpredict.designs.registry import DESIGNS
from bids_painpredict.errors import DataError, UsageError
from bids_painpredict.inputs.reading import listed
from bids_painpredict.inputs.scans.confounds import Nuisance
from bids_painpredict.inputs.scans.images import constant_scan
from bids_painpredict.notes import note
from bids_painpredict.settings import Design, Signals
from bids_painpredict.signals import denoising
from bids_painpredict.signals.alignment import Timing
from bids_painpredict.signals.clusters import VOXELS_PER_BLOCK, average_voxels
from bids_painpredict.signals.denoising import LEAST_COVERAGE
from bids_painpredict.signals.gross_volumes import find_gross_rows, find_gross_volumes
from bids_painpredict.study import Array, Atlas

FEWEST_AFTER_CENSORING = 10
FEWEST_VOLUMES_IN_A_PERIOD = 4
VOXELS_PER_PROBE = 512


@dataclass(frozen=True)
class Cleaned:
    kept: Array
    regions: Array
    gross: Array  # the empty or spiking volumes, counted from 1
    coverage: Array  # of each region
    denoise: Callable[[Array], None]  # does the same to other signals of the run


def drift_for(design: Design, options: Signals, timing: Timing) -> Array:
    """The cosines to remove. The options and the design choose them, and never the ratings."""
    seconds, strategy = options.high_pass, options.denoise
    if seconds is None:
        by_strategy = {"none": 0, "acompcor": denoising.DRIFT_SECONDS}
        seconds = by_strategy.get(strategy, DESIGNS[design].high_pass)
    if strategy == "acompcor" and not 0 < seconds <= denoising.DRIFT_SECONDS:
        note("aCompCor's components come from filtered data, and miss what --high-pass leaves in.")
    if 0 < seconds < FEWEST_VOLUMES_IN_A_PERIOD * timing.tr:
        raise UsageError(
            f"--high-pass {seconds:g} would remove nearly all of a scan with a TR of "
            f"{timing.tr:g} s. Give a period in seconds, such as 128, and not a frequency."
        )
    return denoising.drift_terms(timing.count, timing.tr, 1 / seconds if seconds else 0)


def clean(
    signals: Array,
    atlas: Atlas,
    nuisance: Nuisance,
    drift: Array,
    options: Signals,
    tr: float,
    scan: Path,
) -> Cleaned:
    """Denoise `signals` in place. Those that are not measured become zero throughout."""
    blocks = np.array_split(signals, len(signals) // VOXELS_PER_BLOCK + 1)
    present = np.any([np.isfinite(block).any(axis=0) for block in blocks], axis=0)
    usable = nuisance.kept & present
    find_gross = find_gross_volumes if atlas.has_voxels else find_gross_rows
    kept = usable & ~find_gross(signals, usable)
    _refuse_constant(blocks, kept, scan)
    measured = np.concatenate([np.isfinite(block[:, kept]).all(axis=1) for block in blocks])
    measured &= present.any()
    if atlas.has_voxels:
        owners, count = atlas.voxel_regions, len(atlas.regions)
        coverage = np.bincount(owners, measured, count) / np.bincount(owners, None, count).clip(1)
        measured &= coverage[owners] >= LEAST_COVERAGE
    else:
        # Pipelines fill a parcel that lies outside the scan with a constant.
        measured &= np.ptp(signals[:, kept], axis=1) > 0 if kept.any() else True
        coverage = measured.astype(float)
    _name_uncovered(atlas, coverage, scan)
    regressors = np.column_stack([nuisance.regressors.to_numpy(float), drift])
    signals[~measured] = 0
    if atlas.has_voxels:
        kept &= ~find_gross_rows(average_voxels(signals, owners, count).T, kept)
    gross = np.flatnonzero(usable & ~kept) + 1
    if len(gross):
        note(f"These volumes, counted from 1, are empty or spike: {listed(gross, 40)}.")
    _refuse_too_few(kept, regressors, scan)
    # Drift terms already keep slow motion from resembling a response.
    whitened = options.denoise == "motion-whitened" and regressors.size and not drift.size
    denoise = partial(denoising.denoise, regressors=regressors, kept=kept)
    if whitened and options.fixed_weights:
        denoise = partial(denoise, slow=denoising.drift_terms(len(kept), tr))
    elif whitened:
        denoise = partial(denoise, probes=_probes(signals, atlas, kept))
    denoise(signals)
    if atlas.has_voxels:
        regions = average_voxels(signals, atlas.voxel_regions, len(atlas.regions))
    else:
        regions = np.where(measured, signals.T, np.nan)
    return Cleaned(kept, regions, gross, coverage, denoise)


def _probes(signals: Array, atlas: Atlas, kept: Array) -> Array:
    """Mean signals (volumes, probes) of the regions, with large ones cut into slabs."""
    means = _slab_means(signals, atlas) if atlas.has_voxels else signals.T.astype(float)
    return means[:, np.ptp(means[kept], axis=0) > 0]


def _slab_means(signals: Array, atlas: Atlas) -> Array:
    owners = atlas.voxel_regions
    sizes = np.bincount(owners)
    slabs = np.ceil(sizes / VOXELS_PER_PROBE).astype(int)
    # Each voxel's place among those of its region.
    rank = np.argsort(np.argsort(owners, kind="stable")) - (sizes.cumsum() - sizes)[owners]
    slab = (slabs.cumsum() - slabs)[owners] + rank * slabs[owners] // sizes[owners]
    return average_voxels(signals, slab, slabs.sum())


def _refuse_constant(blocks: list[Array], kept: Array, scan: Path) -> None:
    """An empty scan is left to the check of coverage."""
    has_values = False
    for block in blocks if kept.sum() > 1 else []:
        values = block[:, kept]
        values = values[np.isfinite(values).all(axis=1)]
        if np.ptp(values, axis=1).any():
            return
        has_values |= bool(values.any())
    if has_values:
        raise constant_scan(scan)


def _name_uncovered(atlas: Atlas, coverage: Array, scan: Path) -> None:
    lost = [
        name for name, share in zip(atlas.regions, coverage, strict=True) if share < LEAST_COVERAGE
    ]
    if len(lost) == len(atlas.regions):
        raise DataError(
            f"{scan} has signal in no region of {atlas.name}: the best coverage is "
            f"{coverage.max():.0%}. Check that the scan is not empty, and in the atlas's space."
        )
    if lost:
        note(f"These regions lack coverage, so they are n/a: {listed(lost, 40)}.")


def _refuse_too_few(kept: Array, regressors: Array, scan: Path) -> None:
    count = int(kept.sum())
    rank = denoising.orthonormal_basis(regressors).shape[1]
    if count < max(rank + 3, min(FEWEST_AFTER_CENSORING, len(kept) // 2)):
        raise DataError(
            f"{scan} keeps {count} of {len(kept)} volumes after scrubbing and other censoring, too "
            f"few for an analysis with {rank} regressors. Choose another --denoise, or leave the "
            "run out with --max-fd or --bids-filter-file."
        )
    if count < len(kept):
        note(f"{len(kept) - count} of {len(kept)} volumes are censored.")
