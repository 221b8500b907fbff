"""Permutation tests that refit everything: selection, scaling, tuning and the machine."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from bids_painpredict.evaluation.crossval import levelled_decisions
from bids_painpredict.evaluation.inference import Test
from bids_painpredict.evaluation.nulls import NULLS, nulls_for
from bids_painpredict.evaluation.statistic import Statistic
from bids_painpredict.models.learner import Learner
from bids_painpredict.models.memo import Memo
from bids_painpredict.parallel import run_jobs
from bids_painpredict.settings import Execution
from bids_painpredict.study import Array

OBSERVED = "observed"
MOST_PER_JOB = 40
MOST_REFITS_IN_THREADS = 60
# A job holds the features of all its permutations, so a larger study takes fewer at a time.
MOST_ROWS_PER_JOB = 100_000

Job = tuple[str, int, int]  # a null, and the range of its draws
Finished = dict[str, list[float]]


@dataclass(frozen=True)
class Refits:
    statistic: Statistic
    recipe: Learner

    def score(self, job: Job) -> list[float]:
        name, start, stop = job
        study, observed = self.statistic.study, self.statistic.targets
        targets = observed[:, None]
        if name != OBSERVED:
            # Each draw has its own seed, so neither the workers nor a restart changes it.
            seed = [self.recipe.analysis.random_seed, list(NULLS).index(name)]
            generators = [np.random.default_rng([*seed, draw]) for draw in range(start, stop)]
            targets = np.column_stack([NULLS[name](self.statistic, rng) for rng in generators])
        recipe = replace(self.recipe, hurry=not self.recipe.analysis.exact, memo=Memo())
        decisions = levelled_decisions(study, recipe, self.statistic.folds, targets)
        return list(map(self.statistic.mean_score, targets.T, decisions.swapaxes(0, 1)))


def permutation_test(
    refits: Refits,
    execution: Execution,
    finished: Finished | None = None,
    save: Callable[[Finished], None] = lambda _: None,
) -> Test:
    """Refit under each null. Jobs in `finished` are not redone, and `save` gets it as it grows.

    The observed score is refitted too, so any approximation applies to both sides alike.
    """
    statistic, count = refits.statistic, refits.recipe.analysis.n_permutations
    names = nulls_for(statistic)
    size = int(np.clip(MOST_ROWS_PER_JOB // len(statistic.targets), 1, MOST_PER_JOB))
    jobs: list[Job] = [(OBSERVED, 0, 1)]
    jobs += [(name, at, min(at + size, count)) for at in range(0, count, size) for name in names]
    finished = {} if finished is None else finished
    waiting = [job for job in jobs if _key(job) not in finished]
    description = f"permuting {' '.join(refits.recipe.label)}"
    # Starting processes takes a second or two, which only a long run earns back.
    long = sum(stop - start for _, start, stop in waiting) > MOST_REFITS_IN_THREADS
    scored = run_jobs(Refits.score, refits, waiting, execution, description, long)
    for job, scores in zip(waiting, scored, strict=True):
        finished[_key(job)] = scores
        save(finished)

    def collect(name: str) -> Array:
        return np.concatenate([np.array(finished[_key(j)], float) for j in jobs if j[0] == name])

    nulls = {name: collect(name) for name in names}
    return Test(float(collect(OBSERVED)[0]), nulls, refitted=True)


def _key(job: Job) -> str:
    return "{}:{}-{}".format(*job)
