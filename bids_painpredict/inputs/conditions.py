"""Which samples lie in each condition of a contrast."""

from pathlib import Path

import numpy as np
import pandas as pd

from bids_painpredict.errors import UsageError, did_you_mean
from bids_painpredict.inputs import tables
from bids_painpredict.inputs.ratings.targets import read_targets
from bids_painpredict.inputs.reading import listed
from bids_painpredict.settings import Target, split_contrast
from bids_painpredict.study import Array, Run, Study, groups_of

ENTITY_NAMES = {"session": "ses", "session_id": "ses", "acquisition": "acq", "direction": "dir"}


def read_sides(study: Study, text: str, target: Target, bids_dir: Path) -> Array:
    """For each row: +1 if it lies in A of COLUMN=A,B, -1 in B, else 0."""
    name, first, second = split_contrast(text)
    cells = _column(study, name, target, bids_dir)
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


def _column(study: Study, name: str, target: Target, bids_dir: Path) -> pd.Series:
    """From the finest table that has it: the samples, the runs, the sessions, the people."""
    if name.lower() == "rating" and target.rating_threshold is not None:
        targets = read_targets(study, target, bids_dir)
        return pd.Series(targets.kind.labels(targets.values))
    column = tables.find_column(study.as_given, name)
    if column and study.as_given[column].notna().any():
        return study.as_given[column]
    runs = pd.DataFrame([dict(run.entities) | {"study": run.study} for run in study.runs])
    entity = ENTITY_NAMES.get(name.lower(), name.lower())
    by_run = runs.reindex(columns=[entity])[entity].to_numpy(object, copy=True)
    offered = [*study.as_given, *runs.dropna(axis=1, how="all")]
    if pd.isna(by_run).all():
        folders = np.array([str(run.tables_dir or bids_dir) for run in study.runs])
        for own in groups_of(folders):
            own_runs = [study.runs[index] for index in own]
            by_run[own] = _from_tables(own_runs, name, Path(folders[own[0]]), offered)
    if pd.isna(by_run).all():
        raise UsageError(
            f'--contrast needs a column "{name}", and the events, entities, sessions.tsv and '
            f"participants.tsv give none.{did_you_mean(name, offered)} They have: "
            f"{listed(dict.fromkeys(offered), 30)}."
        )
    return pd.Series(by_run[study.run_of_row])


def _from_tables(runs: list[Run], name: str, folder: Path, offered: list[str]) -> list[str | None]:
    people = [run.participant.rpartition("/")[2] for run in runs]
    sessions = tables.read_session_column(folder, name, sorted(set(people)))
    if len(sessions) or not (path := folder / "participants.tsv").is_file():
        labels = [f"ses-{run.entities.get('ses')}" for run in runs]
        return [sessions.get(key) for key in zip(people, labels, strict=True)]
    table = tables.read_table(path)
    offered += table.columns.tolist()
    if not tables.find_column(table, name):
        return [None] * len(runs)
    return tables.read_participant_table(path, [name])[name].reindex(people).tolist()
