"""The entry point: run one level, and turn faults into messages and exit codes."""

import atexit
import gc
import logging
import os
import sys
from collections.abc import Sequence

from bids_painpredict.cli.parser import parse
from bids_painpredict.errors import UserError
from bids_painpredict.settings import Settings

INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command line, and return its exit code."""
    # Searching the libraries' objects for cycles would delay the exit by a fifth of a second.
    atexit.register(gc.freeze)
    log = logging.getLogger("bids_painpredict")
    handler = logging.StreamHandler(sys.stderr)
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        words = sys.argv[1:] if arguments is None else arguments
        _run(*parse([os.fspath(word) for word in words]))
    except UserError as error:
        log.error("Error: %s", error)
        return error.exit_code
    except KeyboardInterrupt:
        log.error("Interrupted. Run the same command again to go on.")
        return INTERRUPTED
    except BrokenPipeError:
        # The results are saved; only their reader, such as head, has gone.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    finally:
        log.removeHandler(handler)
    return 0


def _run(level: str, settings: Settings) -> None:
    if level == "group":
        from bids_painpredict.workflows.group import run_group

        return run_group(settings)
    if settings.apply_model:
        from bids_painpredict.workflows.apply_model import predict_participants

        return predict_participants(settings)
    from bids_painpredict.workflows.participant import run_participants

    return run_participants(settings)
