"""Tests of a held-out score against chance.

Without refits, the test is Nadeau and Bengio's (2003) t test, or permutes the targets against fixed
predictions. `PermutationTest` refits everything: selection, scaling, tuning and the machine.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice

import numpy as np

from bids_painpredict.evaluation.crossval import (
    FoldResult,
    decide_columns,
    pool_for,
    without_fold_offsets,
)
from bids_painpredict.evaluation.estimates import ROUNDING, Test, p_above
from bids_painpredict.evaluation.folds import Fold
from bids_painpredict.evaluation.nulls import (
    MAX_COUNTED_UNITS,
    PERMUTATIONS,
    SWAP,
    Curves,
    exchangeability_blocks,
    min_p,
    nulls_for,
    permutations,
)
from bids_painpredict.evaluation.scores import Scores
from bids_painpredict.evaluation.statistic import Statistic
from bids_painpredict.memo import Memo
from bids_painpredict.models.recipe import BrainLearner
from bids_painpredict.parallel import can_fork, run_jobs, usable_cpus
from bids_painpredict.settings import Execution
from bids_painpredict.study import Array

T_TEST = "t"  # the name of its null, that the mean score is chance
UNITS = {"family": "families", "person": "people", "session": "sessions", "run": "runs"}
# Besag and Clifford's (1991) sequential test stops once this many permutations reach the score.
ENOUGH_TO_STOP = 20
# Permutations that share a fit. The first few show a large p, and the rest then need no fit.
FIRST_SHARED, MAX_SHARED = 60, 1000
MAX_SEPARATE = 32  # those of one job, where each needs a fit of its own
MAX_ROWS_PER_JOB = 100_000  # a job holds the features of all of those
MAX_REFITS_IN_THREADS = 250

Finished = dict[str, list[float]]  # by null and range: the observed score, then the permutations'


def p_value(observed: float, null: Array) -> float:
    """(1 + k) / (1 + N), where k of N permutations reach the observed score or have none."""
    if not np.isfinite(observed):
        return np.nan
    return float((1 + np.count_nonzero(reaches(null, observed))) / (1 + len(null)))


def reaches(null: Array, observed: float) -> Array:
    """Which of the permutations' scores are as high as the observed one, or NaN."""
    return ~(null < observed - ROUNDING)


def test_without_refits(scores: Scores) -> Test | None:
    """The test of the held-out predictions as they are, or None if no target varies."""
    statistic = scores.statistic
    if not any(np.ptp(statistic.targets[rows]) for rows in statistic.groups):
        return None
    is_small = len(statistic.units) <= MAX_COUNTED_UNITS
    if not statistic.folds and len(statistic.groups) == 1 and is_small:
        return _permute_fixed_predictions(scores)
    tested, chance = adjusted_scores(scores), statistic.kind.chance
    values, ratio = tested.skill(statistic.name), tested.variance_ratio
    p_values = {T_TEST: p_above(values, chance, ratio)}
    if SWAP in nulls_for(statistic):
        p_values[SWAP] = p_above(tested.of_people(_lead_over_other_curves)[:, 0], 0, ratio)
    # Where a t test has too few units, nothing is shown.
    floor = min_p(statistic) if scores.learner.learns_pattern else 0.0
    p_values = {name: max(np.nan_to_num(p, nan=1), floor) for name, p in p_values.items()}
    method = f"t test over {UNITS[statistic.unit_name]}"
    method += ", with Nadeau and Bengio's variance" if ratio > 1 else ""
    return Test(float(np.nanmean(values)), p_values, method, min_p=floor)


def adjusted_scores(scores: Scores) -> Scores:
    """The scores of the `Statistic.adjusted` targets and predictions, with no refits."""
    statistic, plain = scores.statistic, scores.without_refits
    if not statistic.adjusts:
        return plain
    decisions = statistic.adjusted(plain.validation.offset_free)
    validation = replace(plain.validation, decisions=decisions, folds=(), results=())
    return Scores(replace(statistic, targets=statistic.adjusted(statistic.targets)), validation)


