"""Recognising a file by its bytes, at a cost that does not grow with a scan's size."""

import hashlib
import os
from pathlib import Path

from bids_painpredict.inputs.reading import opening

BLOCK_BYTES, MOST_BLOCKS = 2**16, 32
# What git-annex and Git LFS leave in the place of content that is not fetched.
PLACEHOLDERS = (b"/annex/objects/", b"version https://git-lfs")


def file_digest(path: Path) -> str | None:
    """Of a large file only evenly spread blocks count. A .gz ends in a checksum of all of it.

    None where the content is not fetched.
    """
    with opening(path), path.open("rb") as file:
        if file.read(32).startswith(PLACEHOLDERS):
            return None
        size = file.seek(0, os.SEEK_END)
        step = BLOCK_BYTES
        if path.suffix != ".tsv":
            step = max(BLOCK_BYTES, size // MOST_BLOCKS)
        digest = hashlib.sha256(str(size).encode())
        for start in (*range(0, size, step), max(0, size - BLOCK_BYTES)):
            file.seek(start)
            digest.update(file.read(BLOCK_BYTES))
        return digest.hexdigest()[:16]
