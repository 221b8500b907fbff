"""Locks between jobs. The system releases them, however a job ends."""

import fcntl
import logging
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

log = logging.getLogger(__name__)

QUIET_SECONDS = 5


def acquire(descriptor: int, what: object, shared: bool = False) -> None:
    """Wait for the lock. Some cluster file systems have none, and there the job goes on."""
    mode = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    complain_at = time.monotonic() + QUIET_SECONDS
    while True:
        try:
            return fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() > complain_at:
                log.info("Waiting for another job that is using %s.", what)
                complain_at = float("inf")
            time.sleep(0.02)
        except OSError:
            return None


@contextmanager
def locked(folder: Path, shared: bool = False) -> Iterator[None]:
    """Lock a folder, if it exists. Nothing is written, so it may be read-only."""
    with ExitStack() as stack:
        with suppress(OSError):
            descriptor = os.open(folder, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            acquire(descriptor, folder, shared)
        yield
