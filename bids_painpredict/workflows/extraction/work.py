"""What the participant level needs from any input: its runs, and the way to make each."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from bids_painpredict.inputs.layout import Entities
from bids_painpredict.outputs.run_status import Done, Role
from bids_painpredict.settings import InputName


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
