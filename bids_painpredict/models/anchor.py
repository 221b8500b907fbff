"""Anchors. BOLD has no zero, so a continuous run gets its level from a stretch free of pain.

A run's level is the constant in its values by which it can be compared with other runs.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bids_painpredict.designs.design import Window
from bids_painpredict.study import Array, Study, finite_mean, groups_of

# A pain-free stretch has at most this much pain, as a share of the largest rating: in the runs'
# mean, and in any one run.
MAX_MEAN_PAIN, MAX_PAIN = 0.04, 0.1
MAX_PAINFUL_RUNS = 0.1  # the share of the runs that may have more
MIN_VOLUMES = 3
NO_LEVEL = (
    "BOLD has no zero, so activity in one continuous run cannot be compared with that in another "
    "without a pain-free stretch to anchor on. Name one with --pain-free START END, or use "
    "--features connectivity, which keeps a run's level."
)


@dataclass(frozen=True, eq=False)
class Anchor:
    """A run's values are moved together, until their mean where it is free of pain is `value`."""

    stretches: Array  # (stretches, 2), in seconds from the run's start
    value: Array  # (outputs,)
    least: float | None = None  # the rating of no pain, below which none is predicted

    def apply(self, values: Array, study: Study, rows: Array) -> Array:
        """`values` (rows, outputs) with each run shifted. `rows` are those of whole runs."""
        anchored, runs = values.copy(), study.run_of_row[rows]
        resting = np.flatnonzero(np.isin(rows, rows_within(self.stretches, study, rows)))
        early = study.onsets[rows] <= self.stretches[0, 1]
        rows_of_run = {runs[places[0]]: places for places in groups_of(runs)}
        for places in groups_of(runs[resting]):
            at_rest = resting[places]
            # A pain that outlasts the training people's raises the later stretches. It cannot
            # lower them, so they count only where they lie below the first.
            parts = at_rest[early[at_rest]], at_rest[~early[at_rest]]
            means = [values[part].mean(axis=0) for part in parts if len(part) >= MIN_VOLUMES]
            anchored[rows_of_run[runs[at_rest[0]]]] += self.value - np.min(means, axis=0)
        return anchored if self.least is None else np.maximum(anchored, self.least)


def anchored(
    anchor: Anchor | None, values_at: Callable[[Study, Array], Array], study: Study, rows: Array
) -> Array:
    """The values at `rows`, each run's moved onto the anchor if there is one."""
    if anchor is None:
        return values_at(study, rows)
    whole = study.whole_runs(rows)
    return np.asarray(
        anchor.apply(values_at(study, whole), study, whole)[np.searchsorted(whole, rows)]
    )


def rows_within(stretches: Array, study: Study, rows: Array) -> Array:
    """All rows of the runs of `rows` that lie in a stretch, but for runs that lack the first."""
    whole = study.whole_runs(rows)
    onsets, runs = study.onsets[whole], study.run_of_row[whole]
    inside = (onsets >= stretches[:, :1]) & (onsets <= stretches[:, 1:])
    return whole[inside.any(axis=0) & (np.bincount(runs, inside[0])[runs] >= MIN_VOLUMES)]


def covers(stretches: Array, study: Study, rows: Array) -> bool:
    """Whether every run of `rows` can be anchored."""
    anchored = study.run_of_row[rows_within(stretches, study, rows)]
    return bool(np.isin(study.run_of_row[rows], anchored).all())


def no_pain(study: Study) -> float:
    """The rating that stands for no pain: the low end of the scale, or else zero."""
    return study.scale[0] if np.isfinite(study.scale[0]) else 0.0


def share_of_scale(study: Study, ratings: Array) -> Array:
    """Ratings from 0 for no pain to 1 for the largest."""
    sizes = np.abs(ratings - no_pain(study))
    return np.asarray(sizes / (np.nanmax(sizes) or 1))


def pain_free_stretches(
    study: Study, rows: Array, ratings: Array, declared: Window | None = None
) -> Array | None:
    """The `declared` stretch, or else those in which the runs of `rows` are rated free of pain.

    They are (stretches, 2), in seconds; or None if there is none.
    """
    if declared:
        return np.array([declared], float)
    rated = np.isfinite(ratings)
    if not rated.any():
        return None
    rows, pain = rows[rated], share_of_scale(study, ratings[rated])
    onsets = study.onsets[rows]
    runs = groups_of(study.run_of_row[rows])
    step = max(study.runs[study.run_of_row[rows[places[0]]]].seconds_per_volume for places in runs)
    cells = np.floor(onsets / step + 0.5).astype(int)
    first, cells = cells.min(), cells - cells.min()
    # (runs, steps of time): the highest pain that is rated there
    table = np.full((len(runs), cells.max() + 1), np.nan)
    for curve, places in zip(table, runs, strict=True):
        np.fmax.at(curve, cells[places], pain[places])
    counts = np.isfinite(table).sum(axis=0)
    free = 2 * counts > len(runs)
    free &= np.nansum(table, axis=0) <= MAX_MEAN_PAIN * counts
    free &= (table > MAX_PAIN).sum(axis=0) <= MAX_PAINFUL_RUNS * counts
    # Where `free` changes, a stretch starts or ends.
    bounds = np.flatnonzero(np.diff(free, prepend=False, append=False)).reshape(-1, 2)
    bounds = bounds[np.diff(bounds)[:, 0] >= MIN_VOLUMES]
    return (bounds + first - 0.5) * step if len(bounds) else None


def shows_pain(stretches: Array, study: Study, rows: Array) -> bool:
    """Whether the runs of `rows` are rated as painful where they are taken to be free of pain."""
    if np.isnan(study.ratings).all():
        return False
    pain = share_of_scale(study, study.ratings)[rows_within(stretches[:1], study, rows)]
    return finite_mean(pain) > MAX_PAIN
