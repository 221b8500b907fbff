"""All that happened in a run of trials, selected or not, for a model of overlapping responses."""

import re

import numpy as np

from bids_painpredict.inputs.ratings.pairing import NONE, Trials
from bids_painpredict.inputs.ratings.rows import Rows
from bids_painpredict.inputs.tables import as_number, find_column
from bids_painpredict.study import Array
from bids_painpredict.study.runs import EventKind

# The time between events is the model's baseline, and gets no regressor.
BASELINE_NAME = re.compile(
    r"(?<![a-z])(delay|jitter|fixation|wait|pause|blank|baseline|recover"
    r"|(isi|iti|fix|cross|rest|gap|interval|null)s?(?![a-z]))"
)
CUE_NAME = re.compile("(?<![a-z])cue|warn|anticip|instruct|prompt|prepar|ready|countdown")


def timeline(rows: Rows, trials: Trials) -> Array:
    """The events, as in `Run.events`."""
    events = rows.events
    selected = np.isin(np.arange(len(events.onsets)), trials.stimuli)
    movements = np.isin(np.arange(len(selected)), trials.movements[trials.movements != NONE])
    like = rows.like_stimuli(selected)
    is_rating = (rows.named_rating | rows.same_kind_as(movements)) & ~like
    is_baseline, is_cue = (
        np.array([bool(name.search(kind)) for kind in rows.kinds])
        for name in (BASELINE_NAME, CUE_NAME)
    )
    kinds = np.select(
        [is_rating, is_cue, like | rows.shaped_like(selected)],
        [EventKind.RATING, EventKind.CUE, EventKind.TRIAL],
        EventKind.OTHER,
    )
    table = np.column_stack([events.onsets, np.nan_to_num(events.durations), kinds])
    if is_rating.any():
        # How long a rating took can tell its value.
        table[is_rating, 1] = np.median(table[is_rating, 1])
    table = table[like | is_rating | is_cue | ~is_baseline]
    if not is_rating.any() and (column := find_column(events.table, "rating_onset")):
        logged = np.array([as_number(cell) for cell in events.table[column]])
        onsets = np.unique(logged[logged >= events.onsets])
        table = np.vstack([table, *((onset, 0, EventKind.RATING) for onset in onsets)])
    return np.asarray(table[np.isfinite(table[:, 0])])
