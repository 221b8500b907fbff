"""Which samples lie in each condition of a contrast."""

from pathlib import Path

import numpy as np
import pandas as pd

from bids_painpredict.errors import DataError, UsageError, did_you_mean
from bids_painpredict.inputs import tables
from bids_painpredict.inputs.reading import listed
from bids_painpredict.settings import split_contrast
from bids_painpredict.study import Array, Study

ENTITY_NAMES = {"session": "ses", "session_id": "ses", "acquisition": "acq", "direction": "dir"}


def read_sides(study: Study, text: str, bids_dir: Path | None) -> Array:
    """For each row: +1 if it lies in A of COLUMN=A,B, -1 in B, else 0."""
    name, first, second = split_contrast(text)
    cells = _column(study, name, bids_dir)
    prefix = ENTITY_NAMES.get(name.lower(), name.lower()) + "-"
    distinct = cells.dropna().unique()
    labels = cells.map(
        {cell: tables.same_label(str(cell).removeprefix(prefix)) for cell in distinct}
    )
    sides = np.zeros(len(cells), int)
    for sign, value in ((1, first), (-1, second)):
        rows = (labels == tables.same_label(value.removeprefix(prefix))).to_numpy()
        if not rows.any() or sides[rows].any():
            offered = sorted(map(str, distinct))
            raise UsageError(
                f"--contrast {text}: no {'further ' if rows.any() else ''}sample has {name} "
                f'"{value}".{did_you_mean(value, offered)} The samples have: {listed(offered, 20)}.'
            )
        sides[rows] = sign
    return sides


def _column(study: Study, name: str, bids_dir: Path | None) -> pd.Series:
    """From the finest table that has it: the samples, the runs, the sessions, the people."""
    if (column := tables.find_column(study.samples, name)) and study.samples[column].notna().any():
        return study.samples[column]
    runs = pd.DataFrame([dict(run.entities) | {"study": run.study} for run in study.runs])
    entity = ENTITY_NAMES.get(name.lower(), name.lower())
    by_run = runs.reindex(columns=[entity])[entity].tolist()
    offered = [*study.samples, *runs.dropna(axis=1, how="all")]
    if bids_dir and pd.isna(by_run).all():
        people = [run.participant for run in study.runs]
        sessions = [f"ses-{run.entities.get('ses')}" for run in study.runs]
        cells = tables.read_session_column(bids_dir, name, study.participants)
        by_run = [cells.get(key) for key in zip(people, sessions, strict=True)]
        if pd.isna(by_run).all() and (path := bids_dir / "participants.tsv").is_file():
            offered += (columns := list(tables.read_table(path)))
            if tables.find_column(pd.DataFrame(columns=columns), name):
                by_run = tables.read_participant_table(path, [name])[name].reindex(people).tolist()
    if pd.isna(by_run).all():
        raise (DataError if name in offered else UsageError)(
            f'--contrast needs a column "{name}", and the events, entities, sessions.tsv and '
            f"participants.tsv give none.{did_you_mean(name, offered)} They have: "
            f"{listed(offered, 30)}."
        )
    return pd.Series(np.array(by_run, object)[study.run_of_row])
