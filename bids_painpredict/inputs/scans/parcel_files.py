"""Parcel time series, in tables or CIFTI files."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from bids_painpredict.errors import DataError, UsageError
from bids_painpredict.inputs.cifti import is_cifti, open_cifti
from bids_painpredict.inputs.reading import listed
from bids_painpredict.inputs.scans.discovery import Source
from bids_painpredict.inputs.scans.images import MAX_VOLUMES
from bids_painpredict.inputs.scans.input_kind import parcellation_of
from bids_painpredict.inputs.tables import NUMBER, numbers, read_table
from bids_painpredict.study import Array, Atlas, ParcelAtlas


@dataclass(frozen=True)
class Parcels:
    atlas: Atlas
    signals: Array  # (parcels, rows)
    header_tr: float | None


def read_parcels(source: Source, wanted: str | None, model_atlas: Atlas | None) -> Parcels:
    path = source.file.path
    name = parcellation_of(source.file)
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
    return Parcels(atlas, signals, tr)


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
