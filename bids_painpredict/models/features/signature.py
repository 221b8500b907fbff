"""A published weight map as a model. Training only puts its response on the target's scale."""

from dataclasses import dataclass, field
from functools import partial

import numpy as np

from bids_painpredict.designs.registry import design_of
from bids_painpredict.machines.signature import SIGNATURE
from bids_painpredict.machines.tuning import Machine
from bids_painpredict.models.features.feature_set import FeatureSet, without_shared_voxels
from bids_painpredict.models.recipe import BrainLearner
from bids_painpredict.models.training import Training
from bids_painpredict.settings import Analysis
from bids_painpredict.study import Array, Run, Study
from bids_painpredict.targets.kind import TargetKind


@dataclass(frozen=True, eq=False)
class Signature(FeatureSet):
    weights: Array  # (voxels,)

    name = "signature"
    signals = "weighted sum"
    needs_same_voxels = True

    @classmethod
    def fault(cls, study: Study, kind: TargetKind, analysis: Analysis) -> str | None:
        if cause := without_shared_voxels(study):
            return f"--signature needs voxels on one grid, but {cause}."
        if design_of(study).one_target_per_person or kind.outputs > 1:
            return "--signature scores ratings or two classes within a scan. Leave it out."
        return None

    def series(self, study: Study, run: Run) -> Array:
        assert run.voxels is not None
        voxels, weights = run.voxels(), self.weights * self.included[run.atlas.voxel_regions]
        return np.asarray(weights.astype(voxels.dtype) @ voxels)[:, None]


@dataclass(frozen=True, eq=False, kw_only=True)
class SignatureRecipe(BrainLearner):
    name: str
    weights: Array = field(repr=False)

    role = "signature"

    @property
    def label(self) -> tuple[str, str]:
        return Signature.name, self.name

    @property
    def feature_set(self) -> type[FeatureSet]:
        return Signature

    @property
    def loaded_machine(self) -> Machine:
        return SIGNATURE

    def extractors(self, training: Training) -> list[FeatureSet]:
        sampling = training.design.sampling(training.window, Signature.signals)
        make = partial(Signature, training.included, sampling, self.weights)
        return [self.memo.get((self, training.study, sampling), make)]
