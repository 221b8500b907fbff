"""The tables and maps that show a run to people and to other software."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bids_painpredict.designs.registry import design_of
from bids_painpredict.outputs.status import run_file
from bids_painpredict.outputs.writing import write_map, write_table
from bids_painpredict.signals.clusters import cluster_names, cluster_of_voxel
from bids_painpredict.study import Array, Run
from bids_painpredict.study.spaces.grid import nifti_image

CIRCULAR = "This run's own ratings picked the voxels, so any agreement with them is circular."


def write_series(
    prefix: Path, run: Run, desc: str, table: pd.DataFrame, description: str, **more: Any
) -> None:
    sidecar = {
        "Description": description,
        "RepetitionTime": run.tr,
        "StartTime": run.start_time,
        "CensoredVolumes": np.flatnonzero(~run.kept),
        **more,
    }
    write_table(run_file(prefix, f"desc-{desc}_timeseries.tsv"), table, sidecar)


def write_signals(prefix: Path, run: Run, slice_timing_corrected: bool = False) -> None:
    regions = pd.DataFrame(run.regions, columns=list(run.atlas.regions))
    text = (
        "Denoised region means, a row per volume; n/a for a region that is not covered. "
        "Censored volumes, counted from 0, are interpolated."
    )
    # Silence is no denial: another pipeline may have corrected its input.
    timing = {"SliceTimingCorrected": True} if slice_timing_corrected else {}
    write_series(prefix, run, "regions", regions, text, **timing)
    if len(run.confounds.columns):
        text = "The nuisance signals that were available, whether or not they were removed."
        write_series(prefix, run, "nuisance", run.confounds, text)


def write_mean(prefix: Path, mean: Array, affine: Array, space: str | None) -> None:
    path, image = run_file(prefix, "desc-mean_boldref.nii.gz"), nifti_image(mean, affine, space)
    write_map(path, image, space, Description="The mean scan, not denoised.", SkullStripped=False)


def write_clusters(
    prefix: Path, run: Run, correlation: Array, signs: Array, signals: Array
) -> None:
    atlas, names = run.atlas, cluster_names(run.atlas)
    text = f"Means of each region's positive and negative clusters; n/a with none. {CIRCULAR}"
    write_series(prefix, run, "clusters", pd.DataFrame(signals, columns=names), text)
    path = run_file(prefix, "desc-correlation_statmap.nii.gz")
    text = "Pearson's r of each voxel of the atlas with the rating."
    write_map(path, atlas.to_image(correlation), atlas.space, Description=text)
    labels = atlas.to_image((cluster_of_voxel(signs, atlas) + 1).astype(np.int32))
    table = pd.DataFrame({"index": np.arange(len(names)) + 1, "name": names})
    write_table(run_file(prefix, "desc-clusters_dseg.tsv"), table, None)
    text = f"Odd labels are positive clusters, and even negative. {CIRCULAR}"
    write_map(run_file(prefix, "desc-clusters_dseg.nii.gz"), labels, atlas.space, Description=text)


def write_ratings(prefix: Path, run: Run, column: str | None, lag: float) -> None:
    rated = run.samples[run.samples["rating"].notna()]
    columns = design_of(run).describe_columns(f'Column "{column}" of the source', lag)
    sidecar = {"Description": "A row for each sample that has a rating.", **columns}
    if len(rated):
        write_table(run_file(prefix, "desc-ratings_timeseries.tsv"), rated, sidecar)