def _permute_fixed_predictions(scores: Scores) -> Test:
    """The test of a saved model. It is exact, since the model never saw these targets."""
    statistic, seed = scores.statistic, scores.learner.analysis.random_seed
    (name,) = nulls_for(statistic)
    permuted = islice(permutations(statistic, name, seed), PERMUTATIONS)
    targets = np.column_stack([statistic.targets, *permuted])
    observed, *null = statistic.mean_scores(targets, scores.validation.offset_free[:, None])
    return Test(
        observed,
        {name: p_value(observed, np.array(null))},
        f"{len(null)} permutations against fixed predictions: {name}",
        {name: np.array(null)},
        min_p=1 / (1 + len(null)),
    )


def _lead_over_other_curves(scores: Scores) -> Array:
    """How much better predictions fit their person's curve than others', as (people, 1)."""
    statistic = scores.statistic
    y, f = statistic.factors(statistic.targets, scores.validation.offset_free)
    varies = np.array([y[rows].any() for rows in statistic.people])
    table = _swap_scores(statistic, f)
    matched = table.diagonal()
    others = (table[:, varies].sum(axis=1) - matched) / max(varies.sum() - 1, 1)
    return np.where(varies, matched - others, np.nan)[:, None]


def _swap_scores(statistic: Statistic, f: Array) -> Array:
    """The score of each person's predictions against each person's curve, as (people, people)."""
    curves, everyone = Curves(statistic), range(len(statistic.people))
    table = np.empty((len(everyone), len(everyone)))
    schedule, factors = None, np.empty(0)
    for person, rows in enumerate(statistic.people):
        onsets = [curves.onsets[run].tobytes() for run in curves.runs[person]]
        if onsets != schedule:  # people rated at the same times see the same curves
            swapped = [curves.at_times_of(other, person) for other in everyone]
            schedule = onsets
            factors = np.array([statistic.kind.target_factor(y).ravel() for y in swapped])
        table[person] = factors @ f[rows].ravel()
    return table


def p_of_each_person(scores: Scores, test: Test) -> Array | None:
    """Each person's p that the predictions follow their targets, if these vary within people."""
    statistic, offset_free = scores.statistic, scores.validation.offset_free
    if statistic.across_people:
        return None
    if len(statistic.people) == 1:
        return np.array([test.p_value])
    if statistic.personal:
        tests = map(test_without_refits, scores.by_person)
        return np.array([personal.p_value if personal else np.nan for personal in tests])
    # A held-out person's ratings trained nothing, so their own permutations are exact.
    rng, p_values = np.random.default_rng(scores.learner.analysis.random_seed), []
    y, f = statistic.factors(statistic.targets, offset_free)
    for blocks in exchangeability_blocks(statistic):
        rows = np.concatenate(blocks.runs)
        observed = np.vdot(y[rows], f[rows]) if y[rows].any() else np.nan
        p_values.append(p_value(observed, blocks.products(y, f, rng, PERMUTATIONS)))
    return np.array(p_values)


