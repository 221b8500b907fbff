"""Voxels on a three-dimensional grid."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from bids_painpredict.study.arrays import Array
from bids_painpredict.study.spaces.atlas import Atlas


class Grid(NamedTuple):
    """The voxels of an image. Grids can be compared, and stored as JSON."""

    shape: tuple[int, ...]
    affine_rows: tuple[tuple[float, ...], ...]

    @classmethod
    def of(cls, shape: tuple[int, ...], affine: Array) -> Self:
        return cls(tuple(shape), tuple(map(tuple, affine.tolist())))

    @property
    def affine(self) -> Array:
        return np.array(self.affine_rows)


@dataclass(frozen=True, eq=False)
class GridAtlas(Atlas):
    affine: Array = field(default_factory=lambda: np.eye(4))

    kind = "grid"
    holds = "volumes"
    has_neighbours = True

    @property
    def grid(self) -> Self:
        return self

    @property
    def voxel_mm3(self) -> float:
        return abs(float(np.linalg.det(self.affine[:3, :3])))

    @cached_property
    def edges(self) -> Array:
        """The pairs of voxels that share a face, as (2, pairs), sorted by the first voxel."""
        index = self.to_volume(np.arange(len(self.voxel_regions), dtype=np.int32), fill=-1)
        pairs = []
        for axis in range(3):
            along = np.moveaxis(index, axis, 0)
            both = (along[:-1] >= 0) & (along[1:] >= 0)
            pairs.append(np.stack([along[:-1][both], along[1:][both]]))
        edges = np.concatenate(pairs, axis=1)
        return edges[:, np.argsort(edges[0], kind="stable")]

    @cached_property
    def edges_within_regions(self) -> Array:
        first, second = self.voxel_regions[self.edges]
        return self.edges[:, first == second]

    def to_image(self, values: Array, names: Sequence[str] = ()) -> Any:
        volumes = [self.to_volume(column) for column in values.reshape(len(values), -1).T]
        data = np.stack(volumes, axis=-1) if len(volumes) > 1 else volumes[0]
        return nifti_image(data, self.affine, self.space)

    @property
    def arrays(self) -> dict[str, Array]:
        return {"labels": self.labels, "affine": self.affine}

    @classmethod
    def restore(cls, header: Mapping[str, Any], arrays: Mapping[str, Array]) -> Self:
        regions = tuple(header["regions"])
        return cls(
            header["name"], regions, arrays["labels"], arrays["affine"], space=header["space"]
        )

    def _geometry(self) -> bytes:
        # NIfTI keeps affines in float32, and adding zero turns -0.0 into 0.0.
        return (np.round(self.affine.astype(np.float32), 3) + np.float32(0)).tobytes()


def is_mni(space: str | None) -> bool:
    return str(space).startswith(("MNI152", "IXI549"))


def nifti_image(data: Array, affine: Array, space: str | None) -> Any:
    """An image whose header says whether it lies in MNI space."""
    import nibabel as nib

    image = nib.Nifti1Image(data, affine)
    image.header.set_xyzt_units("mm")
    if is_mni(space):
        image.set_sform(affine, "mni")
    return image
