"""A saved map with its test, and the peaks and regions in it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import nibabel as nib
import numpy as np
import pandas as pd
from nibabel.affines import apply_affine
from scipy import ndimage

from bids_painpredict.inputs.reading import opening, read_json
from bids_painpredict.inputs.scans.atlases import DATA, read_atlas
from bids_painpredict.report.saved_analysis import SavedAnalysis
from bids_painpredict.study import Array, Atlas
from bids_painpredict.study.spaces.grid import is_mni


def sidecar_of(saved: SavedAnalysis, name: str) -> dict[str, Any]:
    """Empty if there is no such map."""
    path = saved.results.path(f"{name}_statmap.json")
    return read_json(path) if path.is_file() else {}


def read_map(saved: SavedAnalysis, name: str) -> Array:
    """A value for each of the atlas's voxels: of several, the one that is furthest from zero."""
    path, labels = (
        saved.results.path(f"{name}_statmap{saved.atlas.map_extension}"),
        saved.atlas.labels,
    )
    with opening(path):
        image: Any = nib.load(path)
        values = np.nan_to_num(image.get_fdata(dtype=np.float32), posinf=0, neginf=0)
    # CIFTI lists its maps along the first axis, and NIfTI along the last.
    values = values.T if isinstance(image, nib.Cifti2Image) else values
    values = values.reshape(*labels.shape, -1)[labels > 0]
    return values[np.arange(len(values)), np.abs(values).argmax(axis=1)]


@dataclass(frozen=True, eq=False)
class VoxelMap:
    """Each array has a value for each of the atlas's voxels."""

    atlas: Atlas
    label: str
    values: Array
    tested: Array
    passed: Array
    outcome: str  # what a voxel that passes is called, such as "significant"

    @property
    def noun(self) -> str:
        return "voxel" if self.atlas.has_neighbours else "grayordinate"

    def volume(self, values: Array) -> tuple[Array, Array]:
        return self.atlas.to_volume(values), self.atlas.grid.affine

    @cached_property
    def found(self) -> pd.DataFrame:
        """The voxels that pass, the strongest first. A `part` is a cluster's share of a region."""
        names = np.array(self.atlas.regions, object)[self.atlas.voxel_regions]
        voxels = pd.DataFrame({"region": names, "value": self.values, "cluster": self.values > 0})
        if self.atlas.has_neighbours:
            voxels = voxels.assign(**self._places(names))
        voxels = voxels[self.passed]
        voxels = voxels.assign(part=voxels.groupby(["cluster", "region"]).ngroup())
        return voxels.sort_values("value", key=np.abs, ascending=False, kind="stable")

    def _places(self, names: Array) -> dict[str, Array]:
        inside = self.atlas.labels > 0
        places = apply_affine(self.atlas.grid.affine, np.argwhere(inside))
        clusters = sum(
            sign * ndimage.label(self.atlas.to_volume(self.passed & (sign * self.values > 0)))[0]
            for sign in (1, -1)
        )
        if self.atlas.name == "brain" and is_mni(self.atlas.space):
            names = _finer_names(places, names)
        columns = dict(zip("xyz", places.T, strict=True))
        return columns | {"cluster": np.asarray(clusters)[inside], "region": names}

    @cached_property
    def peaks(self) -> pd.DataFrame:
        """A row for each part. Where several voxels share its peak, the most central stands in."""
        parts = self.found.groupby("part")
        peaks = self.found.assign(voxels=parts["value"].transform("size"))
        peaks = peaks[peaks["value"] == parts["value"].transform("first")]
        places = peaks.filter(["x", "y", "z"])
        offsets = ((places - places.groupby(peaks["part"]).transform("mean")) ** 2).sum(axis=1)
        central = peaks.loc[offsets.groupby(peaks["part"]).idxmin()]
        central = central.sort_values("voxels", ascending=False, kind="stable")
        return central.sort_values("value", key=np.abs, ascending=False, kind="stable")

    def axial_cuts(self, most: int) -> list[float]:
        """Few heights that between them cross every region found."""
        found = self.found.assign(z=self.found["z"].round(1))
        cuts: list[float] = []
        while len(found) and len(cuts) < most:
            worth = found.groupby("z")["region"].agg(["nunique", "size"])
            cuts.append(worth.sort_values(["nunique", "size"]).index[-1])
            found = found[~found["region"].isin(found.loc[found["z"] == cuts[-1], "region"])]
        return cuts


def _finer_names(places: Array, names: Array) -> Array:
    """The whole-brain atlas names only hemispheres, so Pain40 names the places that it covers."""
    fine = read_atlas(DATA / "tpl-MNI152NLin2009cAsym_atlas-Pain40_dseg.nii.gz", "Pain40")
    indices = apply_affine(np.linalg.inv(fine.affine), places)
    labels = ndimage.map_coordinates(fine.labels, indices.T, order=0)
    return np.where(labels, np.array(fine.regions, object)[labels - 1], names + " (elsewhere)")
