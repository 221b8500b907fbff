"""The stored form of a run and of its atlas: the writer, and the reader."""

import io
import json
import os
from contextlib import suppress
from dataclasses import asdict
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bids_painpredict.errors import DataError
from bids_painpredict.outputs.integrity import read_arrays
from bids_painpredict.outputs.run_status import Columns, Done, RatingScale
from bids_painpredict.outputs.status import REPAIR, Record, root_of, run_file
from bids_painpredict.outputs.voxel_files import StoredVoxels, write_voxels
from bids_painpredict.outputs.writing import atomic
from bids_painpredict.settings import InputName, Ratings, Signals
from bids_painpredict.study import Atlas, Run
from bids_painpredict.study.arrays import short_digest
from bids_painpredict.study.projections import Projections
from bids_painpredict.study.spaces.registry import restore_atlas

SIGNALS, VOXELS = "signals.npz", "voxels.npy"
NUMERIC_SAMPLE_COLUMNS = ("onset", "rating", "duration", "rating_onset")


def write_run(
    prefix: Path, run: Run, ratings: Ratings, signals: Signals, kind: InputName, source: Path
) -> Done:
    """Write the arrays, and return the record of all that `run` itself tells."""
    endings = [SIGNALS]
    if run.voxels:
        endings.append(VOXELS)
        write_voxels(run_file(prefix, VOXELS), run.voxels())
    numeric = [name for name in run.samples if name in NUMERIC_SAMPLE_COLUMNS]
    text = run.samples.drop(columns=numeric)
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
    return Done(
        input=kind,
        source=source.name,
        scan_digest=run.scan_digest,
        opening_digest=run.opening_digest,
        image_digests=run.image_digests,
        image_grid=run.image_grid,
        space=run.atlas.space,
        settings=asdict(ratings) | asdict(signals),
        design=run.design,
        repetition_time=run.tr,
        start_time=run.start_time,
        volumes=len(run.kept),
        samples=len(run.samples),
        rated_samples=int(run.samples["rating"].count()),
        rating_scale=RatingScale(*run.scale),
        atlas=_write_atlas(root_of(prefix), run.atlas),
        coverage={},
        columns=Columns(numeric, list(text), list(run.confounds)),
        arrays={ending: run_file(prefix, ending).stat().st_size for ending in endings},
        files=(),
        fingerprint="",
    )


def _write_atlas(output_dir: Path, atlas: Atlas) -> str:
    """Named by content, so that runs share one file and concurrent jobs agree on it."""
    name = _atlas_name(json.dumps(atlas.header), atlas)
    with atomic(output_dir / name) as path:
        path.write_bytes(_packed(atlas))
    return name


@lru_cache(maxsize=1)
def _packed(atlas: Atlas) -> bytes:
    """Compressing it takes as long as reading a few images, so runs share the work."""
    file = io.BytesIO()
    np.savez_compressed(file, allow_pickle=False, header=json.dumps(atlas.header), **atlas.arrays)
    return file.getvalue()


def _atlas_name(header: str, atlas: Atlas) -> str:
    return f"atlases/{short_digest((header + atlas.digest).encode())}.npz"


class RunReader:
    """Reads the runs of one OUTPUT_DIR. Runs on the same atlas share one object."""

    def __init__(self, output_dir: Path) -> None:
        self.output_dir = output_dir
        self._atlases: dict[str, Atlas] = {}

    def atlas(self, record: Record) -> Atlas:
        name = record.done.atlas
        if name not in self._atlases:
            path = self.output_dir / name
            fault = f"{path} is missing or damaged. {REPAIR}"
            if not os.path.lexists(path):
                raise DataError(fault)
            arrays = read_arrays(path, fault)
            header = str(arrays.get("header"))
            with suppress(LookupError, ValueError):
                atlas = restore_atlas(json.loads(header), arrays)
                if _atlas_name(header, atlas) == name:
                    self._atlases[name] = atlas
            if name not in self._atlases:
                raise DataError(fault)
        return self._atlases[name]

    def run(self, record: Record) -> Run:
        done, atlas, path = record.done, self.atlas(record), run_file(record.prefix, SIGNALS)
        fault = f"{path} is damaged. {REPAIR}"
        arrays = read_arrays(path, fault)
        if not record.is_intact(SIGNALS):
            raise DataError(fault)
        columns = done.columns
        samples: dict[str, Any] = dict(zip(columns.samples, arrays["samples"].T, strict=True))
        for name, cells in zip(columns.sample_text, arrays["sample_text"].T, strict=True):
            samples[name] = pd.Series([cell or None for cell in cells.tolist()], dtype=object)
        voxels = StoredVoxels(
            run_file(record.prefix, VOXELS).absolute(),
            done.checksums.get(VOXELS),
            atlas,
            arrays["regions"],
        )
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
            atlas=atlas,
            scan_digest=done.scan_digest,
            opening_digest=done.opening_digest,
            image_digests=done.image_digests,
            image_grid=done.image_grid,
            projections=Projections.restore(arrays),
            scale=done.rating_scale.ends,
            voxels=voxels if VOXELS in done.arrays else None,
        )
