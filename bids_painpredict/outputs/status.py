"""Each run's status record. Only a record that says "done" vouches for the files beside it."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from bids_painpredict.errors import DataError, OutputWriteError, UserError
from bids_painpredict.inputs import layout
from bids_painpredict.inputs.layout import Dataset, Entities
from bids_painpredict.inputs.reading import read_json
from bids_painpredict.outputs.run_status import FORMAT_VERSION, AnyStatus, Damaged, Done, Unfinished
from bids_painpredict.outputs.writing import write_json

# Files with any other suffix are never removed.
OUR_SUFFIXES = (
    "status",
    "signals",
    "voxels",
    "timeseries",
    "metrics",
    "statmap",
    "dseg",
    "boldref",
    "xfm",
    "T1w",
)


def run_prefix(output_dir: Path, entities: Entities) -> Path:
    return layout.folders_of(output_dir, entities)[-1] / layout.run_name(entities)


def run_file(prefix: Path, ending: str) -> Path:
    return prefix.with_name(f"{prefix.name}_{ending}")


@dataclass(frozen=True)
class Record:
    prefix: Path
    status: AnyStatus

    @property
    def is_done(self) -> bool:
        return isinstance(self.status, Done)

    @property
    def done(self) -> Done:
        """The status of a run that is known to be finished."""
        assert isinstance(self.status, Done)
        return self.status

    @property
    def entities(self) -> Entities:
        return layout.parse_name(self.prefix).entities

    @property
    def participant(self) -> str:
        return f"sub-{self.entities['sub']}"

    @property
    def fault(self) -> str | None:
        """Why the run cannot be used, if it cannot."""
        if not isinstance(self.status, Done):
            return self.status.reason
        for ending, size in self.status.arrays.items():
            path = run_file(self.prefix, ending)
            if not path.is_file() or path.stat().st_size != size:
                return f"{path.name} is missing or incomplete. Run the participant level again."
        return None

    def is_current(self, fingerprint: str, output_dir: Path) -> bool:
        return (
            self.fault is None
            and self.done.fingerprint == fingerprint
            and (output_dir / self.done.atlas).is_file()
            and all(run_file(self.prefix, ending).is_file() for ending in self.done.files)
        )


def read_record(prefix: Path) -> Record:
    path = run_file(prefix, "status.json")
    if not path.is_file():
        return Record(prefix, Unfinished())
    try:
        content = read_json(path)
        version = msgspec.convert(content.get("FormatVersion"), int)
        if version <= FORMAT_VERSION:
            return Record(prefix, msgspec.convert(content, AnyStatus))
    except (DataError, msgspec.ValidationError):
        reason = f"{path.name} is damaged. Run the participant level again."
        return Record(prefix, Damaged(reason))
    raise DataError(
        f"{path} has format version {version}, and this release reads up to {FORMAT_VERSION}. "
        "Upgrade bids_painpredict."
    )


def read_records(output_dir: Path, participant: str) -> list[Record]:
    files = [f for f in Dataset(output_dir).files_of(participant) if f.suffix == "status"]
    files.sort(key=lambda file: layout.run_key(file.entities))
    return [read_record(f.path.with_name(f.path.name.rpartition("_")[0])) for f in files]


def write_record(prefix: Path, status: AnyStatus) -> Record:
    write_json(run_file(prefix, "status.json"), status)
    return Record(prefix, status)


def announce(prefix: Path, command: tuple[str, ...]) -> None:
    """Record a run as still to do, so that the group level names it if this job is killed."""
    with exclusive(prefix.parent), suppress(UserError):
        if not _files_of_run(prefix):
            write_record(prefix, Unfinished(command=command))


def _files_of_run(prefix: Path) -> list[layout.BidsFile]:
    """A run's outputs, however its run number is spelled."""
    key = layout.run_key(layout.parse_name(prefix).entities)
    files = Dataset(prefix.parent).files_in(prefix.parent)
    return [f for f in files if f.suffix in OUR_SUFFIXES and layout.run_key(f.entities) == key]


def run_endings(prefix: Path) -> list[str]:
    return [file.path.name.removeprefix(f"{prefix.name}_") for file in _files_of_run(prefix)]


def clear_run(prefix: Path) -> None:
    """Remove a run's outputs, and first of all the record that vouches for them."""
    for file in sorted(_files_of_run(prefix), key=lambda file: file.suffix != "status"):
        try:
            file.path.unlink(missing_ok=True)
        except OSError as error:
            raise OutputWriteError(
                f"Cannot replace {file.path}: {error.strerror}. Choose a writable OUTPUT_DIR."
            ) from error


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Keep other jobs out of a run's folder, and sweep up after any that was killed in it."""
    descriptor = None
    # Some cluster file systems have no locks. Writes are atomic even there, and a folder that
    # cannot be made is reported by the first of them.
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(folder, os.O_RDONLY)
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        for leftover in folder.glob(".partial-*"):
            leftover.unlink()
    try:
        yield
    finally:
        if descriptor is not None:
            os.close(descriptor)
