"""The images, runs and people that an analysis goes without."""

import logging
from collections.abc import Sequence

import msgspec

from bids_painpredict.inputs.reading import listed

log = logging.getLogger(__name__)


class LeftOut(msgspec.Struct, frozen=True, omit_defaults=True):
    participant_id: str
    run: str | None  # None for a whole person
    reason: str
    image: str | None = None  # where only this one of the run's images is left out


def name_left_out(entries: Sequence[LeftOut]) -> None:
    groups: dict[tuple[bool, str], list[str]] = {}
    for entry in entries:
        if entry.image:
            log.warning("Left out %s of %s: %s", entry.image, entry.run, entry.reason)
            continue
        groups.setdefault((bool(entry.run), entry.reason), []).append(
            entry.run or entry.participant_id
        )
    for (are_runs, reason), names in groups.items():
        one, several = ("run", "runs") if are_runs else ("person", "people")
        noun = one if len(names) == 1 else several
        log.warning("Left out the %s %s: %s", noun, listed(names, 40), reason)
