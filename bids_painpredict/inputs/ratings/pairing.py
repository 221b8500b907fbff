"""Which rows of an events file are stimuli, and which rating belongs to each.

An unanswered trial must never take the rating of another, even of a stimulus that the filters
leave out. So the search for a rating stops at any row that may be a stimulus.
"""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bids_painpredict.errors import DataError
from bids_painpredict.inputs.ratings.events import RATING_KIND, Events, SkippedRun, named_like
from bids_painpredict.inputs.reading import listed
from bids_painpredict.settings import Ratings
from bids_painpredict.study import Array

PAUSE_KIND = re.compile(
    r"(?<![a-z])(isi|iti|delay|jitter|fixation|wait|pause|blank|offset|button|key)", re.I
)
STIMULUS_KIND = re.compile("stim|heat|hot|warm|cold|cool|shock|laser|pressure|therm|electr", re.I)
CUE_KIND = re.compile("cue|warn|anticip|instruct", re.I)
NONE = -1


@dataclass(frozen=True)
class Trials:
    """Row numbers, one for each trial. NONE where the trial has no such row."""

    stimuli: Array
    answers: Array  # holds the rating, if the trial was answered; may be the stimulus itself
    movements: Array  # the first later row at which any rating was made
    unclaimed: int  # ratings on rows of their own that belong to none of these trials


class Rows:
    """What the rows of one events file look like, given the column of ratings."""

    def __init__(self, events: Events, column: str | None, options: Ratings) -> None:
        self.events, self.column, self.options = events, column, options
        self.kind_column = events.kind_column(options.stimulus_events + options.rating_events)
        self.kinds = events.kinds(self.kind_column)
        self.named_rating = named_like(RATING_KIND, self.kinds)
        self.valued = events.matching([column]) if column else np.zeros(len(self.kinds), bool)

    @cached_property
    def filled(self) -> Array:
        """Which cells have a value (rows, columns), apart from the times and the rating."""
        table = self.events.table
        keep = [name != self.column and name.lower() not in ("onset", "duration") for name in table]
        return table.notna().to_numpy() & keep

    def same_kind_as(self, rows: Array) -> Array:
        return np.isin(self.kinds, self.kinds[rows])

    def filled_like(self, rows: Array) -> Array:
        patterns = np.unique(self.filled, axis=0, return_inverse=True)[1]
        return np.isin(patterns, patterns[rows])

    def shaped_like(self, rows: Array) -> Array:
        """The rows that fill the same columns as one of `rows`, and last about as long."""
        durations = np.nan_to_num(self.events.durations)
        low, high = durations[rows].min(initial=np.inf), durations[rows].max(initial=0)
        return self.filled_like(rows) & (durations >= 0.9 * low) & (durations <= 1.1 * high)

    def stimuli(self, target_column: str | None = None) -> Array:
        filters = self.options.stimulus_events + ((target_column,) if target_column else ())
        rows = self.events.matching(filters)
        if not rows.any():
            shown = {self.events.column(text.partition("=")[0]) for text in filters}
            offers = [
                f"{n}: {listed(self.events.table[n].dropna().unique())}" for n in sorted(shown)
            ]
            raise SkippedRun(
                DataError(
                    f"No event in {self.events.path} matches {' '.join(filters)}. It has "
                    f"{'; '.join(offers)}. Correct --stimulus-events if this run should count."
                )
            )
        chosen_by_kind = any(text.partition("=")[0].strip().lower() == str(self.kind_column).lower()
                             and "=" in text for text in filters)  # fmt: skip
        if target_column or chosen_by_kind:
            return rows
        if not self.valued[rows].any():
            mixed = (rows & ~self.named_rating).any()
            return rows & ~self.named_rating if mixed else rows
        self._refuse_two_kinds(rows)
        if filters:
            return rows
        rated = rows & self.valued
        return self.same_kind_as(rated) | (self.shaped_like(rated) & ~self.named_rating)

    def _refuse_two_kinds(self, rows: Array) -> None:
        """Rows that only hold a rating must not pass for stimuli."""
        rated = rows & self.valued
        table = self.events.table
        if self.kind_column:
            answers = rated & self.named_rating
            if self.options.rating_events:
                answers = rated & self.events.matching(self.options.rating_events)
            elif not answers.any():
                answers = rated & self._rated_apart_from_stimuli(rows)
            others = rows & ~self.same_kind_as(answers) & ~self.named_rating
            if not (answers.any() and others.any()):
                return
            kinds = [listed(table[self.kind_column][r].unique()) for r in (others, answers)]
            fix = f"{self.kind_column}={table[self.kind_column][others].iloc[0]}"
        else:
            unrated = rows & ~rated
            marks = self.filled[unrated].any(axis=0) & ~self.filled[rated].any(axis=0)
            if (
                not marks.any()
                or 2 * self.filled[unrated][:, marks].any(axis=1).sum() < rated.sum()
            ):
                return
            kinds = [f"rows with {listed(table.columns[marks])}", f"rows with {self.column}"]
            fix = str(table.columns[marks][0])
        raise two_kinds(self.events, kinds, fix)

    def _rated_apart_from_stimuli(self, rows: Array) -> bool:
        """Whether the rows that are named as stimuli are the very ones without a value."""
        rated = rows & self.valued
        named = named_like(STIMULUS_KIND, self.kinds) & ~named_like(CUE_KIND, self.kinds)
        unrated = rows & ~self.same_kind_as(rated) & (named | (self.kinds == "pain"))
        untyped = (self.kinds[rated] == "").all()
        return bool(untyped or (not named[rated].any() and 2 * unrated.sum() >= rated.sum()))

    def answer_rows(self, stimuli: Array) -> Array:
        """The rows, other than stimuli, at which the chosen rating is asked for."""
        if self.options.rating_events:
            return self.events.matching(self.options.rating_events) & ~stimuli
        valued = self.valued & ~self.like_stimuli(stimuli)
        if not self.kind_column:
            return (valued | self.filled_like(valued)) & ~self.like_stimuli(stimuli)
        if self.valued[stimuli].any() or (valued & self.named_rating).any():
            # Any other row with a value is a stimulus of another kind, with its own rating.
            valued &= self.named_rating
        else:
            valued &= ~self.shaped_like(stimuli)
        return self.same_kind_as(valued)

    def like_stimuli(self, stimuli: Array) -> Array:
        """The stimuli, and the rows that differ from them only in a value that is filtered."""
        if self.kind_column:
            return self.same_kind_as(stimuli)
        names = [text.partition("=")[0] for text in self.options.stimulus_events]
        return stimuli | self.events.matching(names)


