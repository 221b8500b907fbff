"""From a run's events or recording to its samples: volumes or trials, with their ratings."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from bids_painpredict.errors import DataError, MissingInputError
from bids_painpredict.inputs.ratings import recordings
from bids_painpredict.inputs.ratings.events import (
    RATING_KIND,
    Events,
    SkippedRun,
    named_like,
    read_events,
)
from bids_painpredict.inputs.ratings.pairing import Rows
from bids_painpredict.inputs.ratings.scales import Scale
from bids_painpredict.inputs.ratings.trial_samples import trial_table
from bids_painpredict.inputs.reading import listed
from bids_painpredict.inputs.scans.discovery import Source
from bids_painpredict.inputs.tables import find_column, is_numeric, numbers
from bids_painpredict.notes import collected_notes, note
from bids_painpredict.settings import Design, Ratings, Settings
from bids_painpredict.signals import alignment
from bids_painpredict.signals.alignment import Timing
from bids_painpredict.study import Array


@dataclass(frozen=True)
class Samples:
    """`table` is as in `Run.samples`, but a continuous run still has a row for every volume."""

    design: Design
    table: pd.DataFrame
    path: Path | None = None
    column: str | None = None
    scale: Scale = field(default_factory=Scale)


def read_samples(source: Source, timing: Timing, settings: Settings) -> Samples:
    try:
        return _read_for_models(source, timing, settings)
    except SkippedRun as skipped:
        if not settings.analysis.signature or settings.ratings.rating_column:
            raise
        samples = _read_unrated(source, timing, settings)
        note(f"Only the signatures' responses are kept, with no ratings. {skipped}")
        return samples


def _read_unrated(source: Source, timing: Timing, settings: Settings) -> Samples:
    """The events as trials or, where there are none, the volumes."""
    options, target = settings.ratings, settings.target.target_column
    events = None if options.design == "continuous" else read_events(source)
    asks_for_trials = options.design == "trials" or options.stimulus_events or target
    if asks_for_trials or (events and not events.table.empty):
        return _read(source, timing, replace(options, design="trials"), target, True)
    return _volumes(timing, np.full(timing.count, np.nan))


def _read_for_models(source: Source, timing: Timing, settings: Settings) -> Samples:
    if settings.target.target_participants:
        return Samples("none", pd.DataFrame({"onset": np.zeros(0), "rating": np.zeros(0)}))
    options, target = settings.ratings, settings.target.target_column
    if target or (options.design == "auto" and (options.stimulus_events or options.rating_events)):
        options = replace(options, design="trials")
    if settings.apply_model and "design" not in settings.given and not target:
        _refuse_other_design(source, timing, options)
    optional = bool(target or settings.apply_model)
    try:
        samples = _read(source, timing, options, target, optional)
    except SkippedRun:
        if optional and options.design == "continuous":
            return _volumes(timing, np.full(timing.count, np.nan))
        raise
    if not optional and samples.table["rating"].isna().all():
        fault = f'{samples.path} has no rating in column "{samples.column}" for any sample.'
        if samples.design == "trials" and not options.rating_events:
            fault += " If ratings stand on rows of their own, pick these with --rating-events."
        raise SkippedRun(DataError(fault))
    if samples.design == "continuous" and (name := settings.analysis.stimulus_column):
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
    with suppress(SkippedRun), collected_notes():
        found = _read(source, timing, replace(options, design="auto"), None, False)
        if found.design != options.design:
            raise DataError(
                f"The design of {found.path} is {found.design}, and the model's is "
                f"{options.design}. Give a model of this design, or --design {options.design} if "
                "the file means that."
            )


def _stimulus_course(source: Source, timing: Timing, name: str, lag: float) -> Array | None:
    """The stimulus's intensity at each volume, read just as a continuous rating is."""
    if found := recordings.rated_recording(recordings.find_recordings(source), name):
        values = recordings.read_recording(*found, timing)
        return alignment.average_recording(values, *found[0].clock(), timing, lag)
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
    found = [] if options.design == "trials" else recordings.find_recordings(source)
    if rated := recordings.rated_recording(found, options.rating_column):
        recording, name = rated
        scale = Scale.declared(recording.sidecar, name)
        values = recordings.read_recording(recording, name, timing)
        values = scale.screen(values, recording.path)
        means = alignment.average_recording(values, *recording.clock(), timing, options.lag)
        return _volumes(timing, means, recording.path, name, scale)
    events = read_events(source)
    if events is None or events.table.empty:
        raise SkippedRun(_no_ratings(source, events, found, options.rating_column))
    column = events.rating_column(options.rating_column)
    if column is None and not (optional and options.design == "trials"):
        raise SkippedRun(_no_ratings(source, events, found, options.rating_column))
    rows = Rows(events, column, options)
    scale = Scale.declared(events.sidecar, column or "")
    if column and options.design != "trials":
        if not rows.valued.any():
            raise SkippedRun(DataError(f'{events.path} has no rating in column "{column}".'))
        if options.design == "continuous" or _is_continuous(rows, timing):
            values = _continuous_ratings(rows, scale, timing)
            return _volumes(timing, values, events.path, column, scale)
    table = trial_table(rows, target, scale, timing)
    return Samples("trials", table, events.path, column, scale)


