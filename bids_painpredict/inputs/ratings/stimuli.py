"""Which rows are the stimuli. Where the options leave that open, stop and say how to settle it."""

import numpy as np

from bids_painpredict.errors import DataError, SkippedRun
from bids_painpredict.inputs.ratings import advice
from bids_painpredict.inputs.ratings.pairing import Trials, answer_rows
from bids_painpredict.inputs.ratings.rows import Rows, most
from bids_painpredict.inputs.reading import listed
from bids_painpredict.inputs.tables import find_column
from bids_painpredict.study import Array

# Rows that only hold ratings follow a stimulus all but always. Stimuli follow each other by chance.
LEAST_SHARE_THAT_FOLLOWS = 0.8
FEWEST_CHANGES = 2  # of the rating, to see that it changes only from trial to trial


def select_stimuli(rows: Rows, target_column: str | None = None) -> Array:
    events = rows.events
    filters = rows.options.stimulus_events + ((target_column,) if target_column else ())
    chosen = events.matching(filters)
    if not chosen.any():
        raise SkippedRun(
            DataError(
                f"No event in {events.path} matches {' '.join(filters)}. It has "
                f"{events.offers(filters)}. Correct --stimulus-events if this run should count."
            )
        )
    if target_column:
        return chosen
    rated = chosen & rows.valued
    refuse_phases(rows, rated)
    if rows.kind_column in events.valued_filters(filters):
        return chosen
    if not rated.any():
        return chosen & ~rows.named_rating if (chosen & ~rows.named_rating).any() else chosen
    _refuse_answers(rows, chosen)
    if filters or not rows.kind_column:
        return chosen
    named = rows.named_rating | rows.named_pause | rows.named_cue
    return rows.same_kind_as(rated) | (rows.shaped_like(rated) & ~named)


def refuse_phases(rows: Rows, rated: Array) -> None:
    """A rating that is repeated on each phase of its trial must count once."""
    if not rows.column or not rated.any():
        return
    values = rows.events.table[rows.column].to_numpy()[rated]
    changes = np.flatnonzero(values[1:] != values[:-1]) + 1
    if len(changes) < FEWEST_CHANGES or not most(np.diff(changes, prepend=0) > 1):
        return
    filtered = rows.events.valued_filters(rows.options.stimulus_events + rows.options.rating_events)
    # Phases that have no names still differ in length.
    lengths = find_column(rows.events.table, "duration")
    if len(np.unique(rows.events.durations[rated])) > len(values) / 2:
        lengths = None
    for name in dict.fromkeys([rows.kind_column, *rows.phase_columns, lengths]):
        if name is None or name in filtered:
            continue
        labels = rows.labels(name)[rated]
        # The rating changes only from a last phase to a first one, and phases never repeat.
        firsts, lasts = set(labels[changes]), set(labels[changes - 1])
        if firsts.isdisjoint(lasts) and (labels[1:] != labels[:-1]).all():
            raise DataError(
                f'{rows.events.path} repeats each trial\'s "{rows.column}" on several rows: '
                f"{listed(rows.events.table[name][rated].unique())}. "
                + advice.pick_phase(rows, name, rated)
            )


def _refuse_answers(rows: Rows, chosen: Array) -> None:
    """Rows that only hold a rating must not pass for stimuli."""
    rated = chosen & rows.valued
    answers = rated & rows.named_rating
    if rows.options.rating_events:
        answers = rated & rows.events.matching(rows.options.rating_events)
    if answers.any() and rows.kind_column:
        others, certain = chosen & ~rows.same_kind_as(answers) & ~rows.named_rating, True
    else:
        answers, others = rated, _followed_by(rows, chosen, rated)
        certain = not rows.kind_column or (rows.kinds[rated] == "").all()
    if not others.any():
        return
    raise DataError(
        f"{rows.events.path} has two kinds of row: {advice.describe(rows, others)}, and "
        f"{advice.describe(rows, answers)}. {advice.pick_stimuli(rows, others, answers, certain)}"
    )


def _followed_by(rows: Rows, chosen: Array, rated: Array) -> Array:
    """The unrated rows that may be stimuli, if the rated ones follow them as answers would."""
    others = chosen & ~rows.same_kind_as(rated)
    others &= ~(rows.named_rating | rows.named_pause | rows.named_cue)
    if not rows.kind_column:
        others &= (rows.filled & ~rows.filled[rated].any(axis=0)).any(axis=1)
    follows = np.diff(np.cumsum(others)[rated], prepend=0) > 0
    kinds = rows.kinds[rated]
    # Where several scales share the column, only the first of them follows the stimulus.
    groups = [follows[kinds == kind] for kind in set(kinds) if np.mean(kinds == kind) > 0.3]
    return others & any(group.mean() >= LEAST_SHARE_THAT_FOLLOWS for group in [follows, *groups])


def refuse_several_ratings(rows: Rows, stimuli: Array, trials: Trials) -> None:
    """Expected pain, or unpleasantness, may share the column with the rating."""
    if rows.options.rating_events or rows.valued[stimuli].any():
        return
    asked = answer_rows(rows, stimuli)
    if rows.kind_column and len(set(rows.kinds[asked])) > 1:
        fault = f"several kinds of row ({advice.describe(rows, asked)})"
    elif most([len(choices) > 1 for choices in trials.choices]):
        fault = "several rows of most trials"
    else:
        return
    raise DataError(
        f'{rows.events.path} has values of "{rows.column}" in {fault}. Pick the rows of the pain '
        f"rating with {advice.rating_option(rows, stimuli) or '--rating-events'}"
    )
