"""From a run's events or recording to its samples: volumes or trials, with their ratings."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from bids_painpredict.errors import DataError, SkippedRun
from bids_painpredict.inputs.ratings import advice, logs, recordings
from bids_painpredict.inputs.ratings.absence import no_ratings
from bids_painpredict.inputs.ratings.declared_scales import DeclaredScale
from bids_painpredict.inputs.ratings.events import Events, read_events
from bids_painpredict.inputs.ratings.rows import Rows
from bids_painpredict.inputs.ratings.stimuli import select_stimuli
from bids_painpredict.inputs.ratings.trial_samples import trial_table
from bids_painpredict.inputs.scans.discovery import Source
from bids_painpredict.inputs.tables import find_column, numbers
from bids_painpredict.notes import collected_notes, note
from bids_painpredict.settings import Design, Ratings, Target
from bids_painpredict.signals import alignment
from bids_painpredict.signals.alignment import Timing
from bids_painpredict.study import Array


@dataclass(frozen=True)
class SampleOptions:
    """How a run's samples are read, and what is asked of them."""

    ratings: Ratings
    target: Target
    stimulus_column: str | None
    needs_ratings: bool  # where they are the target
    keeps_unrated_runs: bool  # even then, since signatures need no ratings
    verifies_design: bool  # the design is a saved model's, and not the user's word


@dataclass(frozen=True)
class Samples:
    """`table` is as in `Run.samples`, but a continuous run still has a row for every volume."""

    design: Design
    table: pd.DataFrame
    path: Path | None = None
    column: str | None = None
    scale: DeclaredScale = field(default_factory=DeclaredScale)
    outliers: int = 0  # values that were set aside as no ratings

    def settled(self, options: Ratings) -> Ratings:
        """The options, with the column and the design that were found."""
        options = replace(options, rating_column=self.column or options.rating_column)
        if self.design == "continuous" or self.design == "trials":
            return replace(options, design=self.design)
        return options


def read_samples(source: Source, timing: Timing, asked: SampleOptions) -> Samples:
    try:
        return _read_for_models(source, timing, asked)
    except SkippedRun as skipped:
        if not asked.keeps_unrated_runs or asked.ratings.rating_column:
            raise
        samples = _read_unrated(source, timing, asked)
        note(f"Only the signatures' responses are kept, with no ratings. {skipped}")
        return samples


def _read_unrated(source: Source, timing: Timing, asked: SampleOptions) -> Samples:
    """The events as trials or, where there are none, the volumes."""
    options, target = asked.ratings, asked.target.target_column
    events = None if options.design == "continuous" else read_events(source)
    asks_for_trials = options.design == "trials" or options.stimulus_events or target
    if asks_for_trials or (events and not events.table.empty):
        return _read(source, timing, replace(options, design="trials"), target, True)
    return _volumes(timing, np.full(timing.count, np.nan))


def _read_for_models(source: Source, timing: Timing, asked: SampleOptions) -> Samples:
    if asked.target.target_participants:
        return Samples("none", pd.DataFrame({"onset": np.zeros(0), "rating": np.zeros(0)}))
    options, target = asked.ratings, asked.target.target_column
    if target or (options.design == "auto" and (options.stimulus_events or options.rating_events)):
        options = replace(options, design="trials")
    if asked.verifies_design and not target:
        _refuse_other_design(source, timing, options)
    optional = bool(target) or not asked.needs_ratings
    try:
        samples = _read(source, timing, options, target, optional)
    except SkippedRun:
        if optional and options.design == "continuous":
            return _volumes(timing, np.full(timing.count, np.nan))
        raise
    if not optional and samples.table["rating"].isna().all():
        fault = f'{samples.path} has no rating in column "{samples.column}" for any sample.'
        raise SkippedRun(DataError(fault))
    if samples.design == "continuous" and (name := asked.stimulus_column):
        course = _stimulus_course(source, timing, name, options.lag)
        if course is not None and name not in samples.table:
            text = pd.Series(course).map("{:.9g}".format, na_action="ignore").astype(object)
            samples.table[name] = text
    return samples


