"""Reading the models of format 1, which measure every sample against the others of its run."""

from typing import Any

import numpy as np

from bids_painpredict.designs.trials import parts_of
from bids_painpredict.study import Array


def migrate(header: dict[str, Any], arrays: dict[str, Array]) -> None:
    """Rewrite a model's content, in place, as format 2 would hold it."""
    features, design = header["features"], header["design"]
    parts = 1
    if features != "connectivity" and design == "none":
        parts = 1 if features == "measures" else 2
    elif features in ("regions", "clusters") and design == "trials":
        parts = parts_of(header["window"])
    header["sampling"] = {
        "window": header["window"],
        "parts": parts,
        "standardise": design == "trials",
    }
    header |= {"within_runs": design != "none", "anchor": None, "scale": [None, None]}
    # Its values hold the training mean, and its margin is about as far as ratings reach above that.
    is_rating = header["margin"] is not None and design != "none"
    peak = float(arrays["intercept"][0]) + header["margin"] if is_rating else None
    header |= {"usual_peak": peak, "personal": False, "rating_scale": [None, None]}
    is_whitened = header["signals"]["denoise"] == "motion-whitened" and design != "trials"
    header["signals"]["fixed_weights"] = is_whitened
    header["learnt"] = {"columns": header["columns"]} if features == "measures" else {}
    arrays["features_included"] = arrays["included"]
    if "voxel_values" in arrays:
        arrays["features_signs"] = arrays["voxel_values"]
    steps = [
        ("centre", "mean", arrays["mean"]),
        ("whiten", "matrix", arrays.get("whitening")),
        ("standardise", "gain", np.asarray(arrays["gain"])),
        ("drop-constant", "kept", arrays["kept"]),
    ]
    header["steps"] = []
    for name, field, values in steps:
        if values is not None:
            arrays[f"step_{len(header['steps'])}_{field}"] = values
            header["steps"].append(name)
