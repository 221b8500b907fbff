"""Opening a scan of any kind: its rows at their true times, and its confounds beside them."""

from dataclasses import replace
from pathlib import Path

from bids_painpredict.inputs.reading import json_number
from bids_painpredict.inputs.scans.atlases import Atlases
from bids_painpredict.inputs.scans.confounds import (
    COMPCOR,
    NON_STEADY,
    REGRESSORS,
    combined_components,
    find_confounds,
    read_confounds,
)
from bids_painpredict.inputs.scans.discovery import Source
from bids_painpredict.inputs.scans.input_kind import Extracted, Scan
from bids_painpredict.inputs.scans.removed_volumes import place_rows
from bids_painpredict.settings import Settings


def open_scan(source: Source, atlases: Atlases, settings: Settings) -> Scan:
    scan = source.origin.kind.open(source, atlases, settings)
    if source.origin.kind.is_raw:
        return scan
    placement, table = place_rows(source, scan.count), find_confounds(source)
    count, needs_compcor = len(placement.rows), COMPCOR[0] in REGRESSORS[settings.signals.denoise]
    masks = table.with_suffix(".json") if table and needs_compcor else None
    masks = masks if masks and (masks.exists() or masks.is_symlink()) else None
    mean_fd = json_number(source.metadata(), "MeanFramewiseDisplacement", source.file.path)

    def extract(prefix: Path) -> Extracted:
        compcor = combined_components(masks) if table and needs_compcor else ()
        confounds = read_confounds(table, count, placement.dropped, compcor)
        if placement.censored.any():
            confounds[NON_STEADY] = (confounds.get(NON_STEADY, 0) + placement.censored).clip(0, 1)
        found = replace(scan.extract(prefix), confounds=confounds, mean_fd=mean_fd)
        if count == scan.count:
            return found
        projections = found.projections and found.projections.at(placement.rows)
        return replace(
            found, signals=found.signals.take(placement.rows, 1), projections=projections
        )

    companions = [path for path in (table, masks, source.companion("_outliers.tsv")) if path]
    return replace(scan, count=count, inputs=[*scan.inputs, *companions], extract=extract)
