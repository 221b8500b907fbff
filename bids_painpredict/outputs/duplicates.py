"""One scan filed under two people would put the held-out person among the training data."""

import logging
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from bids_painpredict.errors import DataError
from bids_painpredict.inputs.reading import listed
from bids_painpredict.outputs.provenance import Fate, VisibleDataset
from bids_painpredict.outputs.status import Record, read_record
from bids_painpredict.study import Run

log = logging.getLogger(__name__)

ENDING = "_status.json"
DIGEST = re.compile(rb'"([0-9a-f]{16})"')


def refuse_duplicate_runs(records: Sequence[Record], runs: Sequence[Run]) -> None:
    """For the runs of an analysis. Format 1 knows a scan only by its stored signals."""
    pairs = zip(records, runs, strict=True)
    _refuse((key, record) for record, run in pairs for key in _digests(record) or [run.digest])


def refuse_stored_duplicates(
    output_dir: Path, prefixes: Iterable[Path], dataset: VisibleDataset
) -> None:
    """Compare runs with all that are stored. Of two jobs of an array, the later sees both."""
    own = [record for record in map(read_record, prefixes) if record.is_done]
    keys = {key.encode() for record in own for key in _digests(record)}
    seen, others = {record.prefix for record in own}, []
    for folder in ("sub-*/func", "sub-*/ses-*/func"):
        for path in output_dir.glob(f"{folder}/*{ENDING}"):
            prefix = path.with_name(path.name.removesuffix(ENDING))
            # Searching the text spares each job the parsing of a whole study's records.
            with suppress(OSError):
                if prefix not in seen and keys.intersection(DIGEST.findall(path.read_bytes())):
                    others.append(read_record(prefix))
    others = [record for record in others if record.is_done and _still_holds(record, dataset)]
    _refuse(
        (key, record) for record in own + others for key in _digests(record) if key.encode() in keys
    )


def _still_holds(record: Record, dataset: VisibleDataset) -> bool:
    scans = [file for file in record.provenance.files if file.role == "scan"]
    return not any(dataset.fate(file) in (Fate.CHANGED, Fate.MISSING) for file in scans)


def _digests(record: Record) -> Sequence[str]:
    done = record.done
    return done.image_digests or ([done.scan_digest] if done.scan_digest else [])


def _refuse(scans: Iterable[tuple[str, Record]]) -> None:
    holders: dict[str, dict[str, str]] = {}
    for key, record in scans:
        holders.setdefault(key, {})[record.prefix.name] = record.participant
    twins = {tuple(sorted(runs)): set(runs.values()) for runs in holders.values() if len(runs) > 1}
    if shared := [" = ".join(runs) for runs, people in twins.items() if len(people) > 1]:
        raise DataError(
            f"The same scan is filed under different people: {listed(shared, 6)}. Correct the "
            "files and run the participant level on these people again, or remove the wrong "
            "person from the dataset and from OUTPUT_DIR."
        )
    if twins:
        names = listed(map(" = ".join, twins), 6)
        log.warning("The same scan is filed as several runs, so it counts twice: %s.", names)
