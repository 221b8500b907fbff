"""Where signals come from. Each kind of input becomes a `Scan`, and all later steps are shared."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from bids_painpredict.errors import DataError
from bids_painpredict.inputs.scans.atlases import Atlases
from bids_painpredict.inputs.scans.confounds import find_confounds, read_confounds
from bids_painpredict.inputs.scans.discovery import Source
from bids_painpredict.inputs.scans.images import Image, open_image
from bids_painpredict.inputs.scans.parcels import read_parcels
from bids_painpredict.parallel import usable_cpus
from bids_painpredict.settings import Settings
from bids_painpredict.signals.resampling import Resampler, sample_volumes
from bids_painpredict.study import Array, Atlas

MAX_SIGNAL_BYTES = 8 * 2**30


@dataclass(frozen=True)
class Extracted:
    """A scan's signals before denoising."""

    signals: Array  # (voxels or parcels, volumes); NaN where nothing was measured
    confounds: pd.DataFrame  # as from `read_confounds`; no columns if there are none
    mean: tuple[Array, Array] | None = None  # the mean BOLD in the atlas's space, and its affine
    details: dict[str, Any] = field(default_factory=dict)  # further entries for the status record


@dataclass(frozen=True)
class Scan:
    """What is known about a run from its header, and the slow step that reads it."""

    atlas: Atlas
    count: int
    header_tr: float | None
    inputs: list[Path]  # the run is redone when one of these changes
    # Called with the run's output prefix, beside which it may write files of its own.
    extract: Callable[[Path], Extracted]


def open_scan(source: Source, atlases: Atlases, settings: Settings) -> Scan:
    if source.origin.kind == "parcels":
        return _parcel_scan(source, atlases, settings)
    image = open_image(source.file.path)
    atlas = atlases.for_run(source)
    if 4 * len(atlas.voxel_regions) * image.count > MAX_SIGNAL_BYTES:
        raise DataError(
            f"{image.path} has {image.count:,} volumes, and the atlas {len(atlas.voxel_regions):,} "
            f"voxels: past the limit of {MAX_SIGNAL_BYTES >> 30} GiB of signals for one run. "
            "Give a smaller or coarser --atlas, or split the run."
        )
    if source.origin.kind == "raw":
        from bids_painpredict.workflows.extraction.raw import (
            raw_scan,  # SimpleITK is slow to import
        )

        return raw_scan(source, image, atlas, atlases, settings)
    return _preprocessed_scan(source, image, atlas, settings)


def _confounds(path: Path | None, count: int) -> pd.DataFrame:
    return read_confounds(path, count) if path else pd.DataFrame(index=range(count))


def _parcel_scan(source: Source, atlases: Atlases, settings: Settings) -> Scan:
    parcels = read_parcels(source, settings.signals.atlas, atlases.model_atlas)
    count, table = parcels.signals.shape[1], find_confounds(source)
    inputs = [source.file.path, table, source.companion("_outliers.tsv")]

    def extract(prefix: Path) -> Extracted:
        return Extracted(parcels.signals, _confounds(table, count))

    return Scan(parcels.atlas, count, None, [path for path in inputs if path], extract)


def _preprocessed_scan(source: Source, image: Image, atlas: Atlas, settings: Settings) -> Scan:
    table = find_confounds(source)

    def extract(prefix: Path) -> Extracted:
        confounds = _confounds(table, image.count)
        resample = Resampler(atlas, image.shape, image.affine, settings.signals.smoothing_fwhm)
        volumes = image.volumes(usable_cpus(settings.execution.nprocs))
        signals, mean = sample_volumes(volumes, image.count, resample)
        return Extracted(signals, confounds, (mean, image.affine))

    return Scan(atlas, image.count, image.tr, [image.path, *([table] if table else [])], extract)