def _volumes(
    timing: Timing,
    ratings: Array,
    path: Path | None = None,
    column: str | None = None,
    scale: Scale | None = None,
) -> Samples:
    table = pd.DataFrame({"onset": timing.times.round(6), "rating": ratings})
    return Samples("continuous", table, path, column, scale or Scale())


def _no_ratings(
    source: Source, events: Events | None, found: list[recordings.Recording], wanted: str | None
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
        return DataError(f"{events.path} has no events.")
    if offers:
        return DataError(" ".join([*offers, "Choose one with --rating-column."]))
    origin = source.origin
    fix = "Add the run's _events.tsv, or a _stim.tsv.gz recording."
    if origin.raw is origin.scans and not origin.kind.is_raw:
        fix = (
            "This is a derivative, such as fMRIPrep's output. Give the raw dataset as BIDS_DIR, "
            f"and add --derivatives {origin.raw.root}"
        )
    return MissingInputError(
        f"{origin.raw.root} has no events file and no ratings for {source.file.path.name}. {fix}"
    )


def _rating_log(rows: Rows) -> Array:
    """The rows of a continuous log, with those where the rating is n/a."""
    chosen = rows.events.matching(rows.options.rating_events) & np.isfinite(rows.events.onsets)
    rated = chosen & rows.valued
    if rows.kind_column:
        return chosen & rows.same_kind_as(rated)
    return chosen & (rated | rows.filled_like(rated))


def _is_continuous(rows: Rows, timing: Timing) -> bool:
    events, log = rows.events, _rating_log(rows)
    events.refuse_outside(log & rows.valued, timing)
    onsets, durations = events.onsets[log], events.durations[log]
    if alignment.are_tiles(onsets, durations) or alignment.are_close_points(
        onsets, durations, timing.tr
    ):
        return True
    typed = find_column(events.table, "trial_type")
    if typed and events.table[typed].notna().any():
        return False
    rows.stimuli()  # names the two kinds of row, if that is the cause
    raise DataError(
        f'The values of "{rows.column}" in {events.path} are too far apart to be a continuous '
        "rating, and there is no trial_type. Give --design continuous if each holds over time, "
        "or --design trials if each row is a stimulus."
    )


def _continuous_ratings(rows: Rows, scale: Scale, timing: Timing) -> Array:
    events, log = rows.events, _rating_log(rows)
    if not log.any():
        raise SkippedRun(DataError(f"No rated row of {events.path} matches --rating-events."))
    events.refuse_outside(log & rows.valued, timing)
    values = scale.screen(numbers(events.table[rows.column][log]), events.path)
    onsets, durations = events.onsets[log], events.durations[log]
    kinds = rows.kinds[log]
    clashes = (np.diff(onsets) == 0) & (np.abs(np.diff(values)) > 0)
    scales = set(kinds[named_like(RATING_KIND, kinds)])
    if clashes.sum() > 0.1 * len(values) or len(scales) > 1:
        raise DataError(
            f'{events.path} holds more than one series of "{rows.column}". Pick the rows of one '
            "with --rating-events, and give --design continuous."
        )
    events.refuse_longer(log, 100 * timing.end, timing)
    return alignment.ratings_at(
        timing.times - rows.options.lag, onsets, durations, values, timing.tr
    )
