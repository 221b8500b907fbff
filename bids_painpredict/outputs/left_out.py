"""The runs and people that an analysis goes without."""

import logging
from collections.abc import Sequence

import msgspec

from bids_painpredict.inputs.reading import listed

log = logging.getLogger(__name__)


class LeftOut(msgspec.Struct, frozen=True):
    participant_id: str
    run: str | None  # None for a whole person
    reason: str


def name_left_out(entries: Sequence[LeftOut]) -> None:
    for reason in dict.fromkeys(entry.reason for entry in entries):
        names = [entry.run or entry.participant_id for entry in entries if entry.reason == reason]
        log.warning("Left out %s: %s", listed(names, 40), reason)
