"""Linear models of several scales as one, each with the weight that the inner folds give it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bids_painpredict.machines.predictor import Predictor
from bids_painpredict.machines.tuning import Tuning, weigh_by_sums
from bids_painpredict.models.features.feature_set import FeatureSet
from bids_painpredict.models.features.multiscale import PRIOR
from bids_painpredict.models.model import BrainModel
from bids_painpredict.models.training import Training
from bids_painpredict.study import Array, Study


@dataclass(frozen=True, eq=False, kw_only=True)
class Ensemble(BrainModel):
    """The weighted mean of its members, whose feature sets are the scales of its own."""

    members: Sequence[BrainModel]
    shares: Array  # (columns of targets, members), summing to one in each row
    weights: Array  # likewise, of their values
    study: Study

    @classmethod
    def of(cls, extractor: FeatureSet, members: Sequence[BrainModel], training: Training) -> Self:
        # A scale with no signal that varies was never tuned.
        members = [member for member in members if member.tuning] or members[:1]
        shares, tuning = _weigh(members, training)
        first = members[0]
        return cls(
            extractor,
            (),
            first.predictor,
            tuning,
            list(dict.fromkeys(name for member in members for name in member.approximations)),
            steps_run=list(dict.fromkeys(name for member in members for name in member.steps_run)),
            kind=first.kind,
            level=first.level,
            scale=first.scale,
            members=members,
            shares=shares,
            weights=shares / _sizes(members, len(training.rows)),
            study=training.study,
        )

    @property
    def strongest(self) -> BrainModel:
        return self.members[self.shares[0].argmax()]

    def unanchored(self, study: Study, rows: Array) -> Array:
        shares = self.weights.repeat(self.kind.outputs, axis=0).T
        weighted = zip(self.members, shares, strict=True)
        parts = [
            share * member.unanchored(study, rows) for member, share in weighted if share.any()
        ]
        return np.asarray(np.sum(parts, axis=0))

    def on_features(self) -> BrainModel:
        """One weight for each feature of its own set, and an intercept."""
        weights, intercept = [], []
        for member, share in zip(self.members, self.weights[0], strict=True):
            if share:
                slopes, offset = member.on_features().as_weights(self.study)
                weights.append(
                    share * member.extractor.weights_on_voxels(slopes, self.extractor, self.study)
                )
                intercept.append(share * offset)
        predictor = Predictor(np.sum(intercept, axis=0), np.sum(weights, axis=0))
        return self._detached(predictor=predictor)


def _sizes(members: Sequence[BrainModel], rows: int) -> Array | float:
    """(columns, members): the spread of decision values, whose size no tuning has set."""
    if len(members) == 1 or not members[0].kind.classifies:
        return 1.0
    sums = [np.asarray(member.tuning.sums) for member in members if member.tuning]
    means, _, squares = np.stack(sums, axis=-1).sum(axis=0) / rows
    spreads = np.sqrt(np.maximum(squares - means**2, 0).mean(axis=1))
    return np.where(spreads > 0, spreads, 1)


def _weigh(members: Sequence[BrainModel], training: Training) -> tuple[Array, Tuning | None]:
    """Each member's share, by how often it wins when the inner folds are resampled."""
    tunings = [member.tuning for member in members if member.tuning]
    columns, options = training.targets.shape[1], training.machine_options
    if len(members) == 1:
        return np.ones((columns, 1)), members[0].tuning
    sums = np.stack([np.asarray(tuning.sums) for tuning in tunings], axis=-1)
    axes = {"scale": np.array([str(member.extractor.learnt["scale_name"]) for member in members])}
    known = np.asarray(tunings[0].target_sums)
    favoured = list(axes["scale"]).index(PRIOR) if PRIOR in axes["scale"] else None
    shares, tuning = weigh_by_sums(known, sums, axes, training.kind.classifies, options, favoured)
    if not options.tunes:
        shares = np.full_like(shares, 1 / len(members))
    return shares, replace(tuning, weights=shares[0], used_targets=options.tunes)
