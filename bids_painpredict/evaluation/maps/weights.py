"""A model's weights and activation patterns, and where they are stable over people."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from bids_painpredict.designs.registry import design_of
from bids_painpredict.evaluation.crossval import fit_fold
from bids_painpredict.evaluation.folds import Fold
from bids_painpredict.evaluation.maps.correction import ALPHA, t_test, t_values
from bids_painpredict.evaluation.maps.stability import SlopeMap, SlopeTest
from bids_painpredict.evaluation.scores import Scores
from bids_painpredict.machines.paths import thinned
from bids_painpredict.machines.predictor import Predictor
from bids_painpredict.models.features.feature_set import (
    FeatureSet,
    WideFeatureSet,
    too_many_values,
    without_shared_voxels,
)
from bids_painpredict.models.features.means import Voxels
from bids_painpredict.models.model import BrainModel
from bids_painpredict.models.pipeline import BrainLearner
from bids_painpredict.parallel import run_jobs
from bids_painpredict.settings import Execution
from bids_painpredict.study import Array, Atlas, Study, groups_of

MAX_ROWS = 2000  # over which gradients and covariances are averaged


@dataclass(frozen=True)
class Stability:
    """Arrays are (2, locations, components): the weights, then the patterns.

    A weight's t is the jackknife's, and is no test. A pattern's is that of the slope on the target.
    """

    mean: Array
    t: Array
    stable: Array


@dataclass(frozen=True)
class WeightMaps:
    """A component is an output, within each of `parts` where a signal has several."""

    signals: list[str]
    parts: tuple[str, ...]
    by_signal: Stability | None
    by_voxel: Stability | None
    atlas: Atlas  # that the voxels lie on


def mean_gradient(predictor: Predictor, x: Array) -> Array:
    """The predictor's slope (features, outputs), averaged over the rows of `x`."""
    gradient = np.zeros((x.shape[1], len(predictor.intercept)))
    if predictor.weights is not None:
        gradient += predictor.weights
    for term in predictor.expansions:
        assert predictor.support is not None
        used = slice(None) if term.columns is None else list(term.columns)
        support, kernel = predictor.support[:, used], term.kernel
        rows = x[:, used].astype(support.dtype, copy=False)
        if kernel.name == "gaussian":
            matrix = kernel(rows, support).astype(float)
            slope = -rows.T @ (matrix @ term.coefficients).astype(rows.dtype) / len(rows)
        else:
            degree = kernel.degree if kernel.name == "polynomial" else 1
            lower = replace(kernel, name="polynomial", degree=degree - 1)
            matrix, slope = degree * lower(rows, support), 0
        pull = matrix.mean(axis=0)[:, None] * term.coefficients
        gradient[used] += (slope + support.T @ pull.astype(support.dtype)) / kernel.sigma**2
    return gradient


def weight_maps(scores: Scores, execution: Execution) -> WeightMaps:
    statistic, learner, folds = scores.statistic, scores.learner, scores.validation.folds
    assert isinstance(learner, BrainLearner)
    study, design = statistic.study, design_of(statistic.study)
    fitted = run_jobs(_of_fold, (study, learner, statistic.targets), folds, execution, "weights")
    extractors, per_fold = zip(*fitted, strict=True)
    first, atlas = extractors[0], extractors[0].atlas_in(study)
    test = SlopeTest(
        statistic,
        learner.analysis.random_seed,
        learner.conditions if scores.validation.is_blind else None,
        design.keeps_level(first.signals),
    )
    held_out = (
        run
        for extractor, fold in zip(extractors, folds, strict=True)
        for run in _responses(extractor, study, fold.test)
    )
    # Signals that the other people selected depend on each other, as the folds' scores do.
    slopes = test.run(held_out, statistic.variance_ratio if first.selects_in_each_fold else 1)
    by_signal, by_voxel = _stability(np.array(per_fold), slopes, scores), None

    if not without_shared_voxels(study) and first.signal_of_voxel(atlas) is not None:
        if first.selects_in_each_fold:
            painted = np.array(list(map(_on_voxels, extractors, per_fold, [atlas] * len(folds))))
            # A cluster may reach past its source, so each voxel has its own test.
            everywhere = np.ones_like(first.included)
            voxels = Voxels(everywhere, design.sampling(first.sampling.window, Voxels.signals))
            runs = _responses(voxels, study, np.arange(len(statistic.targets)), remember=False)
            by_voxel = _stability(painted, test.run(runs), scores)
            if test.flips_signs:
                # Flips that select nothing anew cannot test a cluster, so its voxels speak for it.
                holds = np.zeros_like(by_signal.stable)
                kinds, places, components = np.nonzero(by_voxel.stable)
                holds[kinds, np.asarray(first.signal_of_voxel(atlas))[places], components] = True
                by_signal = replace(by_signal, stable=holds)
        else:
            by_voxel = Stability(*(_on_voxels(first, a, atlas) for a in vars(by_signal).values()))
    names = first.signal_names(atlas)
    parts = _named_parts(first, study)
    return WeightMaps(names, parts, by_signal if names else None, by_voxel, atlas)


