"""Permuted targets, which cannot be linked to the brain but keep the structure of the real ones."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import islice
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from bids_painpredict.designs.catalogue import design_of
from bids_painpredict.evaluation.statistic import Statistic, first_rows, split_rows
from bids_painpredict.memo import once_for_each
from bids_painpredict.study import Array, groups_of

FLIP, SWAP, SHIFT, BETWEEN_PEOPLE = "sign-flip", "curve-swap", "circular-shift", "person-exchange"
PERMUTATIONS = 999
PERMUTATIONS_AT_ONCE = 256
MAX_COUNTED_UNITS = 100  # more always have enough permutations
# (generator, count) -> that many permutations of the study's targets, as (count, rows)
Null = Callable[[np.random.Generator, int], Array]


def nulls_for(statistic: Statistic) -> list[str]:
    """The nulls that a score must beat. The first permutes the units of the claim."""
    if statistic.across_people:
        return [BETWEEN_PEOPLE]
    is_group = len(statistic.people) > 1
    names = [FLIP if is_group and not statistic.personal else SHIFT]
    # People may share a drift and an onset, which only a swap of whole curves keeps.
    has_curves = design_of(statistic.study).samples_between_stimuli and statistic.varies_within_runs
    return [*names, SWAP] if is_group and has_curves and statistic.covariates is None else names


def permutations(statistic: Statistic, name: str, seed: int) -> Iterator[Array]:
    """Permuted targets (rows,) in a random order. They are distinct, and never the observed ones.

    It ends when they are exhausted: after ten times as many repeats in a row as it has given.
    """
    rng, permute = np.random.default_rng([seed, list(NULLS).index(name)]), NULLS[name](statistic)
    rated = np.isfinite(statistic.targets)
    # Only a model that is fitted again is blind to the classes' names.
    canonical = statistic.kind.canonical if statistic.folds else np.asarray
    observed = statistic.adjusted(statistic.targets) if name == SHIFT else statistic.targets
    seen, repeats = {hash(canonical(observed[rated]).tobytes())}, 0
    while True:
        batch = permute(rng, PERMUTATIONS_AT_ONCE)
        for targets, known in zip(batch, batch.compress(rated, axis=1), strict=True):
            key = hash(canonical(known).tobytes())
            repeats = repeats + 1 if key in seen else 0
            if repeats > 10 * len(seen) + 20:
                return
            if not repeats:
                seen.add(key)
                yield statistic.recoloured(targets) if name == SHIFT else targets


@once_for_each
def min_p(statistic: Statistic) -> float:
    """The smallest p-value that the design's permutations allow, among at most 999 of them."""
    if len(statistic.units) > MAX_COUNTED_UNITS:
        return 1 / (1 + PERMUTATIONS)
    by_null = (permutations(statistic, name, 0) for name in nulls_for(statistic))
    return 1 / (1 + min(sum(1 for _ in islice(targets, PERMUTATIONS)) for targets in by_null))


def sign_flips(statistic: Statistic) -> Null:
    """Reflect each unit's targets around its people's means, or not (Winkler et al., 2014).

    Reflecting all of them changes no score, so one unit stays as it is.
    """
    targets, means = statistic.targets, statistic.targets.copy()
    for rows in statistic.people:
        means[rows] = targets[rows].mean() if np.ptp(targets[rows]) else targets[rows[0]]
    units = [rows for rows in statistic.units if (targets[rows] != means[rows]).any()]

    def permute(rng: np.random.Generator, count: int) -> Array:
        permuted = np.tile(targets, (count, 1))
        for rows in units[1:]:
            permuted[:, rows] = statistic.kind.flipped(targets[rows], rng, count, means[rows])
        return permuted

    return permute


def shifts_within_people(statistic: Statistic) -> Null:
    """Permute a person's sessions and runs, and shift each run's targets in time."""
    targets, by_person = statistic.adjusted(statistic.targets), exchangeability_blocks(statistic)

    def permute(rng: np.random.Generator, count: int) -> Array:
        permuted = np.tile(targets, (count, 1))
        for blocks in by_person:
            permuted[:, np.concatenate(blocks.runs)] = targets[blocks.permuted_rows(rng, count)]
        return permuted

    return permute


def shuffles_between_people(statistic: Statistic) -> Null:
    """Permute the targets among people, within their families or sites."""
    among_firsts, firsts = shifts_within_people(statistic), np.arange(len(statistic.targets))
    for rows in statistic.people:
        firsts[rows] = rows[0]
    return lambda rng, count: among_firsts(rng, count)[:, firsts]


def curve_swaps(statistic: Statistic) -> Null:
    """Give each person another's curve, which keeps all that people share with the time course."""
    people, curve = statistic.people, cache(Curves(statistic).at_times_of)
    families = statistic.study.family_of_row[first_rows(people)]
    blocks = ExchangeabilityBlocks.of(np.arange(len(people)), np.arange(len(people)), families)
    receivers = np.concatenate(blocks.runs)

    def permute(rng: np.random.Generator, count: int) -> Array:
        permuted = np.tile(statistic.targets, (count, 1))
        for person, others in zip(receivers, blocks.permuted_rows(rng, count).T, strict=True):
            distinct, places = np.unique(others, return_inverse=True)
            curves = np.array([curve(other, person) for other in distinct.tolist()])
            permuted[:, people[person]] = curves[places]
        return permuted

    return permute


