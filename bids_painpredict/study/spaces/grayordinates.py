"""CIFTI's grayordinates: vertices of the cortical surfaces, and voxels below them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from bids_painpredict.study.arrays import Array
from bids_painpredict.study.spaces.atlas import Atlas


@dataclass(frozen=True, eq=False)
class Grayordinates:
    """Where each row of a CIFTI file lies."""

    structures: Array  # (structures,), CIFTI's names, in the file's order
    mesh_sizes: Array  # (structures,), a surface's vertices; 0 for a structure of voxels
    owners: Array  # (grayordinates,), each one's position in `structures`
    indices: Array  # (grayordinates, 3): a voxel's i, j and k, or a vertex's number and zeros
    volume_shape: Array
    affine: Array

    def __len__(self) -> int:
        return len(self.owners)

    @property
    def meshes(self) -> dict[str, int]:
        pairs = zip(self.structures.tolist(), self.mesh_sizes.tolist(), strict=True)
        return {name: size for name, size in pairs if size}

    @property
    def on_surface(self) -> Array:
        return np.asarray(self.mesh_sizes[self.owners] > 0)

    def find(self, wanted: Grayordinates) -> Array:
        """The row here of each of `wanted`, or -1. Files differ in order and in the medial wall."""
        rows = np.full(len(wanted), -1)
        for name, size in self.meshes.items() & wanted.meshes.items():
            own, theirs = (each._members(name) for each in (self, wanted))
            row_of_vertex = np.full(size, -1)
            row_of_vertex[self.indices[own, 0]] = own
            rows[theirs] = row_of_vertex[wanted.indices[theirs, 0]]
        own, theirs = (np.flatnonzero(~each.on_surface) for each in (self, wanted))
        row_of_voxel = np.full(self.volume_shape, -1)
        row_of_voxel[tuple(self.indices[own].T)] = own
        transform = np.linalg.solve(self.affine, wanted.affine)
        voxels = np.rint(wanted.indices[theirs] @ transform[:3, :3].T + transform[:3, 3])
        inside = ((voxels >= 0) & (voxels < self.volume_shape)).all(axis=1)
        rows[theirs[inside]] = row_of_voxel[tuple(voxels[inside].astype(int).T)]
        return rows

    def _members(self, structure: str) -> Array:
        return np.flatnonzero((self.structures == structure)[self.owners] & self.on_surface)

    def to_axis(self) -> Any:
        from nibabel.cifti2 import BrainModelAxis

        surface = self.on_surface
        return BrainModelAxis(
            self.structures[self.owners],
            voxel=np.where(surface[:, None], -1, self.indices),
            vertex=np.where(surface, self.indices[:, 0], -1),
            affine=self.affine,
            volume_shape=tuple(self.volume_shape.tolist()),
            nvertices=self.meshes,
        )


@dataclass(frozen=True, eq=False)
class GrayordinateAtlas(Atlas):
    places: Grayordinates = field(kw_only=True)

    kind = "grayordinates"
    holds = "CIFTI grayordinates"
    map_extension = ".dscalar.nii"

    def neighbour_fault(self, step: str) -> str:
        return f"{step} needs a surface mesh, which CIFTI files do not hold."

    def to_image(self, values: Array, names: Sequence[str] = ()) -> Any:
        from nibabel.cifti2 import Cifti2Image, ScalarAxis

        maps = [self.to_volume(column) for column in values.reshape(len(values), -1).T]
        names = names or [f"map {number}" for number in range(1, len(maps) + 1)]
        image = Cifti2Image(np.array(maps, np.float32), (ScalarAxis(names), self.places.to_axis()))
        image.nifti_header.set_intent("ConnDenseScalar", name="ConnDenseScalar")
        return image

    @property
    def arrays(self) -> dict[str, Array]:
        return {"labels": self.labels, **vars(self.places)}

    @classmethod
    def restore(cls, header: Mapping[str, Any], arrays: Mapping[str, Array]) -> Self:
        places = Grayordinates(*(arrays[name] for name in Grayordinates.__dataclass_fields__))
        regions = tuple(header["regions"])
        return cls(header["name"], regions, arrays["labels"], space=header["space"], places=places)

    def _geometry(self) -> bytes:
        places = self.places
        counts = (places.mesh_sizes, places.owners, places.indices, np.rint(1000 * places.affine))
        names = " ".join(places.structures.tolist()).encode()
        return names + b"".join(each.astype("<i4").tobytes() for each in counts)
