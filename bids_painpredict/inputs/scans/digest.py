"""Recognising a scan by its values, whatever its name, header, compression or axis order."""

import hashlib
from collections.abc import Iterable, Iterator

import numpy as np

from bids_painpredict.study import Array


class ScanDigest:
    """Hashes one exact sum for each volume, which costs far less than hashing every value."""

    def __init__(self) -> None:
        self._hash = hashlib.sha256()

    def watch(self, volumes: Iterable[Array]) -> Iterator[Array]:
        """Pass the volumes on, so that the scan is read only once."""
        for volume in volumes:
            # Integers add up alike in any order, as floats do not.
            bits = volume.astype(np.float32, copy=False).view(np.uint32)
            self._hash.update(int(bits.sum(dtype=np.uint64)).to_bytes(8, "little"))
            yield volume

    @property
    def text(self) -> str:
        return self._hash.hexdigest()[:16]


def digest_of(volumes: Iterable[Array]) -> str:
    """For volumes that are in memory, such as the rows of a table of parcels."""
    digest = ScanDigest()
    for _ in digest.watch(volumes):
        pass
    return digest.text
