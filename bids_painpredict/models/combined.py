"""A baseline plus the brain, whose weight inner folds choose. That weight may be zero."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from bids_painpredict.models.baselines import (
    LinearBaseline,
    LinearModel,
    balanced_mean,
    least_squares,
)
from bids_painpredict.models.learner import Learner
from bids_painpredict.models.model import BrainModel, Model
from bids_painpredict.models.recipe import BrainLearner
from bids_painpredict.models.training import Training
from bids_painpredict.signals.scaling import centre_within
from bids_painpredict.study import Array, Study, groups_of

INNER_FOLDS = 3


@dataclass(frozen=True, eq=False)
class CombinedModel(Model):
    """baseline + weight * (brain - the brain's part that the covariate explains)"""

    baseline: LinearModel
    added: BrainModel
    explained: LinearModel
    weight: float

    @property
    def brain(self) -> BrainModel:
        return self.added

    def level_fault(self, study: Study, rows: Array) -> str | None:
        return self.added.level_fault(study, rows)

    def values(self, study: Study, rows: Array) -> Array:
        values = self.baseline.values(study, rows)
        if not self.weight:
            return values
        unexplained = self.added.values(study, rows) - self.explained.values(study, rows)
        return np.asarray(values + self.weight * unexplained)


@dataclass(frozen=True, eq=False, kw_only=True)
class Combined(Learner):
    """Fits a baseline and a recipe, and then the weight of what only the recipe knows."""

    baseline: LinearBaseline
    recipe: BrainLearner

    role = "combined"

    @classmethod
    def of(cls, baseline: LinearBaseline, recipe: BrainLearner) -> "Combined":
        return cls(
            baseline=baseline,
            recipe=recipe,
            analysis=recipe.analysis,
            signals=recipe.signals,
            kind=recipe.kind,
            conditions=recipe.conditions,
            memo=recipe.memo,
        )

    @property
    def label(self) -> tuple[str, str]:
        features, machine = self.recipe.label
        return f"{self.baseline.knows}+{features}", machine

    @property
    def survives_fork(self) -> bool:
        return self.recipe.survives_fork

    def level_fault(self, study: Study, targets: Array) -> str | None:
        return self.recipe.level_fault(study, targets)

    def fit_one(self, training: Training) -> CombinedModel:
        # Every baseline is joined to the same fits of the brain.
        key = "inner", self.recipe, training.study, training.key
        brain = self.recipe.fit_one(training)
        inner_values = (
            _tuning_values if brain.inner and not self.recipe.selects else _refitted_values
        )
        inner = training.fold_memo.get(key, partial(inner_values, self.recipe, training))
        # A class that an inner fold never saw has a value far below any other.
        inner = inner.clip(-100, 100) if training.kind.classifies else inner
        # Only the brain is blind to the conditions. The baseline is that of its own row.
        training = replace(training, conditions=None)
        baseline = self.baseline.fit_one(training)
        covariates = baseline.covariate.values(training.study, training.rows)
        slopes = least_squares(training, covariates, inner)
        inner_mean = balanced_mean(training, inner)
        explained = replace(baseline, slopes=slopes, mean_offset=brain.mean_offset + inner_mean)
        deviations = covariates - baseline.centre
        residuals = training.y[:, 0] - baseline.mean_offset - deviations @ baseline.slopes
        brain_residuals = inner - inner_mean - deviations @ slopes
        weight = _weight(training, brain_residuals, residuals)
        return CombinedModel(
            baseline,
            brain,
            explained,
            weight,
            kind=self.kind,
            mean_offset=baseline.mean_offset,
            scale=baseline.scale,
        )


def with_brain_added(
    baselines: Iterable[LinearBaseline], learners: Iterable[Learner], study: Study
) -> list[Combined]:
    """Each baseline that can be fitted, joined to the first model of each feature set."""
    firsts: dict[str, BrainLearner] = {}
    for learner in learners:
        if learner.uses_brain_alone and isinstance(learner, BrainLearner):
            firsts.setdefault(learner.label[0], learner)
    return [
        Combined.of(baseline, model)
        for baseline in baselines
        for model in firsts.values()
        if not (baseline.fault(study) or model.fault(study) or model.circular)
    ]


def _tuning_values(recipe: BrainLearner, training: Training) -> Array:
    """Each training row's value from the inner fold of the tuning that held it out."""
    model = recipe.fit_one(training)
    return np.asarray(model.inner_values(training.study, training.rows) - model.mean_offset)


def _refitted_values(recipe: BrainLearner, training: Training) -> Array:
    """The same where the targets select features, from refits without each of a few folds."""
    folds = groups_of(training.inner_fold % INNER_FOLDS)
    values = np.zeros(training.y[:, 0].shape)
    for held_out in folds:
        rows = np.delete(training.rows, held_out)
        targets = np.delete(training.targets, held_out, axis=0)
        if len(rows) < 2 or not np.ptp(targets):
            continue
        approximate = not training.analysis.exact
        outer = training if approximate else None
        part = replace(training, rows=rows, targets=targets, approximate=approximate, outer=outer)
        model = recipe.fit_on(part, recipe.extractors(part)[0])
        values[held_out] = model.values(training.study, training.rows[held_out]) - model.mean_offset
    return values


def _weight(training: Training, x: Array, y: Array) -> float:
    """The slope b of `y` on `x`, both (rows, outputs), shrunk to b (1 - 1 / t^2); 0 unless t > 1.

    t is b over its standard error, which comes from how far the units disagree on it.
    """
    x = centre_within(x, training.groups)
    y = centre_within(y, training.groups)
    shares = training.kind.row_weights(training.targets[:, 0])
    units = training.units if training.units.any() else training.inner_fold
    products = np.bincount(units, shares * (x * y).sum(axis=1))
    squares = np.bincount(units, shares * (x * x).sum(axis=1))
    if products.sum() <= 0 or squares.sum() <= 1e-12 * np.square(y).sum():
        return 0.0
    weight = products.sum() / squares.sum()
    error = np.var(products - weight * squares, ddof=1) * len(products) / squares.sum() ** 2
    return float(weight * max(0.0, 1 - error / weight**2))
