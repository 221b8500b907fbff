"""Which regions matter: the held-out loss without each, and a small set that suffices."""

import glob
from dataclasses import dataclass, replace

import numpy as np

from bids_painpredict.evaluation.crossval import FoldResult, Validation, fit_fold
from bids_painpredict.evaluation.folds import Fold
from bids_painpredict.evaluation.inference import fixed_prediction_test
from bids_painpredict.evaluation.maps.correction import MaxTest, TestedMap
from bids_painpredict.evaluation.maps.region_ridge import RegionRidge
from bids_painpredict.evaluation.scores import Scores
from bids_painpredict.evaluation.statistic import Statistic
from bids_painpredict.models.features.exclusion import included_regions
from bids_painpredict.models.recipe import Recipe
from bids_painpredict.models.steps.registry import fit_steps
from bids_painpredict.models.training import Training
from bids_painpredict.parallel import run_jobs
from bids_painpredict.settings import Execution
from bids_painpredict.signals.scaling import centre_within
from bids_painpredict.study import Array, groups_of

# A region with more features than its share is reduced to their principal components.
MOST_FEATURES = 640
MOST_COMPONENTS = 10


@dataclass(frozen=True)
class RegionRanking:
    regions: Array  # positions in the atlas
    loss_increases: Array  # (people, regions), as shares of the target's variance
    alone: TestedMap  # the held-out score of each region by itself
    sets: list[list[int]]  # each fold's sufficient regions, as positions in `regions`
    sufficient: Scores  # of the model's own machine, on each fold's set


@dataclass(frozen=True)
class _FoldRanking:
    """Decisions for the held-out rows. The ridge's lack the training mean, as levelled ones do."""

    without: Array  # (rows, 1 + regions, outputs); the first lacks no region
    alone: Array  # (rows, regions, outputs)
    chosen: list[int]
    sufficient: Array  # (rows, outputs)
    level: Array | float


def rank_regions(scores: Scores, execution: Execution) -> RegionRanking:
    statistic, recipe, folds = scores.statistic, scores.learner, scores.validation.folds
    assert isinstance(recipe, Recipe)
    regions = np.flatnonzero(
        included_regions(statistic.study.atlas, recipe.analysis.exclude_regions)
    )
    found = list(run_jobs(_of_fold, (statistic, recipe, regions), folds, execution, "regions"))
    order = np.argsort(np.concatenate([fold.test for fold in folds]))
    without, alone, decisions = (
        np.concatenate([getattr(each, name) for each in found])[order]
        for name in ("without", "alone", "sufficient")
    )
    seed = recipe.analysis.random_seed
    test = MaxTest.draw(statistic, seed, held_out=True)
    results = [
        FoldResult(each.sufficient, result.train, each.level)
        for each, result in zip(found, scores.validation.results, strict=True)
    ]
    validation = Validation(recipe, folds, results, decisions, statistic.study)
    return RegionRanking(
        regions,
        _loss_increases(scores, without),
        test.conclude([test.score(statistic.kind.decode(statistic.pooled(alone)))]),
        [each.chosen for each in found],
        Scores(statistic, validation, fixed_prediction_test(statistic, validation.levelled, seed)),
    )


def _of_fold(shared: tuple[Statistic, Recipe, Array], fold: Fold) -> _FoldRanking:
    statistic, recipe, regions = shared
    study, targets = statistic.study, statistic.targets[:, None]
    training = recipe.training(study, fold.train, targets[fold.train])
    x, held_out = _by_region(training, recipe, fold.test)
    y = training.y[:, 0]
    ridge = RegionRidge(x, centre_within(y, training.groups), groups_of(training.inner_fold))
    chosen = ridge.sufficient_set()
    names = np.delete(study.atlas.regions, regions[chosen])
    analysis = replace(recipe.analysis, exclude_regions=tuple(map(glob.escape, names)))
    (model,) = fit_fold(study, replace(recipe, analysis=analysis), fold, targets)
    return _FoldRanking(
        np.tensordot(held_out.reshape(len(held_out), -1), ridge.without_each(), (1, 1)),
        np.einsum("nrc,rco->nro", held_out, ridge.each_alone()),
        chosen,
        model.decide(study, fold.test)[:, 0],
        model.level,
    )


def _by_region(training: Training, recipe: Recipe, test: Array) -> tuple[Array, Array]:
    """The training and the held-out features, as (rows, regions, components).

    They are not whitened, since that would leave some of a removed region in the others.
    """
    from sklearn.utils.extmath import randomized_svd

    study, (extractor,) = training.study, recipe.extractors(training)
    unmixed = [name for name in extractor.steps(training.design) if name == "standardise"]
    batch = training.batch(extractor.extract(study, training.rows), extractor)
    steps, batch = fit_steps(["centre", *unmixed], batch)
    features, held_out = batch.x, extractor.extract(study, test)
    for step in steps:
        held_out = step.apply(held_out)
    regions = extractor.signal_regions(study.atlas)
    assert regions is not None
    owners = np.repeat(regions, extractor.sampling.parts)
    members = [np.flatnonzero(owners == region) for region in np.flatnonzero(extractor.included)]
    share = int(np.clip(MOST_FEATURES // len(members), 1, MOST_COMPONENTS))
    width = min(share, max(map(len, members)))
    reduced = np.zeros((len(features) + len(held_out), len(members), width), np.float32)
    for region, columns in enumerate(members):
        part = np.vstack([features[:, columns], held_out[:, columns]])
        if len(columns) > width:
            part = (
                part @ randomized_svd(part[: len(features)], width, n_iter=2, random_state=0)[2].T
            )
        reduced[:, region, : part.shape[1]] = part
    return reduced[: len(features)], reduced[len(features) :]


def _loss_increases(scores: Scores, without: Array) -> Array:
    statistic = scores.statistic
    y = statistic.kind.encode(statistic.targets)
    # As in training, a person's own level is not for the brain to predict, unless it is the target.
    overall, without = y[scores.rows].mean(axis=0), statistic.pooled(without)
    losses = []
    for rows in scores.people:
        errors = y[rows, None] - without[rows]
        errors -= overall if statistic.across_people else errors.mean(axis=0)
        losses.append(np.square(errors).mean(axis=(0, 2)))
    variance = np.mean([y[rows].var(axis=0) for rows in statistic.groups]) or 1.0
    return np.asarray((np.array(losses)[:, 1:] - np.array(losses)[:, :1]) / variance)
