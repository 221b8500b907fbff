"""Parcel time series, in tables or CIFTI files."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from bids_painpredict.errors import DataError, UsageError, UserError
from bids_painpredict.inputs.cifti import is_cifti, open_cifti
from bids_painpredict.inputs.layout import IMAGE_EXTENSIONS
from bids_painpredict.inputs.reading import json_number, listed
from bids_painpredict.inputs.scans.discovery import Source
from bids_painpredict.inputs.scans.images import MAX_VOLUMES, open_image
from bids_painpredict.inputs.tables import NUMBER, numbers, read_table
from bids_painpredict.study import Array, Atlas, ParcelAtlas


@dataclass(frozen=True)
class Parcels:
    atlas: Atlas
    signals: Array  # (parcels, volumes); NaN at volumes that the pipeline removed
    header_tr: float | None


def read_parcels(source: Source, wanted: str | None, model_atlas: Atlas | None) -> Parcels:
    path, entities = source.file.path, source.file.entities
    name = entities.get("seg") or entities.get("atlas") or "parcels"
    if model_atlas is None and wanted not in (None, name):
        raise UsageError(
            f'{path} holds the parcels "{name}", and no volumes to which --atlas {wanted} could '
            "apply. Leave out --atlas, or give --derivatives with volumes."
        )
    table, tr = _read_ptseries(path) if is_cifti(path) else (_read_tsv(path), None)
    atlas = model_atlas or ParcelAtlas(name, tuple(table))
    if absent := [region for region in atlas.regions if region not in table]:
        raise DataError(
            f"{path} lacks the model's parcels {listed(absent)}. Give series of the parcellation "
            f'that the model was trained on, "{atlas.name}".'
        )
    signals = np.array([numbers(table[region]) for region in atlas.regions])
    return Parcels(atlas, _restore_removed_volumes(signals, source), tr)


def _read_tsv(path: Path) -> pd.DataFrame:
    table = read_table(path)
    if all(NUMBER.fullmatch(column) for column in table) and not all(map(str.isdecimal, table)):
        raise DataError(f"{path} has no parcel names in its first line. Add them.")
    if len(table) > MAX_VOLUMES or not len(table.columns):
        raise DataError(
            f"{path} must have a column for each parcel and at most {MAX_VOLUMES:,} rows."
        )
    return table


def _read_ptseries(path: Path) -> tuple[pd.DataFrame, float | None]:
    file = open_cifti(path, "ptseries")
    if len(set(file.parcels)) < len(file.parcels):
        raise DataError(f"{path} gives two parcels one name. Give each a name of its own.")
    return pd.DataFrame(file.values().T, columns=file.parcels, dtype=float), file.tr


def _restore_removed_volumes(signals: Array, source: Source) -> Array:
    """A series with rows taken out would put every later rating on the wrong volume."""
    path, metadata, rows = source.file.path, source.metadata(), signals.shape[1]
    present = np.ones(rows, bool)
    scrubbed = json_number(metadata, "NumberOfVolumesDiscardedByMotionScrubbing", path)
    if outliers := source.companion("_outliers.tsv"):
        table = read_table(outliers)
        flagged = np.any([numbers(table[column]) > 0 for column in table], axis=0)
        present = ~np.atleast_1d(flagged)
        if len(present) == rows:
            signals = signals[:, present]
        scrubbed = present.sum() != signals.shape[1]
    unsteady = json_number(metadata, "NumberOfVolumesDiscardedByNonsteadyStatesDetector", path)
    if "StartTime" not in metadata:
        present = np.append(np.zeros(int(np.clip(unsteady or 0, 0, rows)), bool), present)
    if scrubbed or ("StartTime" not in metadata and _raw_volumes(source) > len(present)):
        raise DataError(
            f"{path} has {rows} rows, which do not match the volumes of its scan, so their times "
            "are unknown. Export the series with a row for every volume, or give StartTime in "
            "its sidecar if only the first volumes were removed."
        )
    restored = np.full((len(signals), len(present)), np.nan)
    restored[:, present] = signals
    return restored


def _raw_volumes(source: Source) -> int:
    images = source.origin.raw.inherited(source.entities, ("bold",), IMAGE_EXTENSIONS, ("echo",))
    try:
        return open_image(images[-1].path).count if images else 0
    except UserError:  # With a derivative, the raw images need not be there.
        return 0
