"""Which dataset and files a stored run came from, and what has become of them since."""

import os
from collections.abc import Iterable
from contextlib import suppress
from enum import Enum, auto
from functools import cached_property
from pathlib import Path

from bids_painpredict.errors import UserError
from bids_painpredict.inputs import layout
from bids_painpredict.inputs.file_digest import file_digest
from bids_painpredict.inputs.reading import read_json
from bids_painpredict.outputs.run_status import InputFile, Provenance, Role
from bids_painpredict.study.arrays import short_digest

MOST_COMPANIONS = 8


class Fate(Enum):
    SAME = auto()
    CHANGED = auto()
    MISSING = auto()
    UNKNOWN = auto()  # as when its content is not fetched


class VisibleDataset:
    """The input as this command sees it. The group level sees no `derivative`."""

    def __init__(self, bids_dir: Path, derivative: Path | None = None) -> None:
        self.root = Path(os.path.normpath(bids_dir.absolute()))
        self.derivative = derivative and Path(os.path.normpath(derivative.absolute()))

    @cached_property
    def name(self) -> str | None:
        with suppress(UserError):
            return str(read_json(self.root / "dataset_description.json").get("Name") or "") or None
        return None

    @cached_property
    def location(self) -> str:
        """A hash, because outputs are shared and paths are private."""
        return short_digest(os.fsencode(self.root.resolve()))

    @cached_property
    def people(self) -> list[str]:
        with suppress(UserError):
            return layout.Dataset(self.root).participants()
        return []

    def describe(self, participant: str, inputs: Iterable[tuple[Role, Path]]) -> Provenance:
        roles = {Path(os.path.normpath(path.absolute())): role for role, path in inputs}
        others = [name for name in self.people if name != participant]
        return Provenance(
            dataset=self.name,
            location=self.location,
            has_folder=participant in self.people,
            companions=tuple(others[:: len(others) // MOST_COMPANIONS + 1]),
            files=tuple(self._entry(role, path) for path, role in roles.items()),
        )

    def _entry(self, role: Role, path: Path) -> InputFile:
        root = self.root
        if self.derivative and path.is_relative_to(self.derivative) and role != "ratings":
            root = self.derivative
        return InputFile(role, os.path.relpath(path, root), root != self.root, file_digest(path))

    def fate(self, file: InputFile) -> Fate:
        root = self.derivative if file.in_derivative else self.root
        if root is None:
            return Fate.UNKNOWN
        path = Path(os.path.normpath(root / file.path))
        if not os.path.lexists(path):
            return Fate.UNKNOWN if _is_unfetched(root / Path(file.path).parts[0]) else Fate.MISSING
        with suppress(UserError):
            if file.digest and (digest := file_digest(path)):
                return Fate.SAME if digest == file.digest else Fate.CHANGED
        return Fate.UNKNOWN

    def fate_of(self, origin: Provenance, role: Role) -> Fate | None:
        return next((self.fate(file) for file in origin.files if file.role == role), None)

    def has_name_of(self, origin: Provenance) -> bool:
        return None in (self.name, origin.dataset) or self.name == origin.dataset

    def is_source_of(self, origin: Provenance, participant: str) -> bool:
        """Whether enough of that dataset is here for a file's absence to mean something."""
        known = [participant, *origin.companions]
        present = (name in self.people and not _is_unfetched(self.root / name) for name in known)
        return self.has_name_of(origin) and any(present)

    def has_dropped(self, origin: Provenance, participant: str) -> bool:
        absent = origin.has_folder and participant not in self.people
        return absent and self.is_source_of(origin, participant)

    def altered_file(self, origin: Provenance, participant: str) -> str | None:
        """A sentence on the first input that was edited or removed, if there is one."""
        for file in origin.files:
            fate = self.fate(file)
            if fate is Fate.CHANGED:
                return f"{Path(file.path).name} has changed."
            if fate is Fate.MISSING and self.is_source_of(origin, participant):
                return f"{Path(file.path).name} has left the dataset."
        return None


def _is_unfetched(folder: Path) -> bool:
    """DataLad leaves an empty folder for a subdataset that is not installed."""
    with suppress(OSError):
        return not any(folder.iterdir())
    return os.path.lexists(folder)
