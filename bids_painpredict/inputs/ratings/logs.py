"""A continuous rating that is logged in the events file."""

import numpy as np

from bids_painpredict.errors import DataError, SkippedRun
from bids_painpredict.inputs.ratings.declared_scales import DeclaredScale
from bids_painpredict.inputs.ratings.pairing import refuse_phases, select_stimuli
from bids_painpredict.inputs.ratings.rows import Rows
from bids_painpredict.inputs.tables import find_column, numbers
from bids_painpredict.signals import alignment
from bids_painpredict.signals.alignment import Timing
from bids_painpredict.study import Array


def _rating_log(rows: Rows) -> Array:
    """The rows of a continuous log, with those where the rating is n/a."""
    chosen = rows.events.matching(rows.options.rating_events) & np.isfinite(rows.events.onsets)
    return chosen & rows.same_kind_as(chosen & rows.valued)


def is_continuous(rows: Rows, timing: Timing) -> bool:
    events, log = rows.events, _rating_log(rows)
    events.refuse_outside(log & rows.valued, timing)
    refuse_phases(rows, log & rows.valued)
    onsets, durations = events.onsets[log], events.durations[log]
    if alignment.are_tiles(onsets, durations) or alignment.are_close_points(
        onsets, durations, timing.tr
    ):
        return True
    typed = find_column(events.table, "trial_type")
    if typed and events.table[typed].notna().any():
        return False
    select_stimuli(rows)  # names the two kinds of row, if that is the cause
    raise DataError(
        f'The values of "{rows.column}" in {events.path} are too far apart to be a continuous '
        "rating, and there is no trial_type. Give --design continuous if each holds over time, "
        "or --design trials if each row is a stimulus."
    )


def continuous_ratings(rows: Rows, scale: DeclaredScale, timing: Timing) -> tuple[Array, int]:
    """The rating at each volume, and the number of logged values that were set aside."""
    events, log = rows.events, _rating_log(rows)
    if not log.any():
        raise SkippedRun(DataError(f"No rated row of {events.path} matches --rating-events."))
    events.refuse_outside(log & rows.valued, timing)
    logged = numbers(events.table[rows.column][log])
    values = events.screen(logged, str(rows.column), scale)
    onsets, durations = events.onsets[log], events.durations[log]
    clashes = (np.diff(onsets) == 0) & (np.abs(np.diff(values)) > 0)
    scales = set(rows.kinds[log & rows.named_rating])
    if clashes.sum() > 0.1 * len(values) or len(scales) > 1:
        raise DataError(
            f'{events.path} holds more than one series of "{rows.column}". Pick the rows of one '
            "with --rating-events, and give --design continuous."
        )
    events.refuse_longer(log, 100 * timing.end, timing)
    events.refuse_overlapping(log, timing)
    times = timing.times - rows.options.lag
    ratings = alignment.ratings_at(times, onsets, durations, values, timing.tr)
    return ratings, scale.count_faults(logged, values)
