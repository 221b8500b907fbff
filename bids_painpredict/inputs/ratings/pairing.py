"""Which rating belongs to each stimulus.

A stimulus that was never rated must not take the rating of another, even of one that the filters
leave out. So the search for a rating stops at any row that may be a stimulus.
"""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from bids_painpredict.inputs.ratings.rows import Rows, most
from bids_painpredict.study import Array

NONE = -1
LONGEST_JOIN = 2.0  # seconds between the end of a stimulus and a phase that goes on from it
SHORTEST_BLOCK = 10.0  # seconds; a ramp or a wait for the rating is hardly ever this long


@dataclass(frozen=True)
class Trials:
    """Row numbers, one for each trial. NONE where the trial has no such row."""

    stimuli: Array
    answers: Array  # holds the rating, if the trial was answered; may be the stimulus itself
    movements: Array  # the first later row at which any rating was made
    unclaimed: int  # ratings on rows of their own that belong to none of these trials
    choices: list[Array]  # for each trial, all the later rows that may hold its rating


def pair_trials(rows: Rows, stimuli: Array) -> Trials:
    asked = answer_rows(rows, stimuli)
    moving = asked | (rows.named_rating & ~rows.like_stimuli(stimuli))
    starts, spans = np.flatnonzero(stimuli), _spans(rows, stimuli, asked, moving)
    own = rows.valued & stimuli & rows.events.matching(rows.options.rating_events)
    later = np.array([_first(span, asked) for span in spans], int)
    return Trials(
        starts,
        answers=np.where(own[starts], starts, later),
        movements=np.array([_first(span, moving) for span in spans], int),
        unclaimed=0 if own.any() else len(np.setdiff1d(np.flatnonzero(asked & rows.valued), later)),
        choices=[span[asked[span] & rows.valued[span]] for span in spans],
    )


def answer_rows(rows: Rows, stimuli: Array) -> Array:
    """The rows, other than stimuli, at which the chosen rating is asked for."""
    if rows.options.rating_events:
        return rows.events.matching(rows.options.rating_events) & ~stimuli
    valued = rows.valued & ~rows.like_stimuli(stimuli)
    if not rows.kind_column:
        return rows.filled_like(valued) & ~rows.like_stimuli(stimuli)
    if rows.valued[stimuli].any() or (valued & rows.named_rating).any():
        # Any other row with a value is a stimulus of another kind, with its own rating.
        return rows.same_kind_as(valued & rows.named_rating)
    # So is one that looks like the stimuli, has their cue, or comes just before a rating screen.
    before_screen = np.append(rows.named_rating[1:], False)
    if most((_cued_like(rows, stimuli) | before_screen)[valued]):
        return np.zeros_like(valued)
    return rows.same_kind_as(valued & ~rows.shaped_like(stimuli))


def _cued_like(rows: Rows, stimuli: Array) -> Array:
    """The rows that come just after the stimuli's usual cue."""
    cues = rows.leading_into(stimuli) & ~(rows.named_pause | rows.named_rating | rows.valued)
    return np.append(False, (cues & ~rows.like_stimuli(stimuli))[:-1])


def _first(span: Array, wanted: Array) -> int:
    return int(next(iter(span[wanted[span]]), NONE))


def _spans(rows: Rows, stimuli: Array, asked: Array, moving: Array) -> list[Array]:
    """For each stimulus, the later rows that surely belong to its trial."""
    like = rows.like_stimuli(stimuli) & ~asked
    stops = np.append(np.flatnonzero(like), len(like))
    starts = np.flatnonzero(stimuli)
    spans = [np.arange(s + 1, stops[np.searchsorted(stops, s, "right")]) for s in starts]
    waits = [
        np.arange(start, _first(span, moving) + 1)
        for start, span in zip(starts, spans, strict=True)
        if moving[span].any()
    ]
    others = ~moving & ~like
    phases = _usual_kinds(rows, waits, like, asked, others)
    rivals = np.zeros_like(others)
    for kind in set(rows.kinds[others]):
        own = others & (rows.kinds == kind)
        rivals |= own & _may_be_stimuli(rows, own, kind in phases, stimuli, waits)
    if rows.valued[stimuli].any():
        rivals |= others & rows.valued & ~rows.named_pause
    once = others & ~rows.named_pause & ~rows.leading_into(stimuli)
    return [_until_next_trial(span, rivals, once, rows.kinds) for span in spans]


def _usual_kinds(
    rows: Rows, waits: list[Array], like: Array, asked: Array, others: Array
) -> set[str]:
    """The kinds of row that stand between stimulus and rating as a rule."""
    counts = Counter(kind for wait in waits for kind in set(rows.kinds[wait[1:-1]]))
    usual = {kind for kind, count in counts.items() if 2 * count > len(waits)}
    # But not those that are ever rated with no other stimulus in sight.
    for cycle in np.split(np.arange(len(like)), np.flatnonzero(asked) + 1)[:-1]:
        kinds = set(rows.kinds[cycle[others[cycle] & ~rows.named_pause[cycle]]])
        if kinds <= usual and not like[cycle].any():
            usual -= kinds
    return usual


def _may_be_stimuli(
    rows: Rows, own: Array, usual: bool, stimuli: Array, waits: list[Array]
) -> bool:
    """Whether the rows of one kind may be stimuli, and not a phase of the selected ones' trials."""
    alike = bool(rows.shaped_like(stimuli)[own].all())
    if alike and most(_cued_like(rows, stimuli)[own]):
        return True  # whatever its name, such as offset_analgesia
    if rows.named_pause[own].all():
        return alike and not usual
    if not usual:
        return True
    # Who selects the cues means the stimuli that they announce.
    if rows.named_cue[own].all() or (rows.named_cue | rows.named_pause)[stimuli].all():
        return False
    if alike or np.median(np.nan_to_num(rows.events.durations[own])) >= SHORTEST_BLOCK:
        return True
    lead_in = rows.leading_into(stimuli)
    if lead_in[own].all():
        return False
    waits = [wait for wait in waits if own[wait].any()]
    return _starts_afresh(rows, own, lead_in, waits) or _has_own_values(rows, own, waits)


def _starts_afresh(rows: Rows, own: Array, lead_in: Array, waits: list[Array]) -> bool:
    """Whether a pause, or what leads into a stimulus, parts these rows from the stimulus."""
    onsets, ends = rows.events.onsets, rows.events.onsets + np.nan_to_num(rows.events.durations)
    parted = []
    for wait in waits:
        row = _first(wait, own)
        before = wait[wait < row]
        late = onsets[row] - ends[before].max() > LONGEST_JOIN
        parted.append(bool(late or (lead_in | rows.named_pause)[before[1:]].any()))
    return most(parted)


def _has_own_values(rows: Rows, own: Array, waits: list[Array]) -> bool:
    """Whether a column, such as an intensity or a trial's number, sets them apart from it."""
    stimuli, between, answers = np.transpose([(w[0], _first(w, own), w[-1]) for w in waits])
    for name in rows.details:
        cells = rows.labels(name)
        differs = (cells[stimuli] != cells[between]) & (cells[stimuli] != "")
        answered = (cells[answers] == cells[between]) | (cells[answers] == "")
        if len(set(cells[between]) - {""}) > 1 and most(differs & answered):
            return True
    return False


def _until_next_trial(span: Array, rivals: Array, once: Array, kinds: Array) -> Array:
    """A trial ends at a row that may be a stimulus, or at a phase that it has had already."""
    seen = set()
    for place, row in enumerate(span):
        if rivals[row] or (once[row] and kinds[row] in seen):
            return span[:place]
        seen.add(kinds[row])
    return span
