"""How every result is written: built aside in a hidden folder, and swapped in once it is whole."""

import atexit
import fcntl
import os
import shutil
import threading
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from bids_painpredict.errors import OutputWriteError, UserError
from bids_painpredict.outputs import locks
from bids_painpredict.outputs.swap import Swap
from bids_painpredict.outputs.writing import STAGING, creating, make_folder, process_ending

# On some clusters a lock holds only within one machine, so another's work may be alive.
ABANDONED_AFTER_SECONDS = 24 * 3600

_open_swaps: set[Swap] = set()
_swapping = threading.Lock()


@dataclass(frozen=True)
class Stage:
    _swap: Swap

    @property
    def root(self) -> Path:
        """Write here what belongs in OUTPUT_DIR."""
        return self._swap.new

    def files(self) -> list[Path]:
        """What has been written, as paths from the root."""
        return self._swap.new_names()

    def commit(self, older: Iterable[Path] = ()) -> None:
        """Swap the files in for `older`, which are all that the earlier result's record lists."""
        with _swapping:
            if not self._swap.old.is_dir():
                raise OutputWriteError(
                    f"Another job took over while this one wrote to {self._swap.output_dir}, whose "
                    "file system has no locks. Run the two one after the other."
                )
            self._swap.run(older)


@contextmanager
def staging(output_dir: Path, result: str) -> Iterator[Stage]:
    """The place to build `result`, for one job at a time. Without a commit, nothing changes."""
    make_folder(output_dir)
    folder = output_dir / f"{STAGING}{result}"
    swap = Swap(output_dir, folder / f"{_machine()}_{uuid.uuid4().hex}")
    try:
        with ExitStack() as stack:
            stack.callback(_remove_if_empty, folder)
            with creating(folder):
                _lock(folder, result, stack)
                _open_swaps.add(swap)
                stack.callback(_close, swap)
                for work in _work_in(folder):
                    _settle(Swap(output_dir, work))
                swap.old.mkdir(parents=True)
            yield Stage(swap)
    except KeyboardInterrupt:
        sweep(output_dir)  # it may have struck the clearing up itself
        raise


def sweep(output_dir: Path) -> None:
    """Finish the swaps of jobs that were killed, and remove what else they left."""
    for folder in output_dir.glob(f"{STAGING}*"):
        with suppress(OSError, UserError), (folder / "lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if not _still_named(lock.fileno(), folder / "lock"):
                continue
            for work in _work_in(folder):
                age = time.time() - work.stat().st_mtime
                if work.name.startswith(_machine()) or age > ABANDONED_AFTER_SECONDS:
                    _settle(Swap(output_dir, work))
            if not _work_in(folder):
                (folder / "lock").unlink()
        _remove_if_empty(folder)


def _machine() -> str:
    """Containers on one machine share its locks, though each has a host name of its own."""
    with suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text()[:8]
    return os.uname().nodename


def _work_in(folder: Path) -> list[Path]:
    return [path for path in folder.iterdir() if path.is_dir()]


def _settle(swap: Swap) -> None:
    swap.finish()
    shutil.rmtree(swap.work, ignore_errors=True)


def _close(swap: Swap) -> None:
    """Called with the lock held."""
    with _swapping:
        if swap in _open_swaps:
            _open_swaps.remove(swap)
            _settle(swap)
            with suppress(OSError):
                (swap.work.parent / "lock").unlink()


def _lock(folder: Path, result: str, stack: ExitStack) -> None:
    """The job before removes the lock's file as it leaves, so this may take several tries."""
    while True:
        with suppress(FileExistsError):
            folder.mkdir()
        with suppress(FileNotFoundError):
            lock = stack.enter_context((folder / "lock").open("a"))
            locks.acquire(lock.fileno(), result)
            if _still_named(lock.fileno(), folder / "lock"):
                return
            lock.close()


def _still_named(descriptor: int, path: Path) -> bool:
    with suppress(FileNotFoundError):
        return os.path.samestat(os.fstat(descriptor), path.stat())
    return False


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


@atexit.register
def _clear_up_after_threads() -> None:
    """Ctrl-C reaches only the main thread. The others are stopped where they stand."""
    process_ending.set()
    for swap in list(_open_swaps):
        with suppress(UserError):
            _close(swap)
        _remove_if_empty(swap.work.parent)
