"""A study in memory: its runs in the order of time, their samples, and their ratings' scales."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cache, cached_property
from itertools import groupby
from pathlib import Path
from typing import ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bids_painpredict.errors import UsageError
from bids_painpredict.settings import Design, Ratings, Signals
from bids_painpredict.study.arrays import Array, groups_of, short_digest
from bids_painpredict.study.labels import as_number, label_key
from bids_painpredict.study.spaces import Atlas, Grid

Scale = tuple[float, float]  # its ends; infinite where they are not declared
NO_SCALE: Scale = (-np.inf, np.inf)

PREFIX = "signature_"  # of the stored arrays of `Projections`
MAX_OPEN_RUNS = 32  # each takes a file descriptor


def is_declared(scale: Scale) -> bool:
    return bool(np.isfinite(scale).all() and scale[0] < scale[1])


def common_scale(scales: Sequence[Scale]) -> Scale:
    """The scale that most runs declare, or the widest of those. It depends on no rating."""
    counts = Counter(filter(is_declared, scales))
    if counts:
        return max(counts, key=lambda scale: (counts[scale], scale[1] - scale[0], scale))
    return min(low for low, _ in scales), max(high for _, high in scales)


def converted(values: Array, source: Scale, target: Scale) -> Array:
    """Values mapped linearly from one scale to another; unchanged if either is not declared."""
    if source == target or not (is_declared(source) and is_declared(target)):
        return values
    return np.asarray(target[0] + (values - source[0]) * (np.ptp(target) / np.ptp(source)))


@dataclass(frozen=True, eq=False)
class Projections:
    """Each volume's inner products, over the data's whole grid, with the maps and with itself.

    A trial's image is a weighted sum of volumes, so its dot product and its length follow from
    these for any window. That is how a run keeps whole signatures, which the atlas would cut.
    """

    digests: Array  # (maps,), of each map's content
    dots: Array  # (volumes, maps)
    levels: Array  # (volumes, maps), a scan's mean under each map's absolute weight; 0 for images
    lengths: Array  # (volumes, maps), of each map on the volume's grid
    coverage: Array  # (volumes, maps), the share of the absolute weight that lies on data
    squares: Array  # (volumes,), or (volumes, volumes) with the products between them too
    places: Array  # (volumes,), how many voxels have data
    voxel_mm3: Array  # (volumes,); NaN off a grid

    def column(self, digest: str) -> int:
        return self.digests.tolist().index(digest)

    def unit(self, digest: str, kept: Array) -> float:
        """One per cent of a scan's level under a map or, where that was removed, its noise."""
        products = self.squares[kept][:, kept]
        noise = np.sqrt(max(products.diagonal().mean() - products.mean(), 0) / self.places[0])
        level = self.levels[kept, self.column(digest)].mean()
        return float(level / 100 if level > 5 * noise else noise) or 1.0

    def at(self, volumes: Array) -> Self:
        """Some of the volumes, in any order."""
        picked = {name: values[volumes] for name, values in vars(self).items() if name != "digests"}
        if self.squares.ndim == 2:
            picked["squares"] = picked["squares"][:, volumes]
        return type(self)(self.digests, **picked)

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """Separate images, one after the other."""
        names = [name for name in cls.__dataclass_fields__ if name != "digests"]
        joined = {name: np.concatenate([getattr(part, name) for part in parts]) for name in names}
        return cls(parts[0].digests, **joined)

    @property
    def arrays(self) -> dict[str, Array]:
        return {PREFIX + name: values for name, values in vars(self).items()}

    @classmethod
    def restore(cls, arrays: Mapping[str, Array]) -> Self | None:
        if PREFIX + "dots" not in arrays:
            return None
        return cls(**{name: arrays[PREFIX + name] for name in cls.__dataclass_fields__})


class EventKind(IntEnum):
    TRIAL = 0  # a stimulus like the selected ones, whether it is selected or not
    OTHER = 1
    CUE = 2
    RATING = 3


@dataclass(frozen=True, eq=False)
class WholeBrain:
    """A run's voxels all over the brain, on a coarse grid.

    The atlas has the regions of the run's own, and then one more for the rest of the brain.
    """

    atlas: Atlas
    voxels: Callable[[], Array]  # as those of a `Run`

    ATLAS_NAME: ClassVar[str] = "Pain40 and the rest of the brain"


