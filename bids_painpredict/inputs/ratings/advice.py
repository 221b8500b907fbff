"""Filters to suggest. One is spelt out only where the file leaves no doubt that it is right."""

import shlex
from dataclasses import replace

import numpy as np

from bids_painpredict.inputs.ratings.pairing import NONE, answer_rows, pair_trials
from bids_painpredict.inputs.ratings.rows import (
    CUE_KIND,
    PAUSE_KIND,
    RATING_KIND,
    Rows,
    most,
    named_like,
)
from bids_painpredict.inputs.reading import listed
from bids_painpredict.inputs.tables import is_numeric
from bids_painpredict.study import Array

MOST_KINDS = 100  # each is tried as a filter, which takes a pass over the file
LONGEST_CUE = 3.0  # seconds


def describe(rows: Rows, chosen: Array) -> str:
    if rows.kind_column:
        return listed(rows.events.table[rows.kind_column][chosen].fillna("n/a").unique())
    if rows.valued[chosen].any():
        return f"rows with {rows.column}"
    return f"rows with {listed(_marks(rows, chosen))}"


def pick_stimuli(rows: Rows, others: Array, answers: Array, certain: bool) -> str:
    """How to say which of `others` the `answers` belong to, or that these are stimuli too."""
    option = _stimulus_option(rows, rows.options.stimulus_events, others, answers)
    if option and certain:
        return f"Pick the stimuli with {option}"
    # Only names and lengths tell a stimulus and its answer from a cue and a rated stimulus.
    before, own = (np.median(np.nan_to_num(rows.events.durations[r])) for r in (others, answers))
    if option and before > max(own, LONGEST_CUE):
        return f"If the latter are stimuli, select their kind. If they are answers, give {option}"
    if not rows.kind_column:
        return "Name a column that only the stimuli fill in --stimulus-events COLUMN."
    return f"Name the stimuli's kind in --stimulus-events {rows.kind_column}=KIND."


def pick_phase(rows: Rows, column: str, rated: Array) -> str:
    labels = rows.labels(column)
    named = [named_like(pattern, labels) for pattern in (RATING_KIND, PAUSE_KIND, CUE_KIND)]
    left = rated & ~np.any(named, axis=0)
    if left.any() and not (left[rated][1:] & left[rated][:-1]).any():
        filters = [*rows.options.stimulus_events, _by_kind(rows, column, left)]
        return f"Pick the stimuli with {shlex.join(['--stimulus-events', *filters])}"
    return f"Name the stimuli's kind in --stimulus-events {column}=KIND."


def why_unrated(rows: Rows, stimuli: Array) -> str:
    """What to do where none of the selected stimuli has a rating, though the file has some."""
    answers = answer_rows(rows, stimuli) & rows.valued
    if not answers.any():
        if rows.options.rating_events or not rows.valued.any():
            return ""
        return " If ratings stand on rows of their own, pick these with --rating-events."
    others = ~rows.like_stimuli(stimuli) & ~rows.same_kind_as(answers) & ~rows.named_rating
    option = _stimulus_option(rows, (), others, answers)
    return (
        " Its ratings follow other rows, which may be stimuli. If these are only pauses within the "
        "selected trials, call them delay in the file."
        + (f" To analyse them, give {option}" if option else "")
    )


def rating_option(rows: Rows, stimuli: Array) -> str | None:
    """The option that picks the rating among several kinds, if there are several."""
    asked = answer_rows(rows, stimuli)
    if rows.options.rating_events or not rows.kind_column or len(set(rows.kinds[asked])) < 2:
        return None
    # What is asked before the first stimulus, and never after the last, is an expectation.
    places, ends = np.arange(len(asked)), np.flatnonzero(stimuli)[[0, -1]]
    ahead = rows.same_kind_as(places < ends[0]) & ~rows.same_kind_as(places > ends[1])
    if len(set(rows.kinds[asked & ~ahead])) != 1:
        return f"--rating-events {rows.kind_column}=KIND, naming one of {describe(rows, asked)}."
    return shlex.join(["--rating-events", _by_kind(rows, rows.kind_column, asked & ~ahead)])


