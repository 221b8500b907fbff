"""The entry point: run one level, and turn faults into messages and exit codes."""

import atexit
import gc
import logging
import os
import re
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from bids_painpredict.cli.parser import parse
from bids_painpredict.errors import OutOfMemoryError, OutputWriteError, UserError
from bids_painpredict.settings import Settings

SIGNALLED = 128  # shells add the signal's number to this
# How a limit on memory shows when a library is loaded or a thread is started.
SHORT_OF_MEMORY = re.compile("failed to map segment|allocate memory|start new thread|bad_alloc")


class Terminated(KeyboardInterrupt):
    """A scheduler or `docker stop` ends a job as Ctrl-C does."""

    def __init__(self, number: int) -> None:
        self.number = number


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command line, and return its exit code."""
    # Searching the libraries' objects for cycles, as they load and at exit, would take 0.3 s.
    gc.set_threshold(10_000)
    atexit.register(gc.freeze)
    log = logging.getLogger("bids_painpredict")
    handler = logging.StreamHandler(sys.stderr)
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        words = sys.argv[1:] if arguments is None else arguments
        with _ending_in_order():
            _run(*parse([os.fspath(word) for word in words]))
    except UserError as error:
        log.error("Error: %s", error)
        return error.exit_code
    except KeyboardInterrupt as interrupt:
        log.error("Interrupted. Run the same command again to go on.")
        return SIGNALLED + (
            interrupt.number if isinstance(interrupt, Terminated) else signal.SIGINT
        )
    except BrokenPipeError:
        # The results are saved; only their reader, such as head, has gone.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except Exception as error:
        if not (fault := _fault_of_the_machine(error)):
            raise
        log.error("Error: %s", fault)
        return fault.exit_code
    finally:
        log.removeHandler(handler)
    return 0


def _fault_of_the_machine(error: Exception) -> UserError | None:
    if isinstance(error, MemoryError) or SHORT_OF_MEMORY.search(str(error)):
        return OutOfMemoryError(
            "Out of memory. Ask for more, or give a lower --nprocs, a coarser --atlas or smaller "
            "--features. No earlier result is lost."
        )
    if isinstance(error, OSError):
        # Such as a full temporary folder, or a file that vanishes while it is in use.
        return OutputWriteError(f"{error}. Check the file and the free space, and run this again.")
    return None


@contextmanager
def _ending_in_order() -> Iterator[None]:
    """Let a job that is told to end clear up first. What nohup ignores stays ignored."""

    def terminate(number: int, _: object) -> None:
        raise Terminated(number)

    caught = []
    if threading.current_thread() is threading.main_thread():
        caught = [
            n for n in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(n) == signal.SIG_DFL
        ]
    for number in caught:
        signal.signal(number, terminate)
    try:
        yield
    finally:
        for number in caught:
            signal.signal(number, signal.SIG_DFL)


def _run(level: str, settings: Settings) -> None:
    if level == "group":
        from bids_painpredict.workflows.group import run_group, terminal_text

        return print(terminal_text(*run_group(settings)), flush=True)
    if settings.apply_model:
        from bids_painpredict.workflows.apply_model import predict_participants

        return predict_participants(settings)
    from bids_painpredict.workflows.participant import run_participants

    return run_participants(settings)
