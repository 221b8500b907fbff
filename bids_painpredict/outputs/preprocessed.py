"""What our own preprocessing leaves behind, under fMRIPrep's names."""

from pathlib import Path

import numpy as np
import pandas as pd

from bids_painpredict.inputs import layout
from bids_painpredict.outputs.status import run_file, run_prefix
from bids_painpredict.outputs.writing import write_image, write_json, write_table, write_text
from bids_painpredict.study import Array

RAS_TO_LPS = np.diag([-1, -1, 1, 1])


def write_motion(prefix: Path, confounds: pd.DataFrame, transforms: Array) -> Path:
    """Write each volume's transform and the confounds table, and return the table's path."""
    write_transform(prefix, "orig", "boldref", transforms)
    path = run_file(prefix, "desc-confounds_timeseries.tsv")
    sidecar: dict[str, object] = {
        "Description": "Head motion since the first volume, about the head's centre, on RAS axes."
    }
    for name in confounds.filter(regex="^(trans|rot|framewise)_"):
        sidecar[name] = {"Units": "rad" if name.startswith("rot") else "mm"}
    write_table(path, confounds, sidecar)
    return path


def write_transform(prefix: Path, source: str, target: str, transforms: Array) -> None:
    """Write ITK's text format. Moving an image to `target` takes points the other way, so
    `transforms` (one or many, in RAS) take points of `target` to `source`."""
    lines = ["#Insight Transform File V1.0"]
    for index, matrix in enumerate(RAS_TO_LPS @ transforms.reshape(-1, 4, 4) @ RAS_TO_LPS):
        numbers = " ".join(f"{value:.9g}" for value in (*matrix[:3, :3].flat, *matrix[:3, 3]))
        lines += [
            f"#Transform {index}",
            "Transform: AffineTransform_double_3_3",
            f"Parameters: {numbers}",
            "FixedParameters: 0 0 0",
        ]
    path = run_file(prefix, f"from-{source}_to-{target}_mode-image_xfm.txt")
    write_text(path, "\n".join(lines) + "\n")


def anatomy_prefix(output_dir: Path, t1w: Path) -> Path:
    prefix = run_prefix(output_dir, layout.parse_name(t1w).entities)
    return prefix.parent.with_name("anat") / prefix.name


def write_anatomy(prefix: Path, space: str, volume: Array, affine: Array) -> Path:
    stem = f"space-{space}_desc-preproc_T1w"
    sidecar = {"Description": "The T1w after affine registration.", "SkullStripped": False}
    write_json(run_file(prefix, f"{stem}.json"), sidecar)
    path = run_file(prefix, f"{stem}.nii.gz")
    write_image(path, volume, affine)
    return path