@dataclass(frozen=True, eq=False)
class Run:
    """One scan's denoised signals, in the scan's own units, and its samples.

    `samples` has `onset` and `rating`, which is NaN where there is none. A continuous run has a
    row for each kept volume. A trial run has one for each stimulus, rated or not, with `duration`,
    `rating_onset` and the other events columns as text. A run of design "none" has no rows.
    """

    participant: str  # with "sub-"
    entities: Mapping[str, str]  # ses, task, run and the like, as the file name spells them
    design: Design
    tr: float | None  # None for a run with no time axis, such as a set of images
    start_time: float
    samples: pd.DataFrame
    kept: Array  # (volumes,), False where censored; such volumes hold finite filler
    regions: Array  # (volumes, regions), NaN throughout for a region that is not covered
    confounds: pd.DataFrame  # (volumes, nuisance signals), finite; may have no columns
    atlas: Atlas
    # Maps the float32 (voxels, volumes) array anew on each call, so that a large cohort never
    # holds more than one. A voxel outside the scan is zero throughout.
    voxels: Callable[[], Array] | None = None
    scale: Scale = NO_SCALE  # the ratings' declared ends
    # Of the input's values, so the same under any denoising, atlas or label.
    scan_digest: str | None = None
    image_digests: tuple[str, ...] = ()  # the same for each image, since a filter picks among them
    opening_digest: str | None = None  # of the scan's first volumes alone
    image_grid: Grid | None = None  # of the input, where that is images on one grid
    projections: Projections | None = None  # on the maps of --signature
    whole_brain: WholeBrain | None = None  # beside the bundled regions, unless --atlas is given
    # Of a trial run, where they were stored: each event's onset, duration and `EventKind`.
    events: Array | None = None
    drift_terms: int | None = None  # how many of the slowest cosines the signals lack, if known
    mean_fd: float | None = None  # the mean framewise displacement, in mm
    family: str | None = None  # shared by relatives
    study: str | None = None  # the name of its study, where several are pooled
    tables_dir: Path | None = None  # holds that study's participants.tsv, unless BIDS_DIR does

    def __repr__(self) -> str:
        return f"Run({self.name}, {len(self.kept)} volumes, {len(self.samples)} samples)"

    @property
    def name(self) -> str:
        return "_".join(
            [self.participant, *(f"{key}-{label}" for key, label in self.entities.items())]
        )

    @property
    def seconds_per_volume(self) -> float:
        """The repetition time, for a step that needs a time series."""
        if self.tr is None:
            raise UsageError("This step needs a time series, but the input has no time axis.")
        return self.tr

    @property
    def times(self) -> Array:
        return self.start_time + self.seconds_per_volume * np.arange(len(self.kept))

    @property
    def digest(self) -> str:
        """A hash of the regions' signals, which identifies the run without naming the person."""
        return short_digest(self.regions.astype("<f4").tobytes())

    @property
    def identities(self) -> set[str]:
        """The run's hashes. Another run that has any of them shares content with this one."""
        return {
            self.digest,
            *filter(None, [self.scan_digest, self.opening_digest]),
            *self.image_digests,
        }

    @cached_property
    def sample_volumes(self) -> Array:
        """For a continuous run, the volume of each sample."""
        return np.rint(
            (self.samples["onset"].to_numpy() - self.start_time) / self.seconds_per_volume
        ).astype(int)