def _refuse_other_design(source: Source, timing: Timing, options: Ratings) -> None:
    """A saved model sets the design, but must not force it on ratings of the other kind."""
    filtered = options.design == "trials" and (options.stimulus_events or options.rating_events)
    if filtered or options.design == "auto":
        return
    try:
        with collected_notes():
            samples = _read(source, timing, replace(options, design="auto"), None, False)
    except (SkippedRun, DataError):
        return  # nothing tells the design, so the model's stands
    if samples.design != options.design:
        raise DataError(
            f"The design of {samples.path} is {samples.design}, and the model's is "
            f"{options.design}. Give a model of this design, or --design {options.design} if "
            "the file means that."
        )


def _stimulus_course(source: Source, timing: Timing, name: str, lag: float) -> Array | None:
    """The stimulus's intensity at each volume, read just as a continuous rating is."""
    if recorded := recordings.rated_recording(recordings.find_recordings(source), name):
        values = recordings.read_recording(*recorded, timing)
        return alignment.average_recording(values, *recorded[0].clock(), timing, lag)
    events = read_events(source)
    if events is None or not (column := find_column(events.table, name)):
        return None
    values = numbers(events.table[column])
    rows = np.isfinite(values) & np.isfinite(events.onsets)
    given = events.onsets[rows], events.durations[rows], values[rows]
    return alignment.ratings_at(timing.times - lag, *given, timing.tr) if rows.any() else None


def _read(
    source: Source,
    timing: Timing,
    options: Ratings,
    target: str | None,
    optional: bool,
) -> Samples:
    available = [] if options.design == "trials" else recordings.find_recordings(source)
    if rated := recordings.rated_recording(available, options.rating_column):
        recording, name = rated
        scale = DeclaredScale.declared(recording.sidecar, name)
        recorded = recordings.read_recording(recording, name, timing)
        values = scale.screen(recorded, recording.path)
        means = alignment.average_recording(values, *recording.clock(), timing, options.lag)
        table = _volumes(timing, means).table
        return Samples(
            "continuous", table, recording.path, name, scale, scale.count_faults(recorded)
        )
    events = read_events(source)
    if events is None or events.table.empty:
        raise SkippedRun(no_ratings(source, events, available, options.rating_column))
    if target and not options.rating_column:
        return _classified_trials(events, timing, options, target)
    column = events.rating_column(options.rating_column)
    if column is None and not (optional and options.design == "trials"):
        raise SkippedRun(no_ratings(source, events, available, options.rating_column))
    return samples_of_rows(Rows(events, column, options), timing, target, optional)


def _classified_trials(events: Events, timing: Timing, options: Ratings, target: str) -> Samples:
    """Ratings are only kept beside such a target, so a fault in them stops nothing."""
    try:
        rows = Rows(events, events.rating_column(None), options)
        return samples_of_rows(rows, timing, target, optional=True)
    except DataError as error:
        samples = samples_of_rows(Rows(events, None, options), timing, target, optional=True)
        note(f"The ratings are not read, and --target-column does not need them. {error}")
        return samples


def samples_of_rows(
    rows: Rows, timing: Timing, target: str | None = None, optional: bool = False
) -> Samples:
    """With `optional`, trials need no ratings."""
    events, column, options = rows.events, rows.column, rows.options
    scale = DeclaredScale.declared(events.sidecar, column or "")
    if column and options.design != "trials":
        if not rows.valued.any():
            raise SkippedRun(DataError(f'{events.path} has no rating in column "{column}".'))
        if options.design == "continuous" or logs.is_continuous(rows, timing):
            values, outliers = logs.continuous_ratings(rows, scale, timing)
            table = _volumes(timing, values).table
            return Samples("continuous", table, events.path, column, scale, outliers)
    table, outliers = trial_table(rows, target, scale, timing)
    if not optional and table["rating"].isna().all():
        fault = f'{events.path} has no rating in column "{column}" for any selected stimulus.'
        raise SkippedRun(DataError(fault + advice.why_unrated(rows, select_stimuli(rows))))
    return Samples("trials", table, events.path, column, scale, outliers)


def _volumes(timing: Timing, ratings: Array) -> Samples:
    table = pd.DataFrame({"onset": timing.times.round(6), "rating": ratings})
    return Samples("continuous", table)
