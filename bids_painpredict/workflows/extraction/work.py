"""What the participant level needs from any input: its runs, and the way to make each."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from bids_painpredict.inputs.layout import Entities
from bids_painpredict.inputs.reading import opening
from bids_painpredict.outputs.integrity import checksum
from bids_painpredict.outputs.run_status import Done, Role
from bids_painpredict.settings import InputName

# Larger files are known by size and time, since reading them would be most of the work.
LARGEST_HASHED_BYTES = 16 * 2**20


@dataclass(frozen=True)
class Work:
    """One run, planned but not yet read."""

    fingerprint: str  # changes whenever an output would
    inputs: Sequence[tuple[Role, Path]]
    process: Callable[[Path], Done]  # writes the run's files at a prefix


@dataclass(frozen=True)
class FoundRun:
    entities: Entities
    plan: Callable[[], Work]
    files: Sequence[Path] = ()  # a scan's versions, as in several spaces


@dataclass(frozen=True)
class Input:
    kind: InputName
    derivative: Path | None  # the scans' dataset, unless that is BIDS_DIR
    runs: Mapping[str, Sequence[FoundRun]]  # of each selected participant
    people_side_by_side: bool
    # A table says what the study consists of, so files that lie beside it prove nothing.
    is_listed: bool = False


def fingerprint_of(parts: Sequence[object]) -> str:
    return hashlib.sha256(json.dumps(parts, default=repr).encode()).hexdigest()


def file_identity(path: Path) -> object:
    with opening(path):
        facts = path.stat()
        if facts.st_size > LARGEST_HASHED_BYTES:
            return facts.st_size, facts.st_mtime_ns
    return facts.st_size, checksum(path)
