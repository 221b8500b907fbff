"""Several studies' runs as those of one. A person's label becomes "STUDY/sub-X"."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from bids_painpredict.errors import DataError, UsageError
from bids_painpredict.inputs.layout import Dataset
from bids_painpredict.inputs.reading import listed
from bids_painpredict.settings import Settings
from bids_painpredict.study import Run

SEPARATOR = "/"  # which no folder's name contains
STUDY_COLUMN = {"Description": "The pooled study, named after its output folder."}


def pooled_folders(settings: Settings) -> dict[str, Path]:
    """Each study's folder under its own name, or as NAME-2 and so on where several share one.

    OUTPUT_DIR is the first, unless it is only to hold the results. Without --pool there are none.
    """
    folders = list(settings.selection.pool)
    if folders and Dataset(settings.output_dir).participants():
        folders.insert(0, settings.output_dir)
    named: dict[str, Path] = {}
    own_names = [" ".join(folder.resolve().name.split()) or "study" for folder in folders]
    for folder, own in zip(folders, own_names, strict=True):
        if any(folder.resolve() == other.resolve() for other in named.values()):
            raise UsageError(
                f"{folder} is given twice. Give --pool only the other studies' folders, each once."
            )
        name, count = own, 1
        while name in named or (name != own and name in own_names):
            count += 1
            name = f"{own}-{count}"
        named[name] = folder
    return named


def qualified(study: str, label: str) -> str:
    return f"{study}{SEPARATOR}{label}"


def join_runs(studies: Mapping[str, Sequence[Run]]) -> list[Run]:
    _refuse_shared_scans(studies)
    runs = [
        replace(run, participant=qualified(name, run.participant), study=name)
        for name, own in studies.items()
        for run in own
    ]
    return sorted(runs, key=lambda run: run.participant)


def _refuse_shared_scans(studies: Mapping[str, Sequence[Run]]) -> None:
    """A held-out person would be in the training data too."""
    first_seen: dict[str, tuple[str, str]] = {}
    pairs: dict[str, None] = {}
    for name, runs in studies.items():
        for run in runs:
            # Format 1 knows a scan only by its denoised signals.
            for digest in filter(None, (run.scan_digest, run.digest)):
                other = first_seen.setdefault(digest, (name, run.participant))
                if other[0] != name:
                    pairs[f"{qualified(*other)} and {qualified(name, run.participant)}"] = None
    if pairs:
        raise DataError(
            f"The pooled studies hold the same scans: {listed(pairs, 5)}. A model would be tested "
            "on what it was trained on. Keep each person in one study only."
        )


def is_pooled(table: pd.DataFrame) -> bool:
    labels = table["participant_id"].unique() if "participant_id" in table else ()
    return any(SEPARATOR in str(label) for label in labels)


def with_study_column(table: pd.DataFrame) -> pd.DataFrame:
    """In a stored table, people keep their own labels, beside their study's name."""
    parts = table["participant_id"].str.rpartition(SEPARATOR)
    studies, labels = parts[0].where(parts[0] != ""), parts[2]
    if "study" in table and table["study"].tolist() != studies.tolist():
        table = table.rename(columns={"study": "sample_study"})  # a column of the events
    table = table.drop(columns="study", errors="ignore").assign(participant_id=labels)
    table.insert(list(table).index("participant_id") + 1, "study", studies)
    return table


def with_qualified_labels(table: pd.DataFrame) -> pd.DataFrame:
    labels = table["participant_id"]
    return table.assign(participant_id=(table["study"] + SEPARATOR + labels).fillna(labels))
