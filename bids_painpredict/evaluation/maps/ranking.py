"""Which regions matter: the held-out loss without each, and a small set that suffices."""

import glob
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bids_painpredict.evaluation.crossval import FoldResult, Validation, fit_fold
from bids_painpredict.evaluation.folds import Fold
from bids_painpredict.evaluation.inference import test_without_refits
from bids_painpredict.evaluation.maps.correction import MaxTest, TestedMap
from bids_painpredict.evaluation.scores import Scores
from bids_painpredict.evaluation.statistic import Statistic
from bids_painpredict.models.features.exclusion import included_regions
from bids_painpredict.models.recipe import Recipe
from bids_painpredict.models.steps import fit_steps
from bids_painpredict.models.training import Training
from bids_painpredict.parallel import run_jobs
from bids_painpredict.settings import Execution
from bids_painpredict.signals.scaling import centre_within
from bids_painpredict.study import Array, groups_of

# A region with more features than its share is reduced to their principal components.
MAX_FEATURES = 640
MAX_COMPONENTS = 10
PENALTIES = np.logspace(1, -4, 11)  # as shares of the training features' total sum of squares
MAX_SUFFICIENT_REGIONS = 15
SUFFICIENT_SHARE = 0.98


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
    sufficient = Scores(statistic, validation)
    return RegionRanking(
        regions,
        _loss_increases(scores, without),
        test.conclude([test.score(statistic.kind.decode(statistic.pooled(alone)))]),
        [each.chosen for each in found],
        replace(sufficient, test=test_without_refits(sufficient)),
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
    unmixed = [name for name in extractor.own_steps(training.design) if name == "standardise"]
    batch = training.batch(
        extractor.extract(study, training.rows), extractor.sampling, extractor.signals
    )
    steps, batch = fit_steps(["centre", *unmixed], batch)
    features, held_out = batch.x, extractor.extract(study, test)
    for step in steps:
        held_out = step.apply(held_out)
    regions = extractor.signal_regions(study.atlas)
    assert regions is not None
    owners = np.repeat(regions, extractor.sampling.parts)
    members = [np.flatnonzero(owners == region) for region in np.flatnonzero(extractor.included)]
    share = int(np.clip(MAX_FEATURES // len(members), 1, MAX_COMPONENTS))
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


@dataclass(frozen=True, eq=False)
class RegionRidge:
    """Ridge regression on any set of regions, fast enough to refit thousands of times in a fold.

    The training data are centred: `x` is (rows, regions, components), and `y` (rows, outputs).
    """

    x: Array
    y: Array
    inner: Sequence[Array]  # the rows that each inner fold holds out

    @cached_property
    def _sums(self) -> tuple[Array, Array]:
        """x'x and x'y of each inner fold's held-out rows."""
        parts = [self.x[rows].reshape(len(rows), -1).astype(float) for rows in self.inner]
        crosses = [part.T @ self.y[rows] for part, rows in zip(parts, self.inner, strict=True)]
        return np.array([part.T @ part for part in parts]), np.array(crosses)

    @cached_property
    def _columns(self) -> Array:
        return np.arange(self.x[0].size).reshape(self.x.shape[1:])

    @cached_property
    def _tuned(self) -> tuple[float, float]:
        """The penalty that suits all regions together, and the inner variance that it explains."""
        grams, crosses = self._sums
        penalties = PENALTIES * (np.trace(grams.sum(axis=0)) or 1)
        explained = np.zeros(len(penalties))
        for gram, cross in zip(grams, crosses, strict=True):
            eigenvalues, vectors = np.linalg.eigh(grams.sum(axis=0) - gram)
            loadings = vectors.T @ (crosses.sum(axis=0) - cross)
            weights = vectors @ (loadings / np.add.outer(penalties, eigenvalues)[..., None])
            explained += _explained(weights, gram, cross)
        return float(penalties[explained.argmax()]), float(explained.max())

    @property
    def penalty(self) -> float:
        return self._tuned[0]

    @cached_property
    def _system(self) -> tuple[Array, Array]:
        gram, cross = (each.sum(axis=0) for each in self._sums)
        return gram + self.penalty * np.eye(len(gram)), cross

    def without_each(self) -> Array:
        """Weights (1 + regions, features, outputs): of all regions, then refitted without each."""
        system, cross = self._system
        inverse, columns = np.linalg.inv(system), self._columns
        weights = inverse @ cross
        # Removing a block of features is a low-rank change of the inverse.
        change = inverse[columns].mT @ np.linalg.solve(_blocks(inverse, columns), weights[columns])
        return np.concatenate([weights[None], weights - change])

    def each_alone(self) -> Array:
        """Weights (regions, components, outputs)."""
        system, cross = self._system
        return np.linalg.solve(_blocks(system, self._columns), cross[self._columns])

    def sufficient_set(self) -> list[int]:
        """The fewest regions, added greedily, that explain nearly as much as any in inner folds."""
        chosen: list[int] = []
        explained = []
        for _ in range(min(len(self._columns), MAX_SUFFICIENT_REGIONS)):
            others = np.setdiff1d(np.arange(len(self._columns)), chosen)
            gains = self._inner_explained(np.array([[*chosen, other] for other in others]))
            chosen.append(int(others[gains.argmax()]))
            explained.append(gains.max())
            if explained[-1] <= max(explained[:-1], default=-np.inf):
                break
        best = max(*explained, self._tuned[1])
        enough = min(SUFFICIENT_SHARE * best, max(explained))
        return chosen[: 1 + int(np.argmax(np.array(explained) >= enough))]

    def _inner_explained(self, sets: Array) -> Array:
        columns = self._columns[sets].reshape(len(sets), -1)
        system, total = _blocks(self._system[0], columns), self._system[1][columns]
        explained = np.zeros(len(sets))
        for gram, cross in zip(*self._sums, strict=True):
            held_gram, held_cross = _blocks(gram, columns), cross[columns]
            weights = np.linalg.solve(system - held_gram, total - held_cross)
            explained += _explained(weights, held_gram, held_cross)
        return explained


def _blocks(matrix: Array, columns: Array) -> Array:
    return np.asarray(matrix[columns[:, :, None], columns[:, None, :]])


def _explained(weights: Array, gram: Array, cross: Array) -> Array:
    """|y|^2 - |y - x w|^2 for each of a stack of weights."""
    return np.asarray((weights * (2 * cross - gram @ weights)).sum(axis=(1, 2)))
