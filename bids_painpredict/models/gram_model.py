"""When a fit goes through the Gram matrix, and how its model is put back on the features."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from bids_painpredict.machines.kernels import Predictor, kernel_matrices
from bids_painpredict.models.features.feature_set import (
    MAX_VALUES,
    FeatureSet,
    WideFeatureSet,
    too_many_values,
)
from bids_painpredict.models.gram import GramFactorisation, factorise_plain, factorise_weighted
from bids_painpredict.models.model import BrainModel
from bids_painpredict.models.steps import Centre, DropConstant, Project, RemoveRatingResponse, Step
from bids_painpredict.models.training import Training, included_regions
from bids_painpredict.settings import Analysis
from bids_painpredict.signals.scaling import centre_within
from bids_painpredict.study import Array, Study

# With fewer features than these, the features themselves are as quick as their Gram matrix.
MIN_FEATURES, MIN_FEATURES_PER_ROW = 1000, 1.5
SHARED_DUAL_SHARE = 0.25  # of that many, where all folds share the products and factor nothing
MAX_ROWS = 10_000  # a fold holds several matrices of this size
MAX_VALUES_HELD_ONCE = 1_250_000_000
PROJECTED = "support kept along its main axes"
# A model whose support has more values than the first keeps about as many as the second.
MAX_SUPPORT_VALUES, AXES_VALUES = 100_000_000, 16_000_000


def size_fault(
    features: type[FeatureSet], study: Study, analysis: Analysis, takes_gram: bool
) -> str | None:
    """Why the study has too many values to hold, if it has."""
    if not issubclass(features, WideFeatureSet):
        return None
    included = included_regions(study.atlas, analysis.exclude_regions)
    # Maps, and the whole support that --exact saves, are copies of the features.
    copies = analysis.maps or analysis.exact
    held_once = takes_gram and not copies and len(study.run_of_row) <= MAX_ROWS
    limit = MAX_VALUES_HELD_ONCE if held_once else MAX_VALUES
    width = features.count_signals(study.atlas, included)
    return too_many_values(f"--features {features.name}", width, study, limit)


def factorisation_for(
    training: Training,
    extractor: FeatureSet,
    steps: Sequence[str],
    is_dual: bool,
    groups: list[Array] | None = None,
) -> GramFactorisation | None:
    """The factorisation of the training features after `steps`, which act on each feature alone.

    It is None where the features themselves are as quick. `is_dual` is for a linear machine that
    takes the Gram matrix itself.
    """
    if not isinstance(extractor, WideFeatureSet):
        return None
    outer = training.outer
    if outer and outer.window == training.window and not is_dual:
        return factorisation_for(outer, extractor, steps, is_dual)
    key = extractor, is_dual, training.key
    return training.fold_memo.get(
        key, partial(_factorise, training, extractor, steps, is_dual, groups)
    )


def _factorise(
    training: Training,
    extractor: WideFeatureSet,
    steps: Sequence[str],
    is_dual: bool,
    groups: list[Array] | None,
) -> GramFactorisation | None:
    study, rows = training.study, training.rows
    has_gains = bool(set(steps) - {DropConstant.name, RemoveRatingResponse.name})
    people = study.person_of_row[rows]
    # The rows whose products the folds share: everyone's, or those of a personal model's owner.
    among = np.arange(len(study.run_of_row))
    if not np.ptp(people):
        among = among[study.person_of_row == people[0]]
    min_width = max(MIN_FEATURES, MIN_FEATURES_PER_ROW * len(rows))
    if is_dual and not has_gains:
        min_width *= SHARED_DUAL_SHARE
    if extractor.width(study) < min_width or len(rows if has_gains else among) > MAX_ROWS:
        return None
    outer = training.outer
    if not has_gains:
        gram = factorise_plain(extractor, study, rows, among)
    elif outer and outer.window == training.window:
        whole = factorisation_for(outer, extractor, steps, is_dual)
        return whole.part(rows) if whole else None
    else:
        batch = extractor.batch(training, np.empty((len(rows), 0), np.float32))
        batch = replace(batch, centred_within=groups)
        gram = factorise_weighted(extractor, study, rows, steps, batch)
    if RemoveRatingResponse.name in steps:
        gram = gram.without(extractor.rating_response(study, rows))
    return replace(gram, is_dual=is_dual) if gram.gain.any() else None


@dataclass(frozen=True, eq=False, kw_only=True)
class GramModel(BrainModel):
    """A model on a factorisation's coordinates. `on_features` readies it for saving and maps."""

    gram: GramFactorisation
    rows: Array  # those that it was fitted on
    groups: list[Array]  # which they were centred within
    exact: bool  # whether a large support is kept whole

    def extracted(self, study: Study, rows: Array) -> Array:
        return self.gram.extract(study, rows)

    def _values_held(self, study: Study, rows: Array) -> int:
        return 0

    def on_features(self) -> BrainModel:
        gram, predictor = self.gram, self.predictor
        steps: list[Step] = [Centre(self._mean()), *gram.steps]
        approximations = list(self.approximations)
        if predictor.weights is not None:
            predictor = replace(predictor, weights=self._directions(predictor.weights).T)
        if (support := predictor.support) is not None:
            width = int(np.count_nonzero(gram.gain))
            if self.exact or len(support) * width <= MAX_SUPPORT_VALUES:
                predictor = replace(predictor, support=self._samples(support))
            else:
                axes = _main_axes(predictor, AXES_VALUES // width)
                steps.append(Project(self._directions(axes)))
                predictor = replace(predictor, support=Project(axes.T).of_support(support))
                approximations.append(PROJECTED)
        return self._detached(steps=steps, predictor=predictor, approximations=approximations)

    def _mean(self) -> Array:
        """(features,): the mean training sample."""
        gram = self.gram
        if not gram.shared:
            return gram.origin
        return np.hstack([x.mean(axis=0) for _, x in gram.extractor.blocks(gram.study, self.rows)])

    def _directions(self, directions: Array) -> Array:
        """Directions (coordinates, count), as directions (count, kept features)."""
        gram, mixtures = self.gram, self.gram.mixtures(directions)
        blocks = gram.blocks(gram.study, gram.rows)
        return np.hstack([(mixtures.T @ x)[:, gram.gain[columns] != 0] for columns, x in blocks])

    def _samples(self, support: Array) -> Array:
        """The features of the support, which is some of the centred training samples."""
        gram = self.gram
        seen = centre_within(gram.extract(gram.study, self.rows), self.groups)
        place_of = {sample.tobytes(): place for place, sample in enumerate(seen)}
        places = [place_of[sample.astype(np.float32).tobytes()] for sample in support]
        samples, start = np.empty((len(places), np.count_nonzero(gram.gain)), np.float32), 0
        for columns, block in gram.blocks(gram.study, self.rows):
            kept = gram.gain[columns] != 0
            block = centre_within(block if kept.all() else block[:, kept], self.groups)
            samples[:, start : start + block.shape[1]] = block[places]
            start += block.shape[1]
        return samples


def _main_axes(predictor: Predictor, count: int) -> Array:
    """Orthonormal axes (coordinates, about `count`) along which a kernel model's support is kept.

    They are each kernel's mean slope, and then the support's principal axes, by subspace iteration.
    Along all others the predictor is flat, to first order.
    """
    assert predictor.support is not None
    support, terms = predictor.support.astype(np.float32), predictor.expansions
    matrices = kernel_matrices([term.kernel for term in terms], support, support)
    slopes = []
    for term, matrix in zip(terms, matrices, strict=True):
        np.fill_diagonal(matrix, 0)
        nearness = matrix.mean(axis=0)[:, None] if term.kernel.name == "gaussian" else 1
        slopes.append(support.T @ (nearness * term.coefficients).astype(np.float32))
    axes = np.random.default_rng(0).standard_normal((support.shape[1], count), np.float32)
    for _ in range(3):
        axes = np.linalg.qr(support.T @ (support @ axes))[0]
    return np.asarray(np.linalg.qr(np.hstack([*slopes, axes]))[0])
