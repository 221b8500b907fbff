"""Why a run has no ratings, and where they may be."""

from bids_painpredict.errors import DataError, MissingInputError
from bids_painpredict.inputs.layout import Dataset, applies_to, folders_of, run_entities
from bids_painpredict.inputs.ratings.events import Events
from bids_painpredict.inputs.ratings.recordings import Recording
from bids_painpredict.inputs.reading import listed
from bids_painpredict.inputs.scans.discovery import Source
from bids_painpredict.inputs.tables import is_numeric


def no_ratings(
    source: Source, events: Events | None, found: list[Recording], wanted: str | None
) -> DataError | MissingInputError:
    lacking = f'no column "{wanted}"' if wanted else "no rating column of a usual name, such as vas"
    offers = [
        f"{one.path} has {lacking}. The Columns in its sidecar are: {listed(one.columns)}."
        for one in found
    ]
    if events and not events.table.empty:
        numeric = [name for name in events.table if is_numeric(events.table[name])]
        offers.insert(
            0,
            f"{events.path} has {lacking}. Its columns are: {listed(events.table, 40)}; "
            f"of these, {listed(numeric, 40)} are numeric.",
        )
    elif events:
        return DataError(f"{events.path} has no events.{_point_at_beh(source)}")
    if offers:
        choose = "Choose one with --rating-column."
        return DataError(" ".join([*offers, choose]) + _point_at_beh(source))
    origin = source.origin
    fix = "Add the run's _events.tsv, or a _stim.tsv.gz recording."
    if origin.raw is origin.scans and not origin.kind.is_raw:
        fix = (
            "This is a derivative, such as fMRIPrep's output. Give the raw dataset as BIDS_DIR, "
            f"and add --derivatives {origin.raw.root}"
        )
    return MissingInputError(
        f"{origin.raw.root} has no events file and no ratings for {source.file.path.name}. {fix}"
        + _point_at_beh(source)
    )


def _point_at_beh(source: Source) -> str:
    """Files in beh/ belong to a session outside the scanner, so their clock is not the scan's."""
    root = source.origin.raw.root
    logs = [
        file.path
        for file in Dataset(root).files_of(source.participant, "beh")
        if file.extension.startswith(".tsv")
        and applies_to(run_entities(file.entities), source.entities, ("acq",))
    ]
    if not logs:
        return ""
    return (
        f" In beh/, which is not read, there is {listed(logs, 3)}. If that was logged during this "
        f"scan, move it to {folders_of(root, source.entities)[-1]}, as this run's _events.tsv "
        "or recording, with times from the first volume."
    )
