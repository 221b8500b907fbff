"""Parcels that are known by name alone."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from bids_painpredict.study.arrays import Array
from bids_painpredict.study.spaces.atlas import Atlas


@dataclass(frozen=True, eq=False)
class ParcelAtlas(Atlas):
    kind = "parcels"
    holds = "parcel series"

    @property
    def arrays(self) -> dict[str, Array]:
        return {}

    @classmethod
    def restore(cls, header: Mapping[str, Any], arrays: Mapping[str, Array]) -> Self:
        return cls(header["name"], tuple(header["regions"]), space=header["space"])

    def _geometry(self) -> bytes:
        # Stored files are named by the digest, so this stand-in for an affine must stay.
        return np.eye(4, dtype=np.float32).tobytes()