def two_kinds(events: Events, kinds: list[str], example: str) -> DataError:
    return DataError(
        f"{events.path} has two kinds of row: {kinds[0]}, and {kinds[1]}. Pick the stimuli with "
        f"--stimulus-events, as in --stimulus-events {example}"
    )


def pair_trials(rows: Rows, stimuli: Array) -> Trials:
    asked = rows.answer_rows(stimuli)
    moving = asked | (rows.named_rating & ~rows.like_stimuli(stimuli))
    spans = _spans(rows, stimuli, asked, moving)
    own = rows.valued & stimuli & rows.events.matching(rows.options.rating_events)
    if not rows.options.rating_events and not own.any():
        _refuse_several_ratings(rows, asked, spans)
    starts = np.flatnonzero(stimuli)
    later = np.array([_first(span, asked) for span in spans], int)
    movements = np.array([_first(span, moving) for span in spans], int)
    unclaimed = 0 if own.any() else len(np.setdiff1d(np.flatnonzero(asked & rows.valued), later))
    return Trials(starts, np.where(own[starts], starts, later), movements, unclaimed)


def _first(span: Array, wanted: Array) -> int:
    return int(next(iter(span[wanted[span]]), NONE))


def _spans(rows: Rows, stimuli: Array, asked: Array, moving: Array) -> list[Array]:
    """For each stimulus, the later rows that surely belong to its trial."""
    like = rows.like_stimuli(stimuli) & ~asked
    stops = np.append(np.flatnonzero(like), len(like))
    spans = [
        np.arange(start + 1, stops[np.searchsorted(stops, start, "right")])
        for start in np.flatnonzero(stimuli)
    ]
    if not rows.kind_column:
        return spans
    unknown = ~moving & ~named_like(PAUSE_KIND, rows.kinds)
    # A kind of row is a part of the trial if it stands between stimulus and rating as a rule.
    waits = [span[span < _first(span, moving)] for span in spans if moving[span].any()]
    counts = Counter(kind for wait in waits for kind in set(rows.kinds[wait]))
    parts = {kind for kind, count in counts.items() if 2 * count > len(waits)}
    # But not if it is ever rated with no other stimulus in sight.
    for cycle in np.split(np.arange(len(like)), np.flatnonzero(asked) + 1)[:-1]:
        others = cycle[unknown[cycle]]
        if len(others) and not like[cycle].any():
            candidates = set(rows.kinds[others])
            parts -= candidates if candidates <= parts else set()
    foreign = unknown & ~np.isin(rows.kinds, list(parts))
    foreign |= unknown & named_like(STIMULUS_KIND, rows.kinds) & rows.shaped_like(stimuli)
    if rows.valued[stimuli].any():
        foreign |= unknown & rows.valued
    return [_until_next_trial(span, foreign, unknown, rows.kinds) for span in spans]


def _until_next_trial(span: Array, foreign: Array, unknown: Array, kinds: Array) -> Array:
    seen = set()
    for place, row in enumerate(span):
        if foreign[row] or (unknown[row] and kinds[row] in seen):
            return span[:place]
        seen.add(kinds[row])
    return span


def _refuse_several_ratings(rows: Rows, asked: Array, spans: list[Array]) -> None:
    """Expected pain, or unpleasantness, may share the column with the rating."""
    table = rows.events.table
    if rows.kind_column and len(set(rows.kinds[asked])) > 1:
        kinds = table[rows.kind_column][asked].unique()
        fault = f"several kinds of row ({listed(kinds)})"
        example = f", as in --rating-events {rows.kind_column}={kinds[-1]}"
    elif 2 * sum((asked & rows.valued)[span].sum() > 1 for span in spans) > len(spans):
        fault, example = "several rows of most trials", "."
    else:
        return
    raise DataError(
        f'{rows.events.path} has values of "{rows.column}" in {fault}. Pick the rows of the pain '
        f"rating with --rating-events{example}"
    )