def _of_fold(shared: tuple[Study, BrainLearner, Array], fold: Fold) -> tuple[FeatureSet, Array]:
    """The fold's feature set, and its weights and patterns (2, signals, components)."""
    study, learner, targets = shared
    (model,) = fit_fold(study, learner, fold, targets[:, None])
    assert isinstance(model, BrainModel)
    model.predictor.require_arrays("map its weights")
    rated = fold.train[np.isfinite(targets[fold.train])]
    rows, extractor = rated[thinned(len(rated), MAX_ROWS)], model.extractor
    weights = _mean_slopes(model.on_features(), study, rows)
    if extractor.has_scales:
        # Each fold may have chosen another scale, and all of them are maps of the voxels.
        (extractor,) = learner.extractors(learner.training(study, rated, targets[rated, None]))
        weights = model.extractor.weights_on_voxels(weights, extractor, study)
    parts, outputs = _named_parts(extractor, study), weights.shape[1]
    if not parts:
        # A response that lasts the whole window meets the weights of all of its parts.
        weights = weights.reshape(-1, extractor.sampling.parts, outputs)
        weights = weights[:, extractor.sampling.pooling > 0].sum(axis=1)
    # Haufe's pattern: the slope of each signal on the model's output.
    values = np.zeros((len(targets), outputs), np.float32)
    predicted = model.unanchored(study, rows)
    predicted = predicted - predicted.mean(axis=0)
    spread = np.square(predicted).sum(axis=0)
    values[rows] = predicted / np.where(spread > 1e-12, spread, np.inf)
    patterns = sum(values[places].T @ x for places, x in _responses(extractor, study, rows))
    both = np.array([weights, np.transpose(patterns)], np.float32)
    return extractor, both.reshape(2, -1, max(len(parts), 1) * outputs)


def _mean_slopes(model: BrainModel, study: Study, rows: Array) -> Array:
    """The model's slope on each of its extracted features, as (features, outputs)."""
    # A linear model has the same slopes at every sample.
    features = model.extracted(study, rows if model.predictor.expansions else rows[:1])
    gradient = mean_gradient(model.predictor, model.prepared(features))
    return model.weights_on_features(gradient, features.shape[1])


def _responses(
    extractor: FeatureSet, study: Study, rows: Array, remember: bool = True
) -> Iterator[tuple[Array, Array]]:
    """Run by run, some of `rows` and their signals, as means over a response's parts."""
    if isinstance(extractor, WideFeatureSet) and extractor.has_scales:
        remember = not too_many_values(extractor.name, extractor.width(study), study)
    sampling = extractor.sampling
    for run, places, own_rows in study.split_by_run(rows):
        features = (extractor.remembered if remember else extractor.of_run)(study, run)
        if len(own_rows) < len(features):
            features = features[own_rows]
        if sampling.parts > 1 and not _named_parts(extractor, study):
            pooled = features.reshape(-1, sampling.parts) @ sampling.pooling.astype(np.float32)
            features = pooled.reshape(len(features), -1)
        yield rows[places], features


def _stability(per_fold: Array, slopes: SlopeMap, scores: Scores) -> Stability:
    """`per_fold` is (folds, 2, locations, components)."""
    mean, t = _over_folds(per_fold, scores.validation.folds, scores.statistic.study)
    t[1] = slopes.t.reshape(t[1].shape)
    by_kind = per_fold.swapaxes(0, 1).reshape(2, len(per_fold), *slopes.t.shape)
    stable = np.array([slopes.stable(values) for values in by_kind]).reshape(t.shape)
    # Circular features were chosen to follow the held-out targets.
    predicts = bool(scores.test and scores.test.p_value <= ALPHA and not scores.learner.circular)
    return Stability(mean, t, stable & predicts)


def _over_folds(per_fold: Array, folds: Sequence[Fold], study: Study) -> tuple[Array, Array]:
    """The mean, and its ratio to its standard error."""
    if folds[0].personal and len(study.participants) > 1:
        owners = study.family_of_row[[fold.test[0] for fold in folds]]
        return t_test(np.array([per_fold[places].mean(axis=0) for places in groups_of(owners)]))[:2]
    # The jackknife, since the folds share all but a little of their training data.
    mean = per_fold.mean(axis=0)
    return mean, t_values(mean, per_fold.std(axis=0) * np.sqrt(len(folds) - 1))


def _on_voxels(extractor: FeatureSet, values: Array, atlas: Atlas) -> Array:
    """Give each voxel the values of the signal that it belongs to, or zeros."""
    signal = extractor.signal_of_voxel(atlas)
    assert signal is not None
    return np.asarray(values[:, signal] * (signal >= 0)[:, None])


def _named_parts(extractor: FeatureSet, study: Study) -> tuple[str, ...]:
    return design_of(study).part_names if extractor.sampling.parts > 1 else ()
