"""Which images there are, whose they are, and what is known about each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bids_painpredict.errors import DataError, NothingSelectedError, SkippedRun
from bids_painpredict.inputs import layout
from bids_painpredict.inputs.layout import Entities, participant_of
from bids_painpredict.inputs.ratings.declared_scales import DeclaredScale
from bids_painpredict.inputs.ratings.events import Events
from bids_painpredict.inputs.reading import listed
from bids_painpredict.inputs.selection import bold_query, chosen_participants, nothing_selected
from bids_painpredict.inputs.tables import as_number, find_column, numbers
from bids_painpredict.settings import Ratings, Selection
from bids_painpredict.study import Array

TIME_COLUMNS = ("onset", "duration", "rating_onset")  # samples hold these as numbers
IN_ENTITIES = ("participant_id", "ses", "run")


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
    samples: pd.DataFrame  # as in `Run.samples`: the rating, and the other columns as text


@dataclass(frozen=True)
class Listing:
    path: Path  # the table, or the dataset in which the images were found
    cells: pd.DataFrame  # text, as from `read_table`
    entities: Sequence[Entities]  # of each row
    locations: Sequence[Location]
    sidecar: Mapping[str, Any] = field(default_factory=dict)

    def read(
        self, selection: Selection, options: Ratings
    ) -> tuple[dict[str, list[ImageRun]], str | None, DeclaredScale]:
        """The selected runs of each selected participant, the ratings' column and their scale."""
        owners = [participant_of(entities) for entities in self.entities]
        people = chosen_participants(selection, set(owners), self.path)
        query = bold_query(selection)
        matching = self._matching(options.stimulus_events)
        chosen = np.flatnonzero(matching & [query.matches_run(each) for each in self.entities])
        self._refuse_repeats(chosen)
        rows_of: dict[tuple[str, ...], list[int]] = {}
        for row in chosen[np.isin(owners, people)[chosen]].tolist():
            rows_of.setdefault(layout.run_key(self.entities[row]), []).append(row)
        if not rows_of:
            raise nothing_selected(self.path, self.entities)
        column = self._rating_column(options.rating_column)
        scale = DeclaredScale.declared(self.sidecar, column or "")
        ratings = np.full(len(self.cells), np.nan)
        if column:  # everyone's together, since one run may have too few to show a gross value
            ratings[chosen] = scale.screen(numbers(self.cells[column].iloc[chosen]), self.path)
        samples = self._other_columns(column).assign(rating=ratings)
        runs: dict[str, list[ImageRun]] = {person: [] for person in people}
        for _, rows in sorted(rows_of.items()):
            locations = [self.locations[row] for row in rows]
            run = ImageRun(self.entities[rows[0]], locations, samples.iloc[rows])
            runs[owners[rows[0]]].append(run)
        return runs, column, scale

    def _rating_column(self, wanted: str | None) -> str | None:
        column = self._as_events().rating_column(wanted)
        if wanted and not column:
            raise DataError(
                f'{self.path} has no column "{wanted}". Its columns are: '
                f"{listed(self.cells, 40)}. Choose one with --rating-column."
            )
        return column

    def _other_columns(self, rating_column: str | None) -> pd.DataFrame:
        dropped = [find_column(self.cells, name) for name in IN_ENTITIES]
        # Under any other name the ratings stay, since a column such as pain may also hold classes.
        if rating_column and rating_column.lower() == "rating":
            dropped.append(rating_column)
        table = self.cells.drop(columns=list(filter(None, dropped)))
        taken = [name for name in table if name.lower() == "rating"]
        table = table.rename(columns={name: f"images_{name}" for name in taken})
        for name in table.columns.intersection(TIME_COLUMNS):
            table[name] = table[name].map(as_number).astype(float)
        # Outputs are shared, and the folders of a whole path are private.
        if column := find_column(table, "image"):
            table[column] = table[column].str.replace(r"^(/|\w:).*[/\\]", "", regex=True)
        return table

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
            raise NothingSelectedError(
                f"No image of {self.path} matches {' '.join(filters)}. It has "
                f"{events.offers(filters)}. Correct --stimulus-events."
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
