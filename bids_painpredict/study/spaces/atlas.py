"""What every space offers: named regions, and the places that belong to each."""

from __future__ import annotations

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from bids_painpredict.errors import UsageError
from bids_painpredict.study.arrays import Array

if TYPE_CHECKING:
    from bids_painpredict.study.spaces.grid import GridAtlas


@dataclass(frozen=True, eq=False)
class Atlas(ABC):
    """Named regions in a space.

    `labels` has the space's own shape, and is 0 outside and i + 1 in `regions[i]`. Everywhere,
    "the voxels" are its non-zero entries in C order.
    """

    name: str
    regions: tuple[str, ...]
    labels: Array = field(default_factory=lambda: np.zeros((0, 0, 0), np.int32))
    space: str | None = field(default=None, kw_only=True)  # the template's name

    kind: ClassVar[str]  # as stored files name it
    holds: ClassVar[str]  # as messages name its signals
    map_extension: ClassVar[str] = ".nii.gz"
    # Whether it is known which voxels touch, as clusters, spheres and spatial penalties need.
    has_neighbours: ClassVar[bool] = False

    @property
    def has_voxels(self) -> bool:
        return bool(self.labels.size)

    @property
    def grid(self) -> GridAtlas:
        """This atlas, for a step that needs three dimensions."""
        raise UsageError(self.neighbour_fault("This step"))

    def neighbour_fault(self, step: str) -> str | None:
        """Why `step`, which needs to know the voxels that touch, cannot run here."""
        if self.has_neighbours:
            return None
        return f"{step} needs voxels on a grid, but the input is {self.holds}."

    @cached_property
    def voxel_regions(self) -> Array:
        """Each voxel's position in `regions`."""
        return self.labels[self.labels > 0].astype(np.int32) - 1

    @cached_property
    def digest(self) -> str:
        """Equal for two atlases only if their columns and voxels mean the same."""
        digest = hashlib.sha256(repr((self.regions, self.labels.shape)).encode())
        digest.update(self._geometry() + self.labels.astype("<i4").tobytes())
        return digest.hexdigest()

    def to_volume(self, values: Array, fill: float = 0) -> Array:
        """Put one value per voxel back in its place."""
        volume = np.full(self.labels.shape, fill, dtype=values.dtype)
        volume[self.labels > 0] = values
        return volume

    def to_image(self, values: Array, names: Sequence[str] = ()) -> Any:
        """A nibabel image, for a file that ends in `map_extension`.

        `values` is (voxels,) or (voxels, maps), and `names` may name the maps.
        """
        raise UsageError(f"No map can be drawn from {self.holds}.")

    @property
    def header(self) -> dict[str, Any]:
        """What is stored as JSON, beside `arrays`."""
        return {"name": self.name, "space": self.space, "regions": self.regions, "kind": self.kind}

    @property
    @abstractmethod
    def arrays(self) -> dict[str, Array]: ...

    @classmethod
    @abstractmethod
    def restore(cls, header: Mapping[str, Any], arrays: Mapping[str, Array]) -> Self: ...

    @abstractmethod
    def _geometry(self) -> bytes:
        """Where the labels lie."""