@dataclass(frozen=True, eq=False)
class Study:
    """Runs sorted by participant, and their samples as consecutive rows.

    Attributes
    ----------
    samples : DataFrame
        A row for each sample. The rating is NaN where there is none.
    ratings, person_of_row, run_of_row : ndarray
        One value for each of those rows.
    runs : sequence of Run
        Each has `regions`, as (volumes, regions), and `voxels()`, as (voxels, volumes).
    """

    runs: Sequence[Run]
    # Per-person measures such as cortical thickness, indexed by participant.
    measures: pd.DataFrame | None = None
    made_with: tuple[Ratings, Signals] | None = None  # the participant level's settings
    prior: tuple[Array, Array] | None = None  # the values and the affine of a user's --prior

    @property
    def design(self) -> Design:
        return self.runs[0].design

    @property
    def atlas(self) -> Atlas:
        return self.runs[0].atlas

    @cached_property
    def has_personal_atlases(self) -> bool:
        return len({run.atlas.digest for run in self.runs}) > 1

    def by_run(self, design: Design = "none") -> Study:
        """The same runs with one sample each, for a target that belongs to the person."""
        sample = pd.DataFrame({"onset": [np.nan], "rating": [np.nan]})
        return replace(
            self,
            runs=[replace(r, design=design, samples=sample, scale=NO_SCALE) for r in self.runs],
        )

    def with_voxels_held(self) -> Study:
        """The same study, whose stored voxels stay open, for work that reads them many times."""
        if len(self.runs) > MAX_OPEN_RUNS:
            return self
        return replace(
            self, runs=[replace(r, voxels=r.voxels and cache(r.voxels)) for r in self.runs]
        )

    @cached_property
    def participants(self) -> list[str]:
        return sorted({run.participant for run in self.runs}, key=label_key)

    @cached_property
    def run_of_row(self) -> Array:
        return np.repeat(np.arange(len(self.runs)), [len(run.samples) for run in self.runs])

    @cached_property
    def person_of_row(self) -> Array:
        numbers = {person: number for number, person in enumerate(self.participants)}
        return np.array([numbers[run.participant] for run in self.runs], int)[self.run_of_row]

    @cached_property
    def family_of_row(self) -> Array:
        """Each row's family, numbered from 0. A person with no relatives is a family of one."""
        families = {
            run.participant: (run.family is None, run.family or run.participant)
            for run in self.runs
        }
        numbers = {family: number for number, family in enumerate(dict.fromkeys(families.values()))}
        return np.array([numbers[families[run.participant]] for run in self.runs])[self.run_of_row]

    @property
    def has_repeated_sessions(self) -> bool:
        return bool(self.session_of_row[-1] >= len(self.participants))

    @property
    def has_families(self) -> bool:
        return bool(self.family_of_row.max(initial=0) < self.person_of_row.max(initial=0))

    @cached_property
    def session_of_row(self) -> Array:
        """Each row's session, numbered over the whole study so that no two people share one."""
        sessions = [(run.participant, run.entities.get("ses")) for run in self.runs]
        numbers = {session: number for number, session in enumerate(dict.fromkeys(sessions))}
        return np.array([numbers[session] for session in sessions])[self.run_of_row]

    @cached_property
    def onsets(self) -> Array:
        """Each row's onset in seconds; NaN for samples that have no time."""
        return self.as_given.reindex(columns=["onset"])["onset"].to_numpy(float)

    def whole_runs(self, rows: Array) -> Array:
        """All rows of the runs that `rows` lie in."""
        return np.flatnonzero(np.isin(self.run_of_row, self.run_of_row[rows]))

    def checked_rows(self, rows: ArrayLike) -> Array:
        """Row numbers that a caller gave."""
        given, count = np.asarray(rows), len(self.run_of_row)
        if (
            given.ndim != 1
            or given.dtype.kind not in "iu"
            or ((given < 0) | (given >= count)).any()
        ):
            raise UsageError(f"Give rows as whole numbers from 0 to {count - 1}, and no mask.")
        return given

    @cached_property
    def as_given(self) -> pd.DataFrame:
        """The runs' own tables of samples, in which the events' columns are text."""
        return pd.concat([run.samples for run in self.runs], ignore_index=True)

    @cached_property
    def samples(self) -> pd.DataFrame:
        """A row for each sample: its participant, its run's entities, and its own columns."""
        runs = pd.DataFrame([{"participant_id": r.participant, **r.entities} for r in self.runs])
        owners = runs.iloc[self.run_of_row].reset_index(drop=True)
        columns = self.as_given.drop(columns=owners.columns.intersection(self.as_given.columns))
        return owners.join(columns.apply(_as_numbers) if len(columns) else columns)

    def __repr__(self) -> str:
        counts = f"{len(self.participants)} people, {len(self.runs)} runs, {len(self.run_of_row)}"
        atlas = f"{len(self.atlas.regions)} regions of {self.atlas.name}"
        return f"Study({counts} samples, design {self.design}, {atlas})"

    @cached_property
    def scale(self) -> Scale:
        """The scale onto which the ratings of all runs are put."""
        return common_scale([run.scale for run in self.runs])

    @cached_property
    def ratings(self) -> Array:
        """Each row's rating, on `scale`. `samples` has each on its own."""
        ratings = np.concatenate(
            [
                converted(run.samples["rating"].to_numpy(float), run.scale, self.scale)
                for run in self.runs
            ]
        )
        ratings.flags.writeable = False
        return ratings

    def on_own_scales(self, ratings: Array, rows: Array) -> Array:
        """Ratings of `rows` that are on `scale`, put back on that of each one's run."""
        restored = np.array(ratings, float)
        for run, places, _ in self.split_by_run(rows):
            restored[places] = converted(restored[places], self.scale, run.scale)
        return restored

    def split_by_run(self, rows: Array) -> Iterator[tuple[Run, Array, Array]]:
        """For each run among `rows`: the run, its places in `rows`, and its own row numbers."""
        owners = self.run_of_row[rows]
        for places in groups_of(owners):
            index = owners[places[0]]
            yield self.runs[index], places, rows[places] - np.searchsorted(self.run_of_row, index)


def _as_numbers(cells: pd.Series) -> pd.Series:
    """A column of text as numbers, if each of its values is one."""
    if pd.api.types.is_numeric_dtype(cells):
        return cells
    numbers = cells.map({cell: as_number(cell) for cell in cells.dropna().unique()})
    return numbers.astype(float) if numbers.count() == cells.count() else cells


def session_name(run: Run) -> str:
    """Such as "sub-01_ses-pre", or "sub-01" for a run with no session."""
    session = run.entities.get("ses")
    return f"{run.participant}_ses-{session}" if session else run.participant


def in_time_order(runs: Iterable[Run], times: Mapping[str, float]) -> list[Run]:
    """The runs by person, then by session, then by run.

    `times` is by `session_name` and by `Run.name`. It orders a person's sessions, or a session's
    runs, only if it has every one of them. Otherwise their labels do.
    """

    def labels(run: Run) -> tuple[object, ...]:
        entities = {"ses": "", **run.entities}
        return label_key(run.participant), [(key, label_key(entities[key])) for key in entities]

    ordered = []
    for _, person in groupby(sorted(runs, key=labels), lambda run: run.participant):
        sessions = [list(session) for _, session in groupby(person, session_name)]
        if all(session_name(session[0]) in times for session in sessions):
            sessions.sort(key=lambda session: times[session_name(session[0])])
        for session in sessions:
            if all(run.name in times for run in session):
                session.sort(key=lambda run: times[run.name])
            ordered += session
    return ordered
