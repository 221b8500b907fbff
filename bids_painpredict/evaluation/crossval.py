"""Cross-validation: the one path that models, baselines and permutations all take."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from bids_painpredict.designs.catalogue import design_of
from bids_painpredict.designs.design import Window
from bids_painpredict.evaluation.folds import Fold, make_folds
from bids_painpredict.machines.tuning import Tuning
from bids_painpredict.memo import Memo
from bids_painpredict.models.learner import Learner
from bids_painpredict.models.model import BrainModel, Model
from bids_painpredict.parallel import Pool, run_jobs
from bids_painpredict.settings import Execution
from bids_painpredict.study import Array, Study, fingerprint, groups_of
from bids_painpredict.study.arrays import distinct_columns


@dataclass(frozen=True)
class FoldResult:
    """Decisions are (rows, outputs), for the fold's test rows and its training rows."""

    test: Array
    train: Array
    mean_offset: Array | float = 0.0  # the training mean, which they include
    level_fault: str | None = None
    anchor: Array | None = None  # the stretches on which the test rows are anchored
    tuning: Tuning | None = None
    approximations: Sequence[str] = ()
    signs: Array | None = None  # of the selected clusters
    window: Window | None = None  # of trials
    steps: Sequence[str] = ()  # those that ran
    pattern: Array | None = None  # the test rows' responses along the training data's pain pattern
    whole_pattern: Array | None = None  # the same for every row, where people are held out
    is_blind: bool = False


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
    pattern: Array | None = None  # each row's response along its fold's pain pattern
    is_blind: bool = False  # whether every fold was trained within the learner's conditions
    # The jackknife: by the unit that is deleted, the whole cross-validation without it.
    replicates: Mapping[int, "Validation"] = field(default_factory=dict)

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
    def offset_free(self) -> Array:
        offsets = [result.mean_offset for result in self.results]
        return without_fold_offsets(self.decisions, self.folds, offsets)


def without_fold_offsets(
    decisions: Array, folds: Sequence[Fold], offsets: Sequence[Array | float]
) -> Array:
    """Decisions as if every fold had the same training mean, for scores that span folds.

    That mean falls as the held-out targets rise, which alone would give r = -1. The offsets of
    personal models are their owners', so only their differences are taken off.
    """
    offset_free = decisions.copy()
    owners = [min(fold.train[0], fold.test[0]) if fold.personal else 0 for fold in folds]
    for members in groups_of(np.array(owners)):
        usual = np.mean([offsets[index] for index in members], axis=0)
        for index in members:
            offset_free[folds[index].test] += usual - offsets[index]
    return offset_free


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
    """Validate several learners fold by fold, so that they share a fold's fits.

    With no folds, the learners are frozen ones, and every row is held out.
    """
    rows = np.arange(len(study.run_of_row))
    for learner in learners:
        learner.check(study, targets, len(rows))
    tested, shared = folds or [Fold(rows[:0], rows)], (study, learners, targets[:, None])
    by_fold = list(run_jobs(_validate_fold, shared, tested, execution, "folds", pool_for(learners)))
    by_learner = zip(learners, zip(*by_fold, strict=True), strict=True)
    validations = [_collected(study, learner, tested, results) for learner, results in by_learner]
    return validations if folds else [replace(v, folds=(), results=()) for v in validations]


def pool_for(learners: Sequence[Learner]) -> Pool:
    return "threads, then forks" if all(each.survives_fork for each in learners) else "threads"


def _collected(
    study: Study, learner: Learner, folds: Sequence[Fold], results: Sequence[FoldResult]
) -> Validation:
    decisions = np.full((len(study.run_of_row), learner.kind.outputs), np.nan)
    pattern = np.full(len(decisions), np.nan)
    for fold, result in zip(folds, results, strict=True):
        decisions[fold.test] = result.test
        pattern[fold.test] = np.nan if result.pattern is None else result.pattern
    return Validation(
        learner,
        folds,
        results,
        decisions,
        study,
        next(filter(None, (result.level_fault for result in results)), None),
        results[0].anchor,
        pattern if np.isfinite(pattern).any() else None,
        all(result.is_blind for result in results),
    )


