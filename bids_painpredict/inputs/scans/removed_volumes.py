"""Where a scan's rows lie among the run's volumes, once a pipeline has taken some out.

A row out of place would put every later rating on the wrong volume.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bids_painpredict.errors import DataError
from bids_painpredict.inputs.reading import json_number
from bids_painpredict.inputs.scans.discovery import Source
from bids_painpredict.inputs.scans.timing import sidecar_clock
from bids_painpredict.inputs.scans.upstream import (
    acquired_volumes,
    is_from_xcp_d,
    recorded_metadata,
)
from bids_painpredict.inputs.tables import numbers, read_table
from bids_painpredict.notes import note
from bids_painpredict.study import Array

GIGA_SCRUBBED = "NumberOfVolumesDiscardedByMotionScrubbing"
GIGA_DROPPED = "NumberOfVolumesDiscardedByNonsteadyStatesDetector"


@dataclass(frozen=True)
class RowPlaces:
    rows: Array  # (volumes,), the row of each; for one that was taken out, a row nearby
    censored: Array  # (volumes,), taken out or flagged
    dropped: int  # at the start, from the pipeline's own tables too


def place_rows(source: Source, count: int) -> RowPlaces:
    outliers = source.companion("_outliers.tsv") if source.is_denoised else None
    flagged = np.zeros(count, bool)
    if outliers:
        flagged = read_outliers(outliers)
        if count not in (len(flagged), (~flagged).sum()):
            raise _unknown_times(source, count, f"{outliers.name} keeps {(~flagged).sum()}")
    elif scrubbed := json_number(source.metadata(), GIGA_SCRUBBED, source.file.path):
        raise _unknown_times(source, count, f"{scrubbed:g} were scrubbed, with no record of which")
    present = np.ones(count, bool) if len(flagged) == count else ~flagged
    dropped = _dropped_at_start(source, len(present), outliers is not None)
    rows = (np.cumsum(np.pad(present, (dropped, 0))) - 1).clip(0)
    return RowPlaces(rows, np.pad(flagged, (dropped, 0), constant_values=True), dropped)


def read_outliers(path: Path) -> Array:
    """Whether XCP-D flagged each volume. Its exact_N columns only pick subsets for matrices."""
    table = read_table(path)
    names = [name for name in table if not name.lower().startswith("exact")]
    return np.any([np.zeros(len(table)), *(numbers(table[name]) > 0 for name in names)], axis=0)


def _dropped_at_start(source: Source, count: int, has_outliers: bool) -> int:
    path, metadata = source.file.path, recorded_metadata(source)
    start, (tr, _) = json_number(metadata, "StartTime", path), sidecar_clock(source)
    # Slice-time correction moves the start by less than a volume. More allows for dropped ones.
    if start and tr and start >= tr:
        return 0
    recorded = json_number(metadata, GIGA_DROPPED, path)
    dropped = int(np.clip(recorded or 0, 0, count))
    if not (acquired := acquired_volumes(source)):
        if source.is_denoised and recorded is None:
            note("With no scan to compare its length with, the series is taken to lack no volume.")
        return dropped
    total, witness = acquired
    if total - count in (0, dropped):
        return total - count
    if total < count and not source.is_denoised:
        return 0
    from_xcp_d = is_from_xcp_d(source)
    if total > count and from_xcp_d and (has_outliers or _motion_rows(source) == count):
        # XCP-D records no dummy scans, but its own tables account for every other missing row.
        note(f"The first {total - count} volumes of {witness.name} were dropped as dummy scans.")
        return total - count
    if total > count and "StartTime" in source.metadata() and not from_xcp_d:
        return 0
    raise _unknown_times(source, count, f"{witness.name} has {total}")


def _motion_rows(source: Source) -> int | None:
    path = source.companion("_motion.tsv")
    return len(read_table(path)) if path else None


def _unknown_times(source: Source, count: int, evidence: str) -> DataError:
    return DataError(
        f"{source.file.path} has {count} volumes, but {evidence}, so their times are unknown. "
        "Export it with every volume of one run. If only the first or last were removed, give the "
        "time of the first that is left as StartTime in its sidecar."
    )
