"""The kinds of target, by the name that stored files give them."""

from collections.abc import Sequence

from bids_painpredict.errors import UsageError
from bids_painpredict.targets.classes import Classes
from bids_painpredict.targets.kind import TargetKind
from bids_painpredict.targets.numbers import Numbers

TARGET_KINDS: dict[str, type[TargetKind]] = {kind.name: kind for kind in (Numbers, Classes)}


def target_kind(classes: int | Sequence[str]) -> TargetKind:
    """`classes` are their names, or how many there are. With none, the target is a number."""
    if not isinstance(classes, Sequence):
        classes = [str(code) for code in range(classes)]
    if len(classes) == 1 or isinstance(classes, str):
        raise UsageError("Give two classes or more, by number or as a list of names; or none.")
    return Classes(tuple(classes)) if classes else Numbers()
