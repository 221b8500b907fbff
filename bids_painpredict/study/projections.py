"""What a run keeps of whole signatures, so that the atlas does not limit them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from bids_painpredict.study.arrays import Array

PREFIX = "signature_"  # of the stored arrays


@dataclass(frozen=True, eq=False)
class Projections:
    """Each volume's inner products, over the data's whole grid, with the maps and with itself.

    A trial's image is a weighted sum of volumes, so its dot product and its length follow from
    these for any window.
    """

    digests: Array  # (maps,), of each map's content
    dots: Array  # (volumes, maps)
    levels: Array  # (volumes, maps), a scan's mean under each map's absolute weight; 0 for images
    lengths: Array  # (volumes, maps), of each map on the volume's grid
    coverage: Array  # (volumes, maps), the share of the absolute weight that lies on data
    squares: Array  # (volumes,), or (volumes, volumes) with the products between them too
    places: Array  # (volumes,), how many voxels have data
    voxel_mm3: Array  # (volumes,); NaN off a grid

    def column(self, digest: str) -> int:
        return self.digests.tolist().index(digest)

    def unit(self, digest: str, kept: Array) -> float:
        """One per cent of a scan's level under a map or, where that was removed, its noise."""
        products = self.squares[kept][:, kept]
        noise = np.sqrt(max(products.diagonal().mean() - products.mean(), 0) / self.places[0])
        level = self.levels[kept, self.column(digest)].mean()
        return float(level / 100 if level > 5 * noise else noise) or 1.0

    def at(self, volumes: Array) -> Self:
        """Some of the volumes, in any order."""
        picked = {name: values[volumes] for name, values in vars(self).items() if name != "digests"}
        if self.squares.ndim == 2:
            picked["squares"] = picked["squares"][:, volumes]
        return type(self)(self.digests, **picked)

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """Separate images, one after the other."""
        names = [name for name in cls.__dataclass_fields__ if name != "digests"]
        joined = {name: np.concatenate([getattr(part, name) for part in parts]) for name in names}
        return cls(parts[0].digests, **joined)

    @property
    def arrays(self) -> dict[str, Array]:
        return {PREFIX + name: values for name, values in vars(self).items()}

    @classmethod
    def restore(cls, arrays: Mapping[str, Array]) -> Self | None:
        if PREFIX + "dots" not in arrays:
            return None
        return cls(**{name: arrays[PREFIX + name] for name in cls.__dataclass_fields__})