def jackknifed(
    validation: Validation, targets: Array, unit_of_row: Array, execution: Execution
) -> Validation:
    """The validation with its replicates: it is redone without each unit in turn."""
    study, learner = validation.study, replace(validation.learner, refit="jackknife")
    rated = np.isfinite(targets)
    folds_without = {}
    for unit in np.unique(unit_of_row).tolist():
        kept = unit_of_row != unit
        folds_without[unit] = [
            replace(fold, train=fold.train[kept[fold.train]], test=fold.test[kept[fold.test]])
            for fold in validation.folds
            if kept[fold.test].any()
        ]
    # Deleting a and holding out b trains the same model as deleting b and holding out a.
    alike = defaultdict(list)
    for fold in (fold for folds in folds_without.values() for fold in folds):
        alike[fingerprint(fold.train[rated[fold.train]])].append(fold)
    jobs, shared = list(alike.values()), (study, learner, targets[:, None])
    fitted = run_jobs(_validate_alike, shared, jobs, execution, "jackknife", pool_for([learner]))
    result_of = {
        id(fold): result
        for folds, results in zip(jobs, fitted, strict=True)
        for fold, result in zip(folds, results, strict=True)
    }
    replicates = {
        unit: _collected(study, learner, folds, [result_of[id(fold)] for fold in folds])
        for unit, folds in folds_without.items()
    }
    return replace(validation, replicates=replicates)


def _validate_alike(shared: tuple[Study, Learner, Array], folds: list[Fold]) -> list[FoldResult]:
    """The results of folds that have the same training rows, from one fit."""
    study, learner, targets = shared
    (model,) = fit_fold(study, learner, folds[0], targets)
    brain = model.brain
    return [
        FoldResult(
            model.decide(study, fold.test)[:, 0],
            np.empty(0),
            model.mean_offset,
            pattern=brain.pattern_responses(study, fold.test) if brain else None,
        )
        for fold in folds
    ]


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


def decide_columns(study: Study, learner: Learner, fold: Fold, targets: Array) -> FoldResult:
    """Held-out decisions (rows, columns, outputs) and offsets, for many columns of targets."""
    # Permutations may differ only in rows that this fold does not train on.
    firsts, places = distinct_columns(targets if learner.circular else targets[fold.train])
    if len(firsts) == 1:  # it would be tuned more finely than the other folds' permutations
        firsts = places = np.arange(len(places))
    models = fit_fold(study, learner, fold, targets.take(firsts, axis=1))
    parts = [model.decide(study, fold.test) for model in models]
    offsets = [
        model.mean_offset + np.zeros(part[0].size)
        for model, part in zip(models, parts, strict=True)
    ]
    decisions = np.concatenate(parts, axis=1)
    by_column = np.reshape(offsets, decisions.shape[1:])
    return FoldResult(decisions[:, places], np.empty(0), by_column[places])


def held_out(model: Model, study: Study, fold: Fold) -> Array:
    """The test rows' decisions, run by run, so that other runs change not even the rounding."""
    parts = groups_of(design_of(study).predicted_together(study)[fold.test])
    decisions = np.concatenate([model.decide(study, fold.test[places]) for places in parts])
    return decisions[np.argsort(np.concatenate(parts))]


def _validate_fold(shared: tuple[Study, Sequence[Learner], Array], fold: Fold) -> list[FoldResult]:
    (study, learners, targets), memo, results = shared, Memo(), []
    for learner in learners:
        (model,) = fit_fold(study, learner, fold, targets, memo)
        results.append(_fold_result(model, study, fold))
    return results


def _whole_pattern(model: BrainModel, study: Study, fold: Fold) -> Array | None:
    """Every row's response to the pattern, person by person to spare memory."""
    if model.pattern is None or fold.personal or not len(fold.train):
        return None
    parts = (model.pattern_responses(study, rows) for rows in groups_of(study.person_of_row))
    return np.concatenate([part for part in parts if part is not None])


def _fold_result(model: Model, study: Study, fold: Fold) -> FoldResult:
    test = held_out(model, study, fold)[:, 0]
    train = model.decide(study, fold.train)[:, 0] if len(fold.train) else test[:0]
    result = FoldResult(test, train.astype(np.float32), model.mean_offset)
    if not (brain := model.brain):
        return result
    return replace(
        result,
        level_fault=model.level_fault(study, fold.test),
        anchor=brain.anchor.stretches if brain.anchor else None,
        tuning=brain.tuning,
        steps=brain.steps_run,
        pattern=brain.pattern_responses(study, fold.test),
        whole_pattern=_whole_pattern(brain, study, fold) if brain is model else None,
        is_blind=brain.is_blind,
        approximations=brain.approximations,
        signs=brain.extractor.selected_signs,
        window=brain.extractor.sampling.window if design_of(study).has_trial_window else None,
    )