NULLS: dict[str, Callable[[Statistic], Null]] = {
    SHIFT: shifts_within_people,
    SWAP: curve_swaps,
    BETWEEN_PEOPLE: shuffles_between_people,
    FLIP: sign_flips,
}


class Curves:
    """Each rated person's target over the time of each of their runs."""

    def __init__(self, statistic: Statistic) -> None:
        study = statistic.study
        self.targets, self.onsets = statistic.targets, study.onsets
        self.runs = [split_rows(rows, study.run_of_row) for rows in statistic.people]

    def at_times_of(self, other: int, person: int) -> Array:
        """Another person's targets at the times nearest to this one's samples, run by run."""
        parts = []
        for index, rows in enumerate(self.runs[person]):
            source = self.runs[other][index % len(self.runs[other])]
            place = np.interp(self.onsets[rows], self.onsets[source], np.arange(len(source)))
            parts.append(self.targets[source[np.rint(place).astype(int)]])
        return np.concatenate(parts)


@dataclass(frozen=True, eq=False)
class ExchangeabilityBlocks:
    """One person's runs, whose targets may be permuted; or the people, as runs of one row each.

    Runs of an exchangeability block, such as a session or a family, are more alike than others. So
    blocks of one size move as wholes, and runs move within them (Winkler et al., 2015).
    """

    runs: Sequence[Array]  # the rows of each, in order
    blocks: Array  # (runs,), rising
    is_timed: bool = True  # whether a run's rows are a series, which is shifted and not shuffled

    @classmethod
    def of(cls, rows: Array, run_of_row: Array, block_of_row: Array, is_timed: bool = True) -> Self:
        runs = split_rows(rows, run_of_row)
        blocks = np.unique(block_of_row[first_rows(runs)], return_inverse=True)[1]
        order = np.argsort(blocks, kind="stable")
        return cls([runs[index] for index in order], blocks[order], is_timed)

    def permuted_runs(self, rng: np.random.Generator, count: int) -> Array:
        """The run whose targets each run gets, as (count, runs)."""
        sizes = np.bincount(self.blocks)
        places = np.empty((count, len(sizes)), int)
        for alike in groups_of(sizes):
            places[:, alike] = rng.permuted(np.tile(alike, (count, 1)), axis=1)
        return np.argsort(places[:, self.blocks] + rng.random((count, len(self.runs))), axis=1)

    def permuted_rows(self, rng: np.random.Generator, count: int) -> Array:
        """The row whose target each row gets, as (count, the runs' rows in turn)."""
        rows, lengths = np.concatenate(self.runs), np.array([len(run) for run in self.runs])
        starts, parts = lengths.cumsum() - lengths, []
        for length, others in zip(lengths, self.permuted_runs(rng, count).T, strict=True):
            if self.is_timed:
                shifted = sliding_window_view(np.tile(np.arange(length), 2), length)
                places = shifted[rng.integers(length, size=count)]
            else:
                places = rng.permuted(np.tile(np.arange(length), (count, 1)), axis=1)
            if np.ptp(lengths):  # a run of another length is stretched to fit
                places = (2 * places + 1) * lengths[others, None] // (2 * length)
            places += starts[others, None]
            parts.append(places)
        return rows.take(np.hstack(parts))

    def products(self, y: Array, f: Array, rng: np.random.Generator, count: int) -> Array:
        """The inner product of `f` with many permutations of `y`. Both are (rows, k)."""
        if self.is_timed and len(self.runs) == 1:
            # One transform gives every shift.
            (rows,) = self.runs
            spectra = np.fft.rfft(y[rows], axis=0).conj() * np.fft.rfft(f[rows], axis=0)
            return np.fft.irfft(spectra.sum(axis=1), len(rows))[1:]
        permuted = y.take(self.permuted_rows(rng, count), axis=0).reshape(count, -1)
        return np.asarray(permuted @ f[np.concatenate(self.runs)].ravel())


def exchangeability_blocks(statistic: Statistic) -> list[ExchangeabilityBlocks]:
    """The blocks of each of the statistic's groups."""
    study, blocks = statistic.study, statistic.study.session_of_row
    if statistic.across_people:
        blocks = study.family_of_row.copy()
        for fold in statistic.folds if not study.has_families else ():
            if fold.related:
                blocks[fold.test] = blocks[fold.test[0]]
    design, is_timed = design_of(study), bool(np.isfinite(study.onsets).all())
    return [
        ExchangeabilityBlocks.of(
            rows[design.in_order(study, rows)], study.run_of_row, blocks, is_timed
        )
        for rows in statistic.groups
    ]
