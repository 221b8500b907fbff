"""The stored form of a run and of its atlas: the writer, and the reader."""

import hashlib
import json
import zipfile
from collections.abc import Mapping
from dataclasses import asdict
from functools import partial
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
import pandas as pd

from bids_painpredict.errors import DataError
from bids_painpredict.inputs.reading import opening
from bids_painpredict.outputs.status import Record, run_file
from bids_painpredict.outputs.writing import atomic
from bids_painpredict.settings import Ratings, Signals
from bids_painpredict.study import Array, Atlas, Run
from bids_painpredict.study.projections import Projections
from bids_painpredict.study.spaces.registry import restore_atlas

SIGNALS, VOXELS = "signals.npz", "voxels.npy"
NUMERIC_SAMPLE_COLUMNS = ("onset", "rating", "duration", "rating_onset")
# NumPy reads headers with the ast module, which in Python 3.11 can fail in two threads at once.
_HEADERS = Lock()


def write_run(
    output_dir: Path, prefix: Path, run: Run, ratings: Ratings, signals: Signals
) -> dict[str, Any]:
    """Write the arrays, and return the entries of the status record that `read_run` needs."""
    endings = [SIGNALS]
    if run.voxels:
        endings.append(VOXELS)
        _write_voxels(run_file(prefix, VOXELS), run.voxels())
    numeric = [name for name in run.samples if name in NUMERIC_SAMPLE_COLUMNS]
    text = run.samples.drop(columns=numeric)
    columns = {"samples": numeric, "sample_text": list(text), "confounds": list(run.confounds)}
    with atomic(run_file(prefix, SIGNALS)) as path:
        np.savez(
            path,
            kept=run.kept,
            regions=run.regions,
            confounds=run.confounds.to_numpy(float),
            samples=run.samples[numeric].to_numpy(float),
            sample_text=np.where(text.isna(), "", text.to_numpy(object)).astype(str),
            allow_pickle=False,
            **(run.projections.arrays if run.projections else {}),
        )
    return {
        "Design": run.design,
        "RepetitionTime": run.tr,
        "StartTime": run.start_time,
        "Settings": asdict(ratings) | asdict(signals),
        "Atlas": _write_atlas(output_dir, run.atlas),
        "Columns": columns,
        "Arrays": {ending: run_file(prefix, ending).stat().st_size for ending in endings},
    }


def _write_voxels(path: Path, voxels: Array) -> None:
    # np.save writes through C, and some of its versions miss a disk that fills at the very end.
    with atomic(path) as partial, partial.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, np.lib.format.header_data_from_array_1_0(voxels))
        file.write(voxels.data)


def _write_atlas(output_dir: Path, atlas: Atlas) -> str:
    """Named by content, so that runs share one file and concurrent jobs agree on it."""
    header = json.dumps(atlas.header)
    name = f"atlases/{hashlib.sha256((header + atlas.digest).encode()).hexdigest()[:16]}.npz"
    with atomic(output_dir / name) as path:
        np.savez_compressed(path, allow_pickle=False, header=header, **atlas.arrays)
    return name


class RunReader:
    """Reads the runs of one OUTPUT_DIR. Runs on the same atlas share one object."""

    def __init__(self, output_dir: Path) -> None:
        self.output_dir = output_dir
        self._atlases: dict[str, Atlas] = {}

    def atlas(self, record: Record) -> Atlas:
        name = record.done.atlas
        if name not in self._atlases:
            arrays = _load(self.output_dir / name)
            header = json.loads(str(arrays["header"]))
            self._atlases[name] = restore_atlas(header, arrays)
        return self._atlases[name]

    def run(self, record: Record) -> Run:
        done, arrays = record.done, _load(run_file(record.prefix, SIGNALS))
        columns = done.columns
        samples: dict[str, Any] = dict(zip(columns.samples, arrays["samples"].T, strict=True))
        for name, cells in zip(columns.sample_text, arrays["sample_text"].T, strict=True):
            samples[name] = pd.Series([cell or None for cell in cells.tolist()], dtype=object)
        voxels = partial(_map_voxels, run_file(record.prefix, VOXELS).absolute())
        return Run(
            participant=record.participant,
            entities={key: value for key, value in record.entities.items() if key != "sub"},
            design=done.design,
            tr=done.repetition_time,
            start_time=done.start_time,
            samples=pd.DataFrame(samples),
            kept=arrays["kept"],
            regions=arrays["regions"],
            confounds=pd.DataFrame(arrays["confounds"], columns=columns.confounds),
            atlas=self.atlas(record),
            scan_digest=done.scan_digest,
            image_grid=done.image_grid,
            projections=Projections.restore(arrays),
            scale=done.rating_scale.ends,
            voxels=voxels if VOXELS in done.arrays else None,
        )


def _map_voxels(path: Path) -> Array:
    with _HEADERS:
        voxels: Array = np.load(path, mmap_mode="r")
    return voxels


def _load(path: Path) -> Mapping[str, Array]:
    try:
        with _HEADERS, opening(path), path.open("rb") as file, np.load(file) as arrays:
            return dict(arrays)
    except (zipfile.BadZipFile, ValueError) as error:
        raise DataError(
            f"{path} is damaged. Remove it, and run the participant level again."
        ) from error
