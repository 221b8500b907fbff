"""A model's weights and activation patterns, and how stable they are over people."""

from dataclasses import dataclass, replace

import numpy as np

from bids_painpredict.designs.registry import design_of
from bids_painpredict.evaluation.crossval import fit_fold
from bids_painpredict.evaluation.folds import Fold
from bids_painpredict.evaluation.maps.correction import ALPHA, discoveries, t_values
from bids_painpredict.evaluation.scores import Scores
from bids_painpredict.machines.paths import thinned
from bids_painpredict.machines.predictor import Predictor
from bids_painpredict.models.features.feature_set import FeatureSet, without_shared_voxels
from bids_painpredict.models.learner import Learner
from bids_painpredict.models.model import BrainModel
from bids_painpredict.parallel import run_jobs
from bids_painpredict.settings import Execution
from bids_painpredict.study import Array, Atlas, Study, groups_of

MAX_ROWS = 2000  # over which gradients and covariances are averaged


@dataclass(frozen=True)
class Stability:
    """Arrays are (2, locations, components): the weights, then the patterns."""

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
    study, validation = scores.statistic.study, scores.validation
    shared = study, validation.learner, scores.statistic.targets
    fitted = list(run_jobs(_of_fold, shared, validation.folds, execution, "weights"))
    extractor = fitted[0][0]
    # A model that predicts nothing has patterns too, and folds that share noise agree on them.
    predicts = bool(scores.test and scores.test.p_value <= ALPHA)

    def estimate(per_fold: list[Array]) -> Stability:
        mean, error, degrees = _over_people(np.array(per_fold), study, scores)
        t = t_values(mean, error)
        return Stability(mean, t, np.array([discoveries(each, degrees) for each in t]) & predicts)

    names, atlas = extractor.signal_names(study.atlas), study.atlas
    paints = not without_shared_voxels(study) and extractor.signal_of_voxel(atlas) is not None
    return WeightMaps(
        names,
        _named_parts(extractor, study),
        estimate([values for _, values in fitted]) if names else None,
        estimate([_on_voxels(*each, atlas) for each in fitted]) if paints else None,
    )


def _of_fold(shared: tuple[Study, Learner, Array], fold: Fold) -> tuple[FeatureSet, Array]:
    study, recipe, targets = shared
    (model,) = fit_fold(study, recipe, fold, targets[:, None])
    assert isinstance(model, BrainModel)
    model.predictor.require_arrays("map its weights")
    model = model.on_features()
    extractor, rows = model.extractor, fold.train[np.isfinite(targets[fold.train])]
    features = model.extracted(study, rows[thinned(len(rows), MAX_ROWS)])
    x = model.prepared(features)
    weights = model.weights_on_features(mean_gradient(model.predictor, x), features.shape[1])
    # Haufe's pattern: the slope of each feature on the model's output.
    values = model.predictor.predict(x)
    values -= values.mean(axis=0)
    features -= features.mean(axis=0)
    spread = np.square(values).sum(axis=0)
    patterns = features.T @ (values / np.where(spread > 1e-12, spread, np.inf)).astype(np.float32)
    if not _named_parts(extractor, study):
        # A response that lasts the whole window meets all of its parts' weights.
        shape = -1, extractor.sampling.parts, weights.shape[1]
        weights, patterns = weights.reshape(shape).sum(axis=1), patterns.reshape(shape).mean(axis=1)
    components = max(len(_named_parts(extractor, study)), 1) * weights.shape[1]
    return extractor, np.array([weights, patterns], np.float32).reshape(2, -1, components)


def _over_people(per_fold: Array, study: Study, scores: Scores) -> tuple[Array, Array, int]:
    """The mean over folds, its standard error and that error's degrees of freedom."""
    folds = scores.validation.folds
    if scores.statistic.personal and len(study.participants) > 1:
        owners = study.person_of_row[[fold.test[0] for fold in folds]]
        people = np.array([per_fold[places].mean(axis=0) for places in groups_of(owners)])
        degrees = len(people) - 1
        return people.mean(axis=0), people.std(axis=0) / np.sqrt(degrees), degrees
    # The jackknife, since the folds share all but a little of their training data.
    degrees = len(folds) - 1
    return per_fold.mean(axis=0), per_fold.std(axis=0) * np.sqrt(degrees), degrees


def _on_voxels(extractor: FeatureSet, values: Array, atlas: Atlas) -> Array:
    """Give each voxel the values of the signal that it belongs to, or zeros."""
    signal = extractor.signal_of_voxel(atlas)
    assert signal is not None
    return np.where((signal >= 0)[:, None], values[:, signal], np.float32(0))


def _named_parts(extractor: FeatureSet, study: Study) -> tuple[str, ...]:
    return design_of(study).part_names if extractor.sampling.parts > 1 else ()
