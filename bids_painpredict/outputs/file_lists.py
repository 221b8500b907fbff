"""The lists of files that make up a group analysis or a participant's page.

Only what such a list names is ever removed.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from bids_painpredict.outputs.analysis_format_1 import ANALYSIS_FILES, PAGE_FILES
from bids_painpredict.outputs.locks import locked
from bids_painpredict.outputs.staging import staging
from bids_painpredict.outputs.writing import write_json


class _Content(msgspec.Struct, rename="pascal"):
    files: list[str]


@dataclass(frozen=True)
class FileList:
    output_dir: Path
    folder: str  # in OUTPUT_DIR; the list lies there, hidden
    name: str
    unlisted: str  # a pattern for the names in `folder` and its figures, if there is no list

    @property
    def path(self) -> Path:
        return self.output_dir / self.folder / f".{self.name}_files.json"

    def files(self) -> list[Path]:
        with suppress(OSError, ValueError, msgspec.DecodeError):
            names = msgspec.json.decode(self.path.read_bytes(), type=_Content).files
            return [self.path, *(self.output_dir / name.lstrip("/") for name in names)]
        found = [*self.path.parent.glob("*"), *self.path.parent.glob("figures/*")]
        return [path for path in found if re.fullmatch(self.unlisted, path.name)]

    @contextmanager
    def replacing(self, keep: Callable[[Path], bool] = lambda _: False) -> Iterator[Path]:
        """Yield a stand-in for OUTPUT_DIR. What is written there replaces the listed files."""
        with staging(self.output_dir, self.name) as stage:
            yield stage.root
            older = self.files()
            kept = [path for path in older if path != self.path and keep(path)]
            names = [*stage.files(), *(path.relative_to(self.output_dir) for path in kept)]
            own_place = stage.root / self.path.relative_to(self.output_dir)
            write_json(own_place, _Content(sorted({name.as_posix() for name in names})))
            stage.commit(set(older).difference(kept))


def analysis_files(output_dir: Path, name: str) -> FileList:
    return FileList(output_dir, "group", name, rf"{re.escape(name)}_({ANALYSIS_FILES})")


def page_files(output_dir: Path, participant: str) -> FileList:
    pattern = rf"{re.escape(participant)}_{PAGE_FILES}"
    return FileList(output_dir, participant, f"{participant}_report", pattern)


@contextmanager
def replacing_page(output_dir: Path, participant: str) -> Iterator[Path]:
    """No run of this person changes while the page is drawn."""
    with locked(output_dir / participant), page_files(output_dir, participant).replacing() as root:
        yield root
