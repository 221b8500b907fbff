"""All that is known about format 1 of the participant outputs. Records are upgraded as they load.

Format 1 has no checksums and no hashes of its input, and it whitened motion with fixed weights.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pandas as pd

from bids_painpredict.inputs.layout import Dataset
from bids_painpredict.outputs.run_status import Done, InputFile, Provenance
from bids_painpredict.signals.clusters import average_voxels
from bids_painpredict.study import Array, Atlas

FIXED_WEIGHTS = "that of format 1"  # what messages call its whitening
MIN_SHARED_RATINGS = 0.8  # outlying ratings, which it kept, are now set aside


def upgraded(done: Done, folder: Path, output_dir: Path) -> Done:
    """The record of a run in `folder`, with the fields that the current format has."""
    # It names the scan. The other people in the output stand for the dataset.
    scan = (folder / done.source).relative_to(output_dir)
    provenance = Provenance(
        has_folder=bool(done.rating_source),
        companions=tuple(Dataset(output_dir).participants()),
        files=(InputFile("scan", str(scan), done.input != "raw"),),
    )
    settings = done.settings | {"fixed_weights": done.is_whitened}
    # No fingerprint matches this one, so a rerun makes the run again.
    return msgspec.structs.replace(done, provenance=provenance, settings=settings, fingerprint="")


def upgraded_atlas_header(header: Mapping[str, Any], arrays: Mapping[str, Array]) -> dict[str, Any]:
    """It names no kind of atlas, and gives parcels an empty grid."""
    return {
        "kind": header.get("kind") or ("grid" if arrays["labels"].size else "parcels"),
        **header,
    }


def voxels_match_regions(voxels: Array, regions: Array, atlas: Atlas) -> bool:
    """In place of a checksum: the regions' means were stored too, of these same voxels."""
    if voxels.shape != (len(atlas.voxel_regions), len(regions)) or voxels.dtype != np.float32:
        return False
    with np.errstate(all="ignore"):
        means = average_voxels(voxels, atlas.voxel_regions, len(atlas.regions))
    tolerance = 1e-5 * np.nanmax(np.abs(regions))
    return np.allclose(means, regions, rtol=0, atol=tolerance, equal_nan=True)


def has_same_ratings(stored: pd.DataFrame, samples: pd.DataFrame) -> bool:
    """In place of the input's hashes: whether `samples` have the stored ratings, at their times."""
    then, now = (
        table.reindex(columns=["onset", "rating"]).dropna().round(3) for table in (stored, samples)
    )
    return len(then.merge(now)) > MIN_SHARED_RATINGS * len(then)


def leftovers(folder: Path) -> list[Path]:
    """It wrote in place, so a killed job left its half-written files."""
    return list(folder.glob(f".partial-{'[0-9a-f]' * 32}*"))
