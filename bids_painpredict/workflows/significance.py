"""P-values for each model and baseline."""

import logging
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from bids_painpredict import __version__
from bids_painpredict.evaluation.crossval import Validation
from bids_painpredict.evaluation.inference import Test, fixed_prediction_test
from bids_painpredict.evaluation.permutation import Refits, permutation_test
from bids_painpredict.evaluation.statistic import Statistic
from bids_painpredict.models.baselines.baseline import Baseline
from bids_painpredict.outputs.results import Checkpoint, Results
from bids_painpredict.settings import Execution
from bids_painpredict.study import fingerprint

log = logging.getLogger(__name__)


def cheap_test(statistic: Statistic, validation: Validation) -> Test | None:
    recipe = validation.learner
    # A circular model's predictions have seen the ratings, so only a refit can test them.
    if recipe.circular or (isinstance(recipe, Baseline) and not recipe.varies):
        return None
    return fixed_prediction_test(statistic, validation.levelled, recipe.analysis.random_seed)


@dataclass(frozen=True)
class Tester:
    statistic: Statistic
    results: Results
    execution: Execution
    checkpoints: list[Path] = field(default_factory=list)

    def test(self, validation: Validation) -> Test | None:
        """By refitting, if permutations are asked for and the model is of the brain alone."""
        learner = validation.learner
        cheap = cheap_test(self.statistic, validation)
        if not (learner.analysis.n_permutations and learner.uses_brain_alone):
            return cheap
        checkpoint = _checkpoint(self.results, self.statistic, validation)
        self.checkpoints.append(checkpoint.path)
        if finished := checkpoint.load():
            log.info("Resuming the permutations of %s %s.", *learner.label)
        refits = Refits(self.statistic, learner)
        test = permutation_test(refits, self.execution, finished, checkpoint.save)
        return replace(test, per_person=cheap.per_person if cheap else None)


def _checkpoint(results: Results, statistic: Statistic, validation: Validation) -> Checkpoint:
    """Other data, folds or options never resume from it; more permutations do."""
    recipe = validation.learner
    options = __version__, recipe.label, replace(recipe.analysis, n_permutations=0), recipe.signals
    digests = [run.digest for run in statistic.study.runs]
    key = fingerprint(
        np.array(repr((options, digests))),
        statistic.targets,
        validation.decisions.astype(np.float16),
        *(fold.test for fold in validation.folds),
    )
    return results.checkpoint(key.hex()[:16])
