"""Which images there are, whose they are, and what is known about each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bids_painpredict.errors import DataError, NothingSelectedError
from bids_painpredict.inputs import layout
from bids_painpredict.inputs.layout import Entities
from bids_painpredict.inputs.ratings.events import Events, SkippedRun
from bids_painpredict.inputs.ratings.scales import Scale
from bids_painpredict.inputs.reading import listed
from bids_painpredict.inputs.selection import bold_query, chosen_participants, nothing_selected
from bids_painpredict.inputs.tables import as_number, find_column, numbers
from bids_painpredict.settings import Ratings, Selection
from bids_painpredict.study import Array

TIME_COLUMNS = ("onset", "duration", "rating_onset")  # samples hold these as numbers


class Location(NamedTuple):
    path: Path
    volume: int | None = None  # counted from 0; None where the file should hold only one

    def __str__(self) -> str:
        return str(self.path) if self.volume is None else f"Volume {self.volume + 1} of {self.path}"


@dataclass(frozen=True)
class ImageRun:
    """The images of one participant, session and run."""

    entities: Entities
    locations: list[Location]
    cells: pd.DataFrame  # text, a row for each image


@dataclass(frozen=True)
class Listing:
    path: Path  # the table, or the dataset in which the images were found
    cells: pd.DataFrame  # text, as from `read_table`
    entities: Sequence[Entities]  # of each row
    locations: Sequence[Location]
    sidecar: Mapping[str, Any] = field(default_factory=dict)

    def runs(self, selection: Selection, options: Ratings) -> dict[str, list[ImageRun]]:
        """The selected runs of each selected participant."""
        owners = [f"sub-{entities['sub']}" for entities in self.entities]
        people = chosen_participants(selection, set(owners), self.path)
        query = bold_query(selection)
        chosen = self._matching(options.stimulus_events)
        self._refuse_repeats(np.flatnonzero(chosen))
        rows_of: dict[tuple[str, ...], list[int]] = {}
        for row in np.flatnonzero(chosen & np.isin(owners, people)).tolist():
            if query.matches_run(self.entities[row]):
                rows_of.setdefault(layout.run_key(self.entities[row]), []).append(row)
        if not rows_of:
            raise nothing_selected(self.path, self.entities)
        runs: dict[str, list[ImageRun]] = {person: [] for person in people}
        for _, rows in sorted(rows_of.items()):
            locations = [self.locations[row] for row in rows]
            run = ImageRun(self.entities[rows[0]], locations, self.cells.iloc[rows])
            runs[owners[rows[0]]].append(run)
        return runs

    def rating_column(self, wanted: str | None) -> str | None:
        column = self._as_events().rating_column(wanted)
        if wanted and not column:
            raise DataError(
                f'{self.path} has no column "{wanted}". Its columns are: '
                f"{listed(self.cells, 40)}. Choose one with --rating-column."
            )
        return column

    def samples(self, run: ImageRun, column: str | None, scale: Scale) -> pd.DataFrame:
        """As in `Run.samples`: the rating, and the other columns as text."""
        ratings = numbers(run.cells[column]) if column else np.full(len(run.cells), np.nan)
        table = run.cells.reset_index(drop=True)
        for name in TIME_COLUMNS:
            if name in table:
                table[name] = table[name].map(as_number).astype(float)
        if (other := find_column(table, "rating")) and other != column:
            table = table.rename(columns={other: f"images_{other}"})
        table = table.drop(columns=[column] if column else [])
        return table.assign(rating=scale.screen(ratings, self.path))

    def _as_events(self) -> Events:
        no_times = np.full(len(self.cells), np.nan)
        return Events(self.path, self.cells, no_times, no_times, self.sidecar)

    def _matching(self, filters: Sequence[str]) -> Array:
        events = self._as_events()
        try:
            rows = events.matching(filters)
        except SkippedRun as skipped:
            raise skipped.reason from None
        if not rows.any():
            names = sorted({events.column(text.partition("=")[0]) for text in filters})
            offers = [f"{name}: {listed(self.cells[name].dropna().unique())}" for name in names]
            raise NothingSelectedError(
                f"No image of {self.path} matches {' '.join(filters)}. It has "
                f"{'; '.join(offers)}. Correct --stimulus-events."
            )
        return rows

    def _refuse_repeats(self, rows: Array) -> None:
        first_row: dict[Location, int] = {}
        for row in rows.tolist():
            if (first := first_row.setdefault(self.locations[row], row)) != row:
                lines = self.cells.index[[first, row]]
                raise DataError(
                    f"{self.locations[row]} stands in lines {lines[0]} and {lines[1]} of "
                    f"{self.path}, so it would count twice. Give each row an image of its own."
                )
