"""What the rows of one events file look like: their kinds, their shapes and their values."""

import re
from functools import cached_property

import numpy as np

from bids_painpredict.inputs.ratings.events import Events
from bids_painpredict.inputs.tables import find_column, is_numeric, same_label
from bids_painpredict.settings import Ratings
from bids_painpredict.study import Array

# A name can show that a row is no stimulus. None shows that it is one: stimuli have any name.
RATING_KIND = re.compile(
    r"rating|(?<![a-z])(rate|(co)?vas|nrs|resp|report|scale|answer|slider|question|judg)"
)
PAUSE_KIND = re.compile(
    r"(?<![a-z])(delay|jitter|fixation|wait|pause|blank|offset|button|key|recover|baseline"
    r"|(isi|iti|fix|cross|rest|gap|interval|off|end)s?(?![a-z]))"
)
CUE_KIND = re.compile("(?<![a-z])cue|warn|anticip|instruct|prompt|prepar|ready|countdown")


class Rows:
    """The rows of `events`, given the column of ratings. Arrays are masks over them."""

    def __init__(self, events: Events, column: str | None, options: Ratings) -> None:
        self.events, self.column, self.options = events, column, options
        self.valued = events.matching([column]) if column else np.zeros(len(events.table), bool)
        self.kind_column = self._find_kind_column()
        self.kinds = self.labels(self.kind_column) if self.kind_column else self.patterns
        self.named_rating = named_like(RATING_KIND, self.kinds)
        self.named_pause = named_like(PAUSE_KIND, self.kinds)
        self.named_cue = named_like(CUE_KIND, self.kinds)

    def labels(self, column: str) -> Array:
        cells = self.events.table[column]
        spellings = {cell: same_label(cell or "") for cell in set(cells)}
        return np.array([spellings[cell] for cell in cells])

    @cached_property
    def details(self) -> list[str]:
        """The columns other than the times and the rating."""
        names = [name for name in self.events.table if name != self.column]
        return [name for name in names if name.lower() not in ("onset", "duration")]

    @cached_property
    def phase_columns(self) -> list[str]:
        """Columns of a few words that change from row to row, as a trial's phases do."""
        found = []
        for name in self.details:
            cells = self.events.table[name]
            if cells.hasnans or not 1 < cells.nunique() <= len(cells) / 2 or is_numeric(cells):
                continue
            labels = self.labels(name)
            if np.mean(labels[1:] == labels[:-1]) < 0.1:
                found.append(name)
        return found

    def _find_kind_column(self) -> str | None:
        """The column that tells sorts of row apart: trial_type, a filtered one, or the phases."""
        table, filters = self.events.table, self.options.stimulus_events
        typed = find_column(table, "trial_type")
        filtered = self.events.valued_filters(filters + self.options.rating_events)
        words = [n for n in filtered if not table[n].hasnans and not is_numeric(table[n])]
        usable = [n for n in [typed, *words] if n and table[n].nunique(dropna=False) > 1]
        usable += self.phase_columns
        # Where trial_type is the condition of all of a trial's rows, another column has its phases.
        with_ratings = (n for n in usable if named_like(RATING_KIND, self.labels(n)).any())
        return next(with_ratings, usable[0] if usable else None)

    @cached_property
    def filled(self) -> Array:
        """Which cells of `details` have a value (rows, columns)."""
        return self.events.table[self.details].notna().to_numpy(bool)

    @cached_property
    def patterns(self) -> Array:
        """A label for each set of filled columns."""
        return np.array([np.packbits(row).tobytes().hex(" ") for row in self.filled])

    def same_kind_as(self, rows: Array) -> Array:
        return np.isin(self.kinds, self.kinds[rows])

    def filled_like(self, rows: Array) -> Array:
        return np.isin(self.patterns, self.patterns[rows])

    def shaped_like(self, rows: Array) -> Array:
        """The rows that fill the same columns as one of `rows`, and last about as long."""
        durations = np.nan_to_num(self.events.durations)
        alike = np.zeros(len(durations), bool)
        for kind in set(self.kinds[rows]):
            own = durations[rows & (self.kinds == kind)]
            alike |= (durations >= 0.9 * own.min()) & (durations <= 1.1 * own.max())
        return alike & self.filled_like(rows)

    def like_stimuli(self, stimuli: Array) -> Array:
        """The stimuli, and the rows that differ from them only in a value that is filtered."""
        if self.kind_column:
            return self.same_kind_as(stimuli)
        names = [text.partition("=")[0] for text in self.options.stimulus_events]
        return stimuli | self.events.matching(names)

    def leading_into(self, rows: Array) -> Array:
        """The rows of the kind that comes just before most of `rows`, as a cue does."""
        kinds, counts = np.unique(self.kinds[:-1][rows[1:]], return_counts=True)
        return np.isin(self.kinds, kinds[2 * counts > rows.sum()])


def named_like(pattern: re.Pattern[str], kinds: Array) -> Array:
    return np.isin(kinds, [kind for kind in set(kinds.tolist()) if pattern.search(kind)])


def most(holds: Array | list[bool]) -> bool:
    return bool(2 * np.count_nonzero(holds) > len(holds))
