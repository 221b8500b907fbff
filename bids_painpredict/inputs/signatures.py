"""Published weight maps, and how they fall on the places where the data lie."""

import re
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from threading import Lock

import numpy as np

from bids_painpredict.errors import DataError, UsageError
from bids_painpredict.inputs.cifti import is_cifti, open_cifti
from bids_painpredict.inputs.reading import opening
from bids_painpredict.inputs.scans.images import files_of_image, read_volume
from bids_painpredict.signals.projection import PlacedMaps
from bids_painpredict.signals.resampling import interpolate_linearly
from bids_painpredict.study import Array, Atlas
from bids_painpredict.study.arrays import short_digest
from bids_painpredict.study.spaces import GrayordinateAtlas, Grayordinates

MAX_VOLUMES = 5_000  # of one scan, since the products between them are kept
GRIDS_REMEMBERED = 4
_loading = Lock()


class Signature:
    """Its methods give the weights on some places, and their `PlacedMaps.shares`."""

    def __init__(self, path: Path, weights: Array, geometry: Array) -> None:
        if not weights.any():
            raise DataError(f"{path} has no weight but zero. Give a weight map.")
        self.path, self.weights = path, weights
        self.name = re.sub(r"(\.dscalar)?\.(nii|img|hdr)(\.gz)?$", "", path.name)
        content = repr(weights.shape).encode() + weights.tobytes() + geometry.tobytes()
        self.digest = short_digest(content)

    def on_grid(self, shape: tuple[int, ...], affine: Array) -> tuple[Array, Array]:
        raise UsageError(f"{self.path} is a CIFTI map, but the input is volumes. Give a NIfTI map.")

    def on_grayordinates(self, places: Grayordinates) -> tuple[Array, Array]:
        raise UsageError(
            f"{self.path} is a volume, and to put it on the cortex of CIFTI input needs a surface "
            "mesh. Give the map as a *.dscalar.nii file, or give volumes as input."
        )


class VolumeSignature(Signature):
    def __init__(self, path: Path) -> None:
        volume, self.affine = read_volume(path)
        super().__init__(path, np.nan_to_num(volume, posinf=0, neginf=0), self.affine)

    def on_grid(self, shape: tuple[int, ...], affine: Array) -> tuple[Array, Array]:
        to_map = np.linalg.solve(self.affine, affine)
        voxels = np.array(np.nonzero(self.weights))
        sizes = np.abs(self.weights[tuple(voxels)])
        from_map = np.linalg.inv(to_map)
        nearest = np.floor(from_map[:3, :3] @ voxels + from_map[:3, 3:] + 0.5).astype(int)
        inside = ((nearest >= 0) & (nearest < np.array(shape)[:, None])).all(axis=0)
        places = np.ravel_multi_index(tuple(nearest[:, inside]), shape, order="F")
        shares = np.bincount(places, sizes[inside], np.prod(shape)) / sizes.sum(dtype=float)
        return interpolate_linearly(self.weights, to_map, shape).ravel(order="F"), shares


class SurfaceSignature(Signature):
    def __init__(self, path: Path) -> None:
        self._file = open_cifti(path, "dscalar")
        super().__init__(path, self._file.only_map(), self._file.places.indices)

    def on_grayordinates(self, places: Grayordinates) -> tuple[Array, Array]:
        rows = self._file.rows_of(places, "the input")
        weights = np.where(rows >= 0, self.weights[rows], 0)
        return weights, np.abs(weights) / np.abs(self.weights).sum(dtype=float)


class Signatures:
    """The maps of --signature. Each is put on a grid once, however many threads ask."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self.maps = [SurfaceSignature(p) if is_cifti(p) else VolumeSignature(p) for p in paths]
        if len({each.name for each in self.maps}) < len(self.maps):
            raise UsageError("Two --signature maps have the same file name. Rename one.")
        self.digests = [each.digest for each in self.maps]
        self._grids: dict[object, PlacedMaps] = {}
        self._lock = Lock()

    def __bool__(self) -> bool:
        return bool(self.maps)

    def on_grid(self, shape: tuple[int, ...], affine: Array) -> PlacedMaps:
        key = shape, affine.tobytes()
        with self._lock:
            if key not in self._grids:
                if len(self._grids) == GRIDS_REMEMBERED:
                    self._grids.clear()
                placed = [each.on_grid(shape, affine) for each in self.maps]
                self._grids[key] = self._stack(placed, abs(np.linalg.det(affine)))
            return self._grids[key]

    def check_scan(self, scan: Path, count: int, atlas: Atlas) -> None:
        if self and not atlas.has_voxels:
            raise UsageError(
                f"--signature needs voxels, but {scan} holds {atlas.holds}. Leave it out, or give "
                "--derivatives with volumes."
            )
        if self and count > MAX_VOLUMES:
            raise DataError(
                f"{scan} has {count:,} volumes, past the limit of {MAX_VOLUMES:,} for "
                "--signature. Split the run."
            )

    def on_grayordinates(self, places: Grayordinates) -> PlacedMaps:
        return self._stack([each.on_grayordinates(places) for each in self.maps])

    def on_atlas(self, atlas: Atlas) -> PlacedMaps:
        """Only the atlas's voxels count as places."""
        if isinstance(atlas, GrayordinateAtlas):
            whole = self.on_grayordinates(atlas.places)
        else:
            whole = self.on_grid(atlas.labels.shape, atlas.grid.affine)
        places = np.ravel_multi_index(np.nonzero(atlas.labels), atlas.labels.shape, order="F")
        weights, shares = whole.weights[:, places], whole.shares[:, places]
        return PlacedMaps(whole.digests, weights, shares, whole.voxel_mm3)

    def _stack(self, placed: list[tuple[Array, Array]], voxel_mm3: float = np.nan) -> PlacedMaps:
        for each, (weights, _) in zip(self.maps, placed, strict=True):
            if not weights.any():
                raise DataError(
                    f"{each.path} has no weight where the data lie. Give a map in their space."
                )
        weights, shares = (np.array(part, np.float32) for part in zip(*placed, strict=True))
        return PlacedMaps(np.array(self.digests), weights, shares, voxel_mm3)


def load_signatures(paths: Sequence[Path]) -> Signatures:
    """Read once for all runs, unless a file changes."""
    versions = []
    for file in (file for path in paths for file in files_of_image(path)):
        with opening(file):
            versions.append((file.absolute(), file.stat().st_mtime_ns))
    with _loading:
        return _load(tuple(paths), tuple(versions))


@lru_cache(maxsize=1)
def _load(paths: tuple[Path, ...], versions: object) -> Signatures:
    return Signatures(paths)