@dataclass(frozen=True)
class PermutationTest:
    """A test that refits the learner on permuted targets.

    The observed score is refitted too, so any approximation applies to both sides alike.
    """

    statistic: Statistic
    learner: BrainLearner
    execution: Execution
    finished: Finished = field(default_factory=dict)  # these are not done again
    save: Callable[[Finished], None] | None = None

    def run(self, counts: dict[str, int], stops_early: bool, is_promising: bool = False) -> Test:
        """Test each null with at most its `counts` of permutations. `is_promising` saves time."""
        observed, p_values, nulls, min_count = np.nan, {}, {}, max(counts.values())
        for name in nulls_for(self.statistic):
            permuted = permutations(self.statistic, name, self.learner.analysis.random_seed)
            # A design with few permutations gets them all, and so an exact p.
            ahead = list(islice(permuted, min(counts[name], MAX_SHARED) + 1))
            may_stop = stops_early and len(ahead) > counts[name]
            count = counts[name] if len(ahead) > MAX_SHARED else min(counts[name], len(ahead))
            wanted = islice(chain(ahead, permuted), count)
            observed, null = self._null(name, wanted, may_stop, is_promising, count)
            stops = np.flatnonzero(reaches(null, observed))[ENOUGH_TO_STOP - 1 :]
            if may_stop and len(stops):
                null = null[: stops[0] + 1]
                p_values[name] = ENOUGH_TO_STOP / len(null)
            else:
                p_values[name] = p_value(observed, null)
            nulls[name], min_count = null, min(min_count, count)
        described = ", ".join(f"{len(null)} {name}" for name, null in nulls.items())
        method = f"refitted permutations: {described}"
        return Test(observed, p_values, method, nulls, refitted=True, min_p=1 / (1 + min_count))

    def _null(
        self, name: str, permuted: Iterator[Array], may_stop: bool, is_promising: bool, count: int
    ) -> tuple[float, Array]:
        """The observed score, and those of the permutations until the test may stop."""
        observed, null = np.nan, np.empty(0)
        while True:
            sizes = self._next_sizes(tries_few=may_stop and not is_promising and not len(null))
            batches, start = {}, len(null)
            for size in sizes:
                if (columns := list(islice(permuted, size))) or not start:
                    key, start = f"{name}:{start}-{start + len(columns)}", start + len(columns)
                    batches[key] = np.column_stack([self.statistic.targets, *columns])
            self._finish({k: v for k, v in batches.items() if k not in self.finished}, count)
            scores = [np.array(self.finished[key], float) for key in batches]
            observed = scores[0][0] if scores and not len(null) else observed
            null = np.concatenate([null, *(batch[1:] for batch in scores)])
            has_stopped = may_stop and reaches(null, observed).sum() >= ENOUGH_TO_STOP
            if has_stopped or len(null) >= count or not batches:
                return float(observed), null

    @property
    def _shares_fits(self) -> bool:
        return self.learner.pipeline.is_spectral and not self.learner.selects

    def _next_sizes(self, tries_few: bool) -> list[int]:
        """How many permutations each job of the next round gets. No size depends on the CPUs."""
        if self._shares_fits:
            return [FIRST_SHARED if tries_few else MAX_SHARED]
        size = int(np.clip(MAX_ROWS_PER_JOB // len(self.statistic.targets), 1, MAX_SEPARATE))
        workers = 64 if self.execution.dask_scheduler else usable_cpus(self.execution.nprocs)
        return [size] * workers * (1 if tries_few else 8)

    def _finish(self, batches: dict[str, Array], count: int) -> None:
        """Refit and score each batch of targets (rows, columns), and save the progress."""
        folds = self.statistic.folds
        learner = replace(self.learner, refit="permutation")
        description = f"permuting {' '.join(learner.label)}"
        if self._shares_fits:
            jobs = [([fold], targets) for targets in batches.values() for fold in folds]
        else:
            jobs = [(list(folds), targets) for targets in batches.values()]
        pool = pool_for([learner])
        if not self._shares_fits and count * len(folds) > MAX_REFITS_IN_THREADS:
            pool = "forks" if learner.survives_fork and can_fork() else "processes"
        shared = self.statistic, learner, self._shares_fits
        results = chain.from_iterable(
            run_jobs(_refit, shared, jobs, self.execution, description, pool)
        )
        for key, targets in batches.items():
            decisions = np.full((*targets.shape, learner.kind.outputs), np.nan)
            offsets = []
            for fold, result in zip(folds, results, strict=False):
                decisions[fold.test] = result.test
                offsets.append(result.mean_offset)
            offset_free = without_fold_offsets(decisions, folds, offsets)
            self.finished[key] = self.statistic.mean_scores(targets, offset_free).tolist()
            if self.save:
                self.save(self.finished)
        # The workers are released once nothing is left.
        next(results, None)


def _refit(
    shared: tuple[Statistic, BrainLearner, bool], job: tuple[Sequence[Fold], Array]
) -> list[FoldResult]:
    (statistic, learner, shares_fits), (folds, targets) = shared, job
    study = statistic.study
    if not shares_fits:
        # What one job's permutations select is of no use to another's.
        study, learner = study.with_voxels_held(), replace(learner, memo=Memo())
    return [decide_columns(study, learner, fold, targets) for fold in folds]
