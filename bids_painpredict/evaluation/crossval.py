"""Cross-validation: the one path that models, baselines and permutations all take."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from bids_painpredict.designs.design import Window
from bids_painpredict.designs.registry import design_of
from bids_painpredict.evaluation.folds import Fold, make_folds
from bids_painpredict.machines.tuning import Tuning
from bids_painpredict.models.learner import Learner
from bids_painpredict.models.memo import Memo
from bids_painpredict.models.model import Model
from bids_painpredict.parallel import run_jobs
from bids_painpredict.settings import Execution
from bids_painpredict.study import Array, Study, groups_of


@dataclass(frozen=True)
class FoldResult:
    """Decisions are (rows, outputs), for the fold's test rows and its training rows."""

    test: Array
    train: Array
    level: Array | float = 0.0  # the training mean that they hold
    level_fault: str | None = None
    anchor: Array | None = None  # the stretches on which the test rows are anchored
    tuning: Tuning | None = None
    approximations: Sequence[str] = ()
    signs: Array | None = None  # of the selected clusters
    window: Window | None = None  # of trials
    steps: Sequence[str] = ()  # those that ran


@dataclass(frozen=True, eq=False)
class Validation:
    """Held-out predictions. A saved model's on new people have no folds.

    Attributes
    ----------
    predictions : ndarray
        A rating on its run's own scale, or a class counted from 0, for each row of the study.
    decisions : ndarray
        The machine's values, as (rows, outputs).
    """

    learner: Learner
    folds: Sequence[Fold]
    results: Sequence[FoldResult]
    decisions: Array
    study: Study
    level_fault: str | None = None  # why runs cannot be compared by them, if they cannot
    anchor: Array | None = None  # the pain-free stretches, of the first fold

    @property
    def keeps_level(self) -> bool:
        return not self.level_fault

    @property
    def steps(self) -> tuple[str, ...]:
        """The steps that ran in any fold."""
        return tuple(dict.fromkeys(name for result in self.results for name in result.steps))

    @property
    def predictions(self) -> Array:
        rows, kind = np.arange(len(self.decisions)), self.learner.kind
        return kind.on_own_scales(kind.decode(self.decisions), self.study, rows)

    @cached_property
    def levelled(self) -> Array:
        return on_one_level(self.decisions, self.folds, [each.level for each in self.results])


def on_one_level(decisions: Array, folds: Sequence[Fold], levels: Sequence[Array | float]) -> Array:
    """Decisions as if every fold had the same training mean, for scores that span folds.

    That mean falls as the held-out targets rise, which alone would give r = -1. The levels of
    personal models are their owners', so only their differences are taken off.
    """
    levelled = decisions.copy()
    owners = [min(fold.train[0], fold.test[0]) if fold.personal else 0 for fold in folds]
    for members in groups_of(np.array(owners)):
        usual = np.mean([levels[index] for index in members], axis=0)
        for index in members:
            levelled[folds[index].test] += usual - levels[index]
    return levelled


def cross_validate(
    study: Study,
    recipe: Learner,
    folds: Sequence[Fold] | None = None,
    targets: ArrayLike | None = None,
    execution: Execution | None = None,
) -> Validation:
    """Fit a recipe in each fold, and predict what the fold holds out.

    Parameters
    ----------
    study : Study
    recipe : Recipe
    folds : sequence of Fold, optional
        By default, those of `recipe.analysis.folds`.
    targets : array of float, optional
        One for each row of `study.samples`, with NaN for none; by default, the ratings.
    execution : Execution, optional
        How many CPUs to use. It changes no result.

    Returns
    -------
    Validation
    """
    values = study.ratings if targets is None else np.asarray(targets, float)
    folds = make_folds(study, recipe.analysis) if folds is None else folds
    return validate_together(study, [recipe], folds, values, execution or Execution())[0]


def validate_together(
    study: Study,
    learners: Sequence[Learner],
    folds: Sequence[Fold],
    targets: Array,
    execution: Execution,
) -> list[Validation]:
    """Fold by fold, so that the learners share a fold's fits, and none outlives its fold.

    With no folds, the learners are frozen ones, and every row is held out.
    """
    rows = np.arange(len(study.run_of_row))
    for learner in learners:
        learner.check(study, targets, len(rows))
    tested, shared = folds or [Fold(rows[:0], rows)], (study, learners, targets[:, None])
    by_fold = list(run_jobs(_validate_fold, shared, tested, execution, "folds"))
    validations = []
    for learner, results in zip(learners, zip(*by_fold, strict=True), strict=True):
        decisions = np.full((len(rows), learner.kind.outputs), np.nan)
        for fold, result in zip(tested, results, strict=True):
            decisions[fold.test] = result.test
        fault = next(filter(None, (result.level_fault for result in results)), None)
        trained = results[: len(folds)]
        validations.append(
            Validation(learner, folds, trained, decisions, study, fault, results[0].anchor)
        )
    return validations


def fit_fold(
    study: Study, learner: Learner, fold: Fold, targets: Array, memo: Memo | None = None
) -> list[Model]:
    """Fit on the training rows' targets (rows, columns). Only a circular recipe sees the rest."""
    training = learner.training(study, fold.train, targets[fold.train])
    if memo:
        training = replace(training, fold_memo=memo)
    if learner.circular:
        training = replace(training, circular_targets=targets)
    return learner.fit_columns(training)


def levelled_decisions(
    study: Study, learner: Learner, folds: Sequence[Fold], targets: Array
) -> Array:
    """Held-out (rows, columns, outputs) for many columns of targets, and nothing else."""
    decisions, levels = np.full((*targets.shape, learner.kind.outputs), np.nan), []
    for fold in folds:
        models = fit_fold(study, learner, fold, targets)
        parts = [held_out(model, study, fold) for model in models]
        decisions[fold.test] = np.concatenate(parts, axis=1)
        own = [m.level + np.zeros(part[0].size) for m, part in zip(models, parts, strict=True)]
        levels.append(np.reshape(own, decisions.shape[1:]))
    return on_one_level(decisions, folds, levels)


def held_out(model: Model, study: Study, fold: Fold) -> Array:
    """Run by run, so that not even the rounding depends on which other runs were rated."""
    parts = groups_of(design_of(study).predicted_together(study)[fold.test])
    decisions = np.concatenate([model.decide(study, fold.test[places]) for places in parts])
    return decisions[np.argsort(np.concatenate(parts))]


def _validate_fold(shared: tuple[Study, Sequence[Learner], Array], fold: Fold) -> list[FoldResult]:
    (study, learners, targets), memo, results = shared, Memo(), []
    for learner in learners:
        (model,) = fit_fold(study, learner, fold, targets, memo)
        results.append(_fold_result(model, study, fold))
    return results


def _fold_result(model: Model, study: Study, fold: Fold) -> FoldResult:
    test = held_out(model, study, fold)[:, 0]
    train = model.decide(study, fold.train)[:, 0] if len(fold.train) else test[:0]
    result = FoldResult(test, train.astype(np.float32), model.level)
    if not (brain := model.brain):
        return result
    return replace(
        result,
        level_fault=model.level_fault(study, fold.test),
        anchor=brain.anchor.stretches if brain.anchor else None,
        tuning=brain.tuning,
        steps=brain.steps_run,
        approximations=brain.approximations,
        signs=brain.extractor.selected_signs,
        window=brain.extractor.sampling.window if design_of(study).has_trial_window else None,
    )
