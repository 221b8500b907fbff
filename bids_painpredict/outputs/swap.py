"""Swapping a set of files for another, so that at no instant is the set part old and part new.

A rename replaces only one file. So each name first becomes a link that leads, through `current`,
to its old content. One rename then points `current` at the new files, and these finally take the
links' places. A journal lets the next job finish a swap that was cut short.
"""

import errno
import json
import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from bids_painpredict.outputs.writing import atomic, make_folder, write_text, writing


@dataclass(frozen=True)
class Swap:
    output_dir: Path
    work: Path  # a hidden folder in OUTPUT_DIR

    @property
    def new(self) -> Path:
        """The new files, laid out as in OUTPUT_DIR."""
        return self.work / "new"

    @property
    def old(self) -> Path:
        return self.work / "old"

    @property
    def journal(self) -> Path:
        return self.work / "remove.json"

    def new_names(self) -> list[Path]:
        return sorted(path.relative_to(self.new) for path in self.new.rglob("*") if path.is_file())

    def run(self, older: Iterable[Path]) -> None:
        """Put the new files in place, and remove those of `older` that they do not replace."""
        new = self.new_names()
        present = {path.relative_to(self.output_dir) for path in older if _is_file_or_link(path)}
        gone = sorted(name for name in present.difference(new) if ".." not in name.parts)
        for name in new + gone:
            _check_writable(self.output_dir / name)
        write_text(self.journal, json.dumps([str(name) for name in gone]))
        if len(new + gone) > 1:
            # Without links, as on exFAT, the renames that follow are still whole within moments.
            with suppress(OSError):
                self._switch(new + gone)
        self.finish()

    def _switch(self, names: list[Path]) -> None:
        current = self.work.resolve() / "current"
        self._link(current, current.with_name(self.old.name))
        for name in names:
            if (self.output_dir / name).exists():
                (self.old / name).parent.mkdir(parents=True, exist_ok=True)
                (self.old / name).hardlink_to((self.output_dir / name).resolve())
        for name in names:
            self._link(self.output_dir / name, current / name)
        self._link(current, current.with_name(self.new.name))

    def _link(self, path: Path, target: Path) -> None:
        """Relative, so that it holds wherever OUTPUT_DIR is mounted."""
        link = self.work / "link"
        link.symlink_to(os.path.relpath(target, path.parent.resolve()))
        link.replace(path)

    def finish(self) -> None:
        """Complete a swap that has begun. It may be cut short and repeated any number of times."""
        if not self.journal.exists():
            return
        for name in self.new_names():
            with writing(self.output_dir / name):
                _move(self.new / name, self.output_dir / name)
        with writing(self.output_dir):
            with suppress(ValueError):  # a power cut can empty the journal
                for name in json.loads(self.journal.read_text()):
                    (self.output_dir / name).unlink(missing_ok=True)
            self.journal.unlink()


def _is_file_or_link(path: Path) -> bool:
    return path.is_symlink() or path.is_file()


def _check_writable(path: Path) -> None:
    """What would stop a swap halfway is found before it begins."""
    make_folder(path.parent)
    with writing(path):
        if path.is_dir():
            raise IsADirectoryError(errno.EISDIR, "a folder has this name")
        if not os.access(path.parent, os.W_OK):
            raise PermissionError(errno.EACCES, "its folder is read-only")


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        source.replace(target)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        # The user has put this folder on another disk.
        with atomic(target) as partial:
            shutil.copyfile(source, partial)
