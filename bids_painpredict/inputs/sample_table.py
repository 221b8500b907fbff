"""A --measures table of samples: trials or runs that a lab has already reduced to a few numbers.

Its rows are read as those of a table of images. The columns of --measure-columns stand where the
regions' signals would, and those of --signature where the maps' dot products would.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from bids_painpredict.errors import DataError, UsageError, did_you_mean
from bids_painpredict.inputs import tables
from bids_painpredict.inputs.image_listing import Location, list_rows
from bids_painpredict.inputs.layout import run_entities
from bids_painpredict.inputs.ratings.declared_scales import missing_codes
from bids_painpredict.inputs.reading import listed
from bids_painpredict.inputs.tables import matching_columns
from bids_painpredict.settings import Settings
from bids_painpredict.study import Array, ParcelAtlas, Run, Study
from bids_painpredict.study.labels import same_label
from bids_painpredict.study.runs import Projections, in_time_order
from bids_painpredict.target_kinds import Numbers

log = logging.getLogger(__name__)


DEFAULT_TASK = "measures"
SUMMARY_NAMES = ("total", "sum", "mean", "average")  # as spreadsheets call a last row


@dataclass(frozen=True)
class SampleTable:
    study: Study
    task: str
    rating_column: str | None
    without_samples: list[str]  # selected people, none of whose rows can be used


def is_sample_table(settings: Settings) -> bool:
    """Whether --measures has samples as its rows, and not the people of --target-participants."""
    analysis = settings.analysis
    # A saved model reads scans or images, and ignores --measures.
    if settings.apply_model or not (analysis.measures and analysis.measures.is_file()):
        return False
    if (analysis.signature or analysis.measure_columns) and not settings.target.target_participants:
        return True
    cells = tables.read_table(analysis.measures).drop_duplicates()
    people = cells[tables.require_column(cells, "participant_id")]
    return bool(people.dropna().duplicated().any())


def read_sample_table(settings: Settings) -> SampleTable:
    """The selected rows. One that lacks a feature is left out, since no model could predict it."""
    path, selection = Path(str(settings.analysis.measures)), settings.selection
    cells = tables.with_na_missing(tables.read_table(path)).dropna(how="all")
    _refuse_other_rows(cells, path)
    features = matching_columns(cells, settings.analysis.measure_columns)
    signatures = {str(name): _signature_column(cells, name) for name in settings.analysis.signature}
    _refuse_unusable_options(settings, path, features)
    rows = [Location(path, line) for line in cells.index]
    listing = list_rows(path, cells, selection.task, rows)
    people, rating_column, scale = listing.read(selection, settings.ratings)
    row_runs = [(person, run) for person, runs in people.items() for run in runs]
    selected = cells.loc[[line for _, run in row_runs for line in run.samples.index]]
    chosen = list(dict.fromkeys([*features, *signatures.values()]))
    measures = _measures(selected, chosen, rating_column, settings)
    _name_gaps(measures, features, path)

    atlas, task = ParcelAtlas(path.name, tuple(features)), selection.task or DEFAULT_TASK
    # A table may have a thousand runs, and pandas takes a millisecond for each step.
    regions = measures[features].to_numpy(np.float32)
    responses = measures[list(signatures.values())].to_numpy(float)
    others = row_runs[0][1].samples.columns.difference(features, sort=False)
    samples = pd.concat([run.samples for _, run in row_runs], ignore_index=True)[others]
    is_whole, runs, end = ~np.isnan(regions).any(axis=1), [], 0
    for person, run in row_runs:
        start, end = end, end + len(run.samples)
        own = start + np.flatnonzero(is_whole[start:end])
        if not len(own):
            continue
        runs.append(
            Run(
                person,
                run_entities({**run.entities, "task": task}),
                "table",
                tr=None,
                start_time=0.0,
                samples=samples.take(own).reset_index(drop=True),
                kept=np.ones(len(own), bool),
                regions=regions[own],
                confounds=pd.DataFrame(index=range(len(own))),
                atlas=atlas,
                scale=scale.ends,
                projections=_as_projections(list(signatures), responses[own])
                if signatures
                else None,
            )
        )
    if not runs:
        raise DataError(f"No row of {path} has all of {listed(features)}. Choose fewer columns.")
    study = Study(in_time_order(runs, {}))
    return SampleTable(study, task, rating_column, sorted(set(people) - set(study.participants)))


def _refuse_other_rows(cells: pd.DataFrame, path: Path) -> None:
    if cells.empty:
        raise DataError(f"{path} has no rows. Give it a header, and a row for each sample.")
    people = cells[tables.require_column(cells, "participant_id")].dropna()
    if len(summaries := people[people.map(same_label).isin(SUMMARY_NAMES)]):
        raise DataError(
            f'Line {summaries.index[0]} of {path} is a "{summaries.iloc[0]}", which would count as '
            "a person. Remove it."
        )


def _signature_column(cells: pd.DataFrame, name: Path) -> str:
    if column := tables.find_column(cells, str(name)):
        return column
    raise UsageError(
        f"With a table of samples, --signature names the column of a signature's response, and "
        f'{tables.path_of(cells)} has no column "{name}".{did_you_mean(str(name), list(cells))} '
        f"Its columns are: {listed(cells, 40)}."
    )


def _refuse_unusable_options(settings: Settings, path: Path, features: Sequence[str]) -> None:
    analysis = settings.analysis
    if settings.selection.images or settings.selection.derivatives:
        raise UsageError(
            f"Each row of {path} is a sample, so it cannot go with --images or --derivatives. "
            "Give one input."
        )
    if settings.selection.max_fd is not None:
        raise UsageError(f"--max-fd cannot judge the rows of {path}. Remove those that you mean.")
    wants_model = not settings.given.isdisjoint(("features", "machine", "maps", "train_on"))
    if not features and (wants_model or not (analysis.signature or analysis.contrast)):
        raise UsageError(
            f"{path} has several rows for a person, so each row is a sample. Name the features of "
            "a model with --measure-columns, or a signature's response with --signature COLUMN. "
            "For measures of people, keep one row for each."
        )


def _measures(
    cells: pd.DataFrame, chosen: Sequence[str], rating_column: str | None, settings: Settings
) -> pd.DataFrame:
    """The chosen columns as numbers. None may give away what is to be predicted or compared."""
    target, path = settings.target, tables.path_of(cells)
    roles = {
        "the stimulus": settings.analysis.stimulus_column,
        "the target": target.target_column or target.target_participants,
        "the rating": rating_column,
    }
    taken = {tables.find_column(cells, name): role for role, name in roles.items() if name}
    measures = {name: _numbers(cells[name]) for name in chosen if name not in taken}
    if rating_column:
        ratings = tables.numbers(cells[rating_column])
        for name, values in measures.items():
            known = np.isfinite(values)
            if Numbers().is_copy(values[known], ratings[known]):
                taken[name] = "the rating"
    for name in chosen:
        if name in taken:
            raise UsageError(
                f'Column "{name}" of {path} is {taken[name]} itself, and no measure of the brain. '
                "Leave it out of --measure-columns and --signature."
            )
    return pd.DataFrame(measures, cells.index)


def _numbers(cells: pd.Series) -> Array:
    values, column = tables.numbers(cells), f'Column "{cells.name}" of {tables.path_of(cells)}'
    if np.isnan(values).all():
        raise DataError(f"{column} has no value in the selected rows. Choose other columns.")
    if (coded := missing_codes(values)).any():
        raise DataError(
            f'{column} has {values[coded][0]:g}, a code for "missing", in line '
            f"{cells.index[coded][0]}. Write n/a there."
        )
    return values


def _name_gaps(measures: pd.DataFrame, features: Sequence[str], path: Path) -> None:
    gaps = measures.isna()
    for columns, fate in (
        (list(features), "are left out"),
        (
            list(measures.columns.difference(features)),
            "count only for other measures",
        ),
    ):
        if count := int(gaps[columns].any(axis=1).sum()):
            names = listed(name for name in columns if gaps[name].any())
            log.warning("%d row(s) of %s have no value in %s, and %s.", count, path, names, fate)


def _as_projections(names: Sequence[str], responses: Array) -> Projections:
    """Columns of signature responses as `Projections`, each known by its column's name."""
    unknown = np.full(responses.shape, np.nan)
    return Projections(
        digests=np.array(names),
        dots=responses,
        levels=np.zeros(responses.shape),
        lengths=unknown,
        coverage=unknown,
        squares=unknown[:, 0],
        places=unknown[:, 0],
        voxel_mm3=unknown[:, 0],
    )
