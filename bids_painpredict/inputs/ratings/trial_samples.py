"""A run's trials as a table of samples, rated or not."""

import numpy as np
import pandas as pd

from bids_painpredict.inputs.ratings.declared_scales import DeclaredScale
from bids_painpredict.inputs.ratings.events import Events
from bids_painpredict.inputs.ratings.pairing import NONE, Trials, pair_trials
from bids_painpredict.inputs.ratings.rows import Rows
from bids_painpredict.inputs.ratings.stimuli import refuse_several_ratings, select_stimuli
from bids_painpredict.inputs.tables import as_number, find_column, numbers
from bids_painpredict.notes import note
from bids_painpredict.signals.alignment import Timing
from bids_painpredict.study import Array


def trial_table(
    rows: Rows, target: str | None, scale: DeclaredScale, timing: Timing
) -> tuple[pd.DataFrame, int]:
    """The trials, and the number of their ratings that were set aside."""
    events = rows.events
    stimuli = select_stimuli(rows, target)
    events.refuse_outside(stimuli, timing)
    events.refuse_longer(stimuli, timing.end + timing.tr, timing)
    events.refuse_overlapping(stimuli, timing)
    trials = pair_trials(rows, stimuli)
    refuse_several_ratings(rows, stimuli, trials)
    ratings = np.full(len(trials.stimuli), np.nan)
    if rows.column:
        answered = trials.answers != NONE
        ratings[answered] = numbers(events.table[rows.column].iloc[trials.answers[answered]])
    table = pd.DataFrame(
        {
            "onset": events.onsets[trials.stimuli],
            "rating": scale.screen(ratings, events.path),
            "duration": events.durations[trials.stimuli],
            "rating_onset": _rating_onsets(events, trials),
        }
    )
    table = pd.concat([table, _other_columns(rows, trials, target, list(table))], axis=1)
    inside = (table["onset"] >= 0) & (table["onset"] < timing.end)
    if not inside.all():
        note(f"{(~inside).sum()} trial(s) with no onset inside the scan are left out.")
    table = table[inside].reset_index(drop=True)
    # An unanswered trial still has its class.
    if rows.column and not target and (unrated := table["rating"].isna().sum()):
        note(f"{unrated} of {len(table)} trials are unanswered, and dropped.")
    if trials.unclaimed:
        note(f"{trials.unclaimed} rating(s) belong to no selected stimulus, and are unused.")
    return table, scale.count_faults(ratings)


def _rating_onsets(events: Events, trials: Trials) -> Array:
    onsets = np.where(trials.movements != NONE, events.onsets[trials.movements], np.nan)
    if column := find_column(events.table, "rating_onset"):
        logged = np.array([as_number(cell) for cell in events.table[column].iloc[trials.stimuli]])
        onsets = np.fmin(onsets, np.where(logged >= events.onsets[trials.stimuli], logged, np.nan))
    return onsets


def _other_columns(
    rows: Rows, trials: Trials, target: str | None, taken: list[str]
) -> pd.DataFrame:
    """A stimulus row's cells, filled from its rating row where they are empty."""
    table = rows.events.table
    later = np.where(trials.answers != NONE, trials.answers, trials.stimuli)
    own, filler = (table.to_numpy(object)[chosen] for chosen in (trials.stimuli, later))
    cells = pd.DataFrame(np.where(pd.isna(own), filler, own), columns=table.columns, dtype=object)
    dropped = {"onset", "duration", "rating_onset", str(rows.column).lower()}
    if target and target.lower() not in taken:
        dropped.discard(target.lower())
    cells = cells[[name for name in cells if name.lower() not in dropped]]
    return cells.rename(columns={name: f"events_{name}" for name in cells if name.lower() in taken})
