"""Faults that users can fix. Each message gives the file, the fault and the fix.

Exit codes follow the draft BIDS execution specification.
"""

import difflib
from collections.abc import Iterable

# What other libraries call our choices.
SYNONYMS = {"rbf": "gaussian", "poly": "polynomial", "svc": "svm"}


class UserError(Exception):
    """Shown as a message, with no traceback."""

    exit_code = 1


class NothingSelectedError(UserError):
    """The options select no participant or run."""

    exit_code = 18


class UsageError(UserError, ValueError):
    """An option is wrong, or does not fit the others."""

    exit_code = 64


class DataError(UserError, ValueError):
    """An input exists, but is faulty or ambiguous."""

    exit_code = 65


class OutOfMemoryError(DataError):
    """The data are too large for the memory that the job has."""


class MissingInputError(UserError):
    """An input does not exist."""

    exit_code = 66


class ClusterError(UserError):
    """The Dask cluster failed part of the way."""

    exit_code = 69


class OutputCreationError(UserError):
    """The output cannot be created."""

    exit_code = 73


class OutputWriteError(UserError):
    """Writing failed part of the way, as on a full disk."""

    exit_code = 74


class SkippedRun(Exception):
    """A run that is sound, but has nothing to analyse. `reason` is raised if all runs are so."""

    def __init__(self, reason: UserError) -> None:
        super().__init__(str(reason))
        self.reason = reason


def did_you_mean(value: object, choices: Iterable[str]) -> str:
    """A sentence that names the nearest choice, with a space before it; empty if none is near."""
    close = difflib.get_close_matches(SYNONYMS.get(str(value), str(value)), list(choices), n=1)
    return f" Did you mean {close[0]}?" if close else ""


def near_match(name: str, value: object, choices: Iterable[str]) -> UsageError:
    """The fault of a value that is none of `choices`."""
    known = list(choices)
    return UsageError(
        f"{name} cannot be {value!r}.{did_you_mean(value, known)} Choose from: {', '.join(known)}."
    )