def _stimulus_option(
    rows: Rows, kept: tuple[str, ...], others: Array, answers: Array
) -> str | None:
    """The options that select the rows which `answers` follow, tried out on the file."""
    others = others & ~rows.named_pause & ~rows.named_cue
    claims: dict[str, set[int]] = {}
    for kind in list(dict.fromkeys(rows.kinds[others]))[:MOST_KINDS]:
        own = others & (rows.kinds == kind)
        claimed = set(_claims(rows, kept, own)) & set(np.flatnonzero(answers))
        # What comes twice for each rating, as a cue before a control block does, is no stimulus.
        cycles = np.cumsum(answers)[own]
        if claimed and not (len(claimed) > 1 and most(np.bincount(cycles)[np.unique(cycles)] > 1)):
            claims[kind] = claimed
    # Of two kinds that claim one rating, the stimulus is the one with an intensity, if only one is.
    table = rows.events.table
    numeric = rows.filled & np.array([is_numeric(table[name]) for name in rows.details], bool)
    counts = {kind: numeric[rows.kinds == kind].any(axis=0).sum() for kind in claims}
    kinds = [
        kind
        for kind, claimed in claims.items()
        if not any(counts[k] > counts[kind] and claimed & claims[k] for k in claims)
    ]
    claimed_rows = [row for kind in kinds for row in claims[kind]]
    if not kinds or len(set(claimed_rows)) < len(claimed_rows):
        return None
    stimuli = others & np.isin(rows.kinds, kinds)
    if (text := _filter_for(rows, kept, stimuli)) is None:
        return None
    # Together they must reach all the answers on some scale, but for any before the first trial.
    missed = answers & ~np.isin(np.arange(len(answers)), _claims(rows, kept, stimuli))
    missed[: np.argmax(others)] = False
    if not (answers & ~rows.same_kind_as(missed)).any():
        return None
    words = shlex.join(["--stimulus-events", *kept, text])
    rating = None if rows.valued[stimuli].any() else rating_option(rows, stimuli)
    return f"{words} {rating}" if rating else words


def _claims(rows: Rows, kept: tuple[str, ...], stimuli: Array) -> Array:
    """The rows on which these stimuli would find an answer, leaving their own values aside."""
    if (text := _filter_for(rows, kept, stimuli)) is None:
        return np.zeros(0, int)
    tried = Rows(rows.events, rows.column, replace(rows.options, stimulus_events=(*kept, text)))
    trials = pair_trials(tried, stimuli)
    return np.array([next(iter(choices), NONE) for choices in trials.choices], int)


def _filter_for(rows: Rows, kept: tuple[str, ...], wanted: Array) -> str | None:
    """A filter that selects the kinds of `wanted` and no others, beside those that are `kept`."""
    texts = _marks(rows, wanted)
    if rows.kind_column and (rows.kinds[wanted] != "").all():
        texts = [_by_kind(rows, rows.kind_column, wanted)]
    for text in texts:
        chosen = rows.events.matching([*kept, text])
        if chosen[wanted].all() and (rows.kind_column or not rows.valued[chosen].any()):
            return text
    return None


def _marks(rows: Rows, chosen: Array) -> list[str]:
    """The columns that these rows fill and no rated row does, the most exclusive first."""
    marks = np.flatnonzero(rows.filled[chosen].any(axis=0) & ~rows.filled[rows.valued].any(axis=0))
    strays = rows.filled[~chosen].sum(axis=0)
    return [rows.details[place] for place in sorted(marks, key=lambda place: strays[place])]


def _by_kind(rows: Rows, column: str, chosen: Array) -> str:
    spellings = dict(
        zip(rows.labels(column)[chosen], rows.events.table[column][chosen], strict=True)
    )
    return f"{column}={','.join(cell for cell in spellings.values() if cell)}"
