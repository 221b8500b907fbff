"""When sessions and runs were acquired, by the column acq_time of sessions.tsv and scans.tsv."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from bids_painpredict.errors import UserError
from bids_painpredict.inputs import layout
from bids_painpredict.inputs.tables import find_column, read_session_column, read_table
from bids_painpredict.study import Run
from bids_painpredict.study.order import session_name

log = logging.getLogger(__name__)

COLUMN = "acq_time"


def acquisition_times(bids_dir: Path, runs: Sequence[Run]) -> dict[str, float]:
    """Seconds, by the name of a run or a session. sessions.tsv overrides a session's first run."""
    counts = Counter(run.participant for run in runs)
    runs = [run for run in runs if counts[run.participant] > 1]
    people = list(dict.fromkeys(run.participant for run in runs if "ses" in run.entities))
    try:
        scans = {
            key: cell
            for session in dict.fromkeys(map(session_name, runs))
            for key, cell in _scan_times(bids_dir, session)
        }
        sessions = read_session_column(bids_dir, COLUMN, people).to_dict() if people else {}
    except UserError as error:
        log.warning("%s Sessions and runs are taken in the order of their labels.", error)
        return {}
    times: dict[str, float] = {}
    for run in runs:
        key = layout.run_key({"sub": run.participant.removeprefix("sub-"), **run.entities})
        if (seconds := _seconds(scans.get(key))) is not None:
            times[run.name] = seconds
            times[session_name(run)] = min(seconds, times.get(session_name(run), seconds))
    for labels, cell in sessions.items():
        if (seconds := _seconds(cell)) is not None:
            times["_".join(labels)] = seconds
    return times


def _scan_times(bids_dir: Path, session: str) -> Iterator[tuple[tuple[str, ...], str]]:
    path = bids_dir.joinpath(*session.split("_"), f"{session}_scans.tsv")
    if not path.is_file():
        return
    table = read_table(path)
    names, column = find_column(table, "filename"), find_column(table, COLUMN)
    if names and column:
        for name, cell in table[[names, column]].dropna().itertuples(index=False):
            yield layout.run_key(layout.parse_name(Path(name)).entities), cell


def _seconds(cell: str | None) -> float | None:
    """None for anything but an ISO 8601 date. A time with no zone is read as UTC."""
    with suppress(ValueError):
        time = datetime.fromisoformat(cell or "")
        return time.replace(tzinfo=time.tzinfo or UTC).timestamp()
    return None
