"""Noticing that a stored file is no longer what was written."""

import io
import zipfile
from pathlib import Path
from threading import Lock

import numpy as np
from isal import isal_zlib

from bids_painpredict.errors import DataError
from bids_painpredict.inputs.reading import opening
from bids_painpredict.study import Array

MAX_UNPACKED_BYTES = 8 * 2**30
# NumPy reads headers with the ast module, which in Python 3.11 can fail in two threads at once.
array_headers = Lock()


def checksum(path: Path) -> str:
    """CRC-32, which takes less time than reading the file."""
    value = 0
    with opening(path), path.open("rb") as file:
        while block := file.read(2**20):
            value = isal_zlib.crc32(block, value)
    return f"{value:08x}"


def read_arrays(path: Path, fault: str) -> dict[str, Array]:
    """All arrays of an .npz, or a DataError that says `fault`."""
    with opening(path), path.open("rb") as file:
        try:
            archive = zipfile.ZipFile(file)
            entries = archive.infolist()
            if sum(entry.file_size for entry in entries) > MAX_UNPACKED_BYTES:
                raise DataError(f"{path} unpacks to more than the limit of 8 GiB. Check the file.")
            # Damage to the directory can hide entries, but the archive's last bytes count them.
            file.seek(-12, io.SEEK_END)
            if int.from_bytes(file.read(2), "little") != len(entries):
                raise DataError(fault)
            # Unlike np.load, this checks an entry's CRC before it trusts the array's header.
            return {e.filename.removesuffix(".npy"): _array(archive.read(e)) for e in entries}
        except (DataError, MemoryError):
            raise
        except Exception as error:  # zipfile, zlib and NumPy raise a dozen kinds
            raise DataError(fault) from error


def _array(content: bytes) -> Array:
    with array_headers:
        return np.lib.format.read_array(io.BytesIO(content), allow_pickle=False)


def later_format(path: Path, version: int, newest: int) -> DataError:
    return DataError(
        f"{path} has format version {version}, and this release reads up to {newest}. "
        "Upgrade bids_painpredict."
    )
