"""Files that are whole or absent, even if the job is killed, and noticing later damage."""

import errno
import io
import json
import re
import threading
import uuid
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pandas as pd
from isal import isal_zlib

from bids_painpredict.errors import DataError, OutputCreationError, OutputWriteError
from bids_painpredict.inputs.reading import opening
from bids_painpredict.study import Array
from bids_painpredict.study.spaces import nifti_image

# Text that starts with the apostrophe already gets one more, so that reading it back is exact.
FORMULA = re.compile(r"['\s]*[=+\-@].", re.DOTALL)
NUMBER = re.compile(r"\s*[+-](\d+\.?\d*|\.\d+)(e[+-]?\d+)?\s*", re.IGNORECASE)

MAX_UNPACKED_BYTES = 8 * 2**30
# NumPy reads headers with the ast module, which in Python 3.11 can fail in two threads at once.
array_headers = threading.Lock()
TEMPLATEFLOW_SPACES = ("MNI152NLin2009cAsym", "MNI152NLin6Asym", "MNI152Lin", "fsLR")
MAX_SHORT_ROWS = 1000
STAGING = ".staging-"
# Set as the process exits, so that no thread writes into what has just been cleared away.
process_ending = threading.Event()


def protected(table: pd.DataFrame) -> pd.DataFrame:
    """The table with an apostrophe before each text that a spreadsheet would run as a formula."""
    return _map_text(table, lambda text: f"'{text}" if _would_run(text) else text)


def unprotected(table: pd.DataFrame) -> pd.DataFrame:
    """A table without the apostrophes that `protected` added."""
    return _map_text(table, lambda text: text[1:] if _is_protected(text) else text)


def _would_run(text: str) -> bool:
    return bool(FORMULA.match(text)) and not NUMBER.fullmatch(text)


def _is_protected(text: str) -> bool:
    return text.startswith("'") and _would_run(text[1:])


def _map_text(table: pd.DataFrame, change: Callable[[str], str]) -> pd.DataFrame:
    def cell(value: object) -> object:
        return change(value) if isinstance(value, str) else value

    table = table.set_axis([cell(name) for name in table], axis="columns")
    for place, dtype in enumerate(table.dtypes):
        if dtype.kind == "O":
            column = table.iloc[:, place]
            texts = (value for value in set(column.unique()) if isinstance(value, str))
            if changed := {text: new for text in texts if (new := change(text)) != text}:
                table.isetitem(place, column.astype(object).replace(changed).to_numpy())
    return table


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn the faults of writing `path` into a message."""
    try:
        yield
    except OSError as error:
        raise OutputWriteError(
            f"Cannot write {_final_name(path)}: {error.strerror or error}. "
            "Free some space or choose a writable OUTPUT_DIR, then run the command again."
        ) from error


@contextmanager
def creating(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            with writing(folder):
                raise
        raise OutputCreationError(
            f"Cannot create {_final_name(folder)}: {error.strerror}. Choose a writable OUTPUT_DIR."
        ) from error


def _final_name(path: Path) -> str:
    return re.sub(rf"{re.escape(STAGING)}[^/]+/[^/]+/new/", "", str(path))


def make_folder(folder: Path) -> None:
    if process_ending.is_set():
        raise SystemExit
    with creating(folder):
        folder.mkdir(parents=True, exist_ok=True)


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a hidden path to write to, and move it onto `path` if all goes well."""
    make_folder(path.parent)
    # The extension stays, since libraries choose the format by it.
    partial = path.with_name(f".partial-{uuid.uuid4().hex}{''.join(path.suffixes[-2:])}")
    try:
        with writing(path):
            yield partial
            partial.replace(path)
    finally:
        with suppress(OSError):
            partial.unlink()


def write_text(path: Path, text: str) -> None:
    with atomic(path) as partial:
        partial.write_text(text, encoding="utf-8")


def write_json(path: Path, content: Mapping[str, Any] | msgspec.Struct) -> None:
    write_text(path, json.dumps(plain(content), indent=2, ensure_ascii=False) + "\n")


def write_table(path: Path, table: pd.DataFrame, sidecar: Mapping[str, Any] | None) -> None:
    """Write a BIDS table and the JSON beside it, unless it shares an image's."""
    if sidecar is not None:
        write_json(path.with_suffix(".json"), sidecar)
    with atomic(path) as partial:
        cells = protected(table)
        if len(cells) > MAX_SHORT_ROWS:
            for place in np.flatnonzero(cells.dtypes == np.float64).tolist():
                cells.isetitem(place, _as_text(cells.iloc[:, place].to_numpy()))
        cells.to_csv(partial, sep="\t", na_rep="n/a", index=False, lineterminator="\n")


def _as_text(values: Array) -> pd.Index:
    """The text that pandas would write, but made once for each distinct number."""
    places, distinct = pd.factorize(values + 0.0)
    return pd.Index(np.array([*map(repr, distinct.tolist()), None], object)[places], object)


def write_image(path: Path, volume: Array, affine: Array) -> None:
    with atomic(path) as partial:
        nifti_image(volume, affine, None).to_filename(partial)


def write_map(path: Path, image: Any, space: str | None, **sidecar: Any) -> None:
    """Write a nibabel image, and a sidecar that names its space."""
    stem = path.name.partition(".")[0]
    write_json(path.with_name(f"{stem}.json"), sidecar | space_entries(space))
    with atomic(path) as partial:
        image.to_filename(partial)


def space_entries(space: str | None) -> dict[str, str]:
    """In BIDS, "orig" says that an image is aligned with the scan that it was made from."""
    reference = "orig"
    if space in TEMPLATEFLOW_SPACES:
        reference = f"https://github.com/templateflow/tpl-{space}"
    return {"Space": space or "orig", "SpatialReference": reference}


def _builtin(value: Any) -> Any:
    return str(value) if isinstance(value, Path) else value.tolist()


def plain(value: Any) -> Any:
    """`value` in JSON's own types; a number that is not finite becomes null."""
    if isinstance(value, msgspec.Struct):
        value = msgspec.to_builtins(value, enc_hook=_builtin)
    if isinstance(value, np.ndarray | np.generic | Path):
        value = _builtin(value)
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float) and not np.isfinite(value):
        return None
    return value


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
    """The fault of a file that a later release wrote."""
    return DataError(
        f"{path} has format version {version}, and this release reads up to {newest}. "
        "Upgrade bids_painpredict."
    )
