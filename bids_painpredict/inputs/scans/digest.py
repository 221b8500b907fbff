"""Recognising a scan by its values, whatever its name, header, compression or axis order."""

import hashlib
from collections.abc import Iterable, Iterator
from itertools import groupby, islice
from pathlib import Path

import numpy as np

from bids_painpredict.inputs.file_digest import file_digest
from bids_painpredict.inputs.scans.images import open_image
from bids_painpredict.study import Array
from bids_painpredict.study.arrays import short_digest

OPENING, OPENING_VOLUMES = "opening-", 3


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


def opening_digest(path: Path) -> str:
    """Recognises a scan without reading it all. Tables and CIFTI go by their bytes."""
    if path.name.endswith((".tsv", "tseries.nii")):
        return f"{OPENING}{file_digest(path)}"
    image = open_image(path)
    # Different scans may begin with the same empty volumes.
    distinct = (digest for digest, _ in groupby(digest_of([each]) for each in image.volumes()))
    opening = repr((image.count, *islice(distinct, OPENING_VOLUMES)))
    return OPENING + short_digest(opening.encode())


def is_opening_digest(digest: str) -> bool:
    return digest.startswith(OPENING)
