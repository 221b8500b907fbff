"""A run's voxels on disk. They are checked when first used, since most analyses never read them."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from bids_painpredict.errors import DataError
from bids_painpredict.outputs.integrity import array_headers, checksum
from bids_painpredict.outputs.writing import atomic
from bids_painpredict.signals.clusters import average_voxels
from bids_painpredict.study import Array, Atlas

# The header of each version of a file that proved whole: dtype, offset, shape and order.
_checked: dict[tuple[object, ...], tuple[Any, ...]] = {}


def write_voxels(path: Path, voxels: Array) -> None:
    # np.save writes through C, and some of its versions miss a disk that fills at the very end.
    with atomic(path) as partial, partial.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, np.lib.format.header_data_from_array_1_0(voxels))
        file.write(voxels.data)


@dataclass(frozen=True, eq=False)
class StoredVoxels:
    """Call it to map the array."""

    path: Path
    checksum: str | None
    atlas: Atlas
    regions: Array

    def __call__(self) -> Array:
        with self.path.open("rb") as file:
            facts = os.fstat(file.fileno())
            version = (self.path, facts.st_ino, facts.st_ctime_ns, facts.st_size, self.checksum)
            if header := _checked.get(version):
                return np.memmap(file, header[0], "r", *header[1:])
        try:
            with array_headers:
                voxels = np.load(self.path, mmap_mode="r")
        except (OSError, MemoryError):
            raise
        except Exception:  # a damaged header can raise nearly anything
            voxels = None
        if voxels is None or not self._is_intact(voxels):
            raise DataError(
                f"{self.path} is damaged, or was replaced while in use. Run the participant level "
                "again, which repairs it, and then this analysis."
            )
        _checked[version] = (
            voxels.dtype,
            voxels.offset,
            voxels.shape,
            "F" if np.isfortran(voxels) else "C",
        )
        return voxels

    def _is_intact(self, voxels: Array) -> bool:
        if self.checksum:
            return checksum(self.path) == self.checksum
        # Format 1 has no checksum, but stores the regions' means of these same voxels.
        owners = self.atlas.voxel_regions
        if voxels.shape != (len(owners), len(self.regions)) or voxels.dtype != np.float32:
            return False
        with np.errstate(all="ignore"):
            means = average_voxels(voxels, owners, len(self.atlas.regions))
        tolerance = 1e-5 * np.nanmax(np.abs(self.regions))
        return np.allclose(means, self.regions, rtol=0, atol=tolerance, equal_nan=True)
