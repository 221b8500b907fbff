"""The learners that read the brain: a user's recipe, and a published signature."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import cycle
from typing import Any, ClassVar

import numpy as np

from bids_painpredict.designs.catalogue import design_of
from bids_painpredict.errors import UsageError
from bids_painpredict.machines.registry import load_machine, machine_name
from bids_painpredict.machines.tuning import Rescaling
from bids_painpredict.memo import Memo
from bids_painpredict.models.anchor import NO_LEVEL, Anchor, no_pain, rows_within
from bids_painpredict.models.ensemble import fit_scales
from bids_painpredict.models.features.by_name import load_feature_set
from bids_painpredict.models.features.feature_set import FeatureSet
from bids_painpredict.models.features.fixed_sets import Signature
from bids_painpredict.models.gram_model import size_fault
from bids_painpredict.models.learner import Learner
from bids_painpredict.models.model import (
    BrainModel,
    Model,
    Pattern,
)
from bids_painpredict.models.pipeline import Pipeline, fit_pipeline
from bids_painpredict.models.steps import (
    RemoveRatingResponse,
)
from bids_painpredict.models.training import Training
from bids_painpredict.settings import Analysis, Signals
from bids_painpredict.signals.scaling import centre_within
from bids_painpredict.study import Array, Study
from bids_painpredict.target_kinds import target_kind

# The machines that learn the same from any coordinates that keep the samples' inner products.
ROTATION_INVARIANT = (
    *("nu-method", "landweber", "kernel-ridge", "ridge", "gaussian-process"),
    *("svr", "rvr", "svm", "kernel-fisher", "logistic", "lasso-pcr"),
)


@dataclass(frozen=True, eq=False, kw_only=True)
class BrainLearner(Learner):
    """Chooses features, fits a pipeline to them, and anchors the model if its runs need that."""

    can_anchor: ClassVar[bool] = True

    @property
    @abstractmethod
    def feature_set(self) -> type[FeatureSet]: ...

    @property
    @abstractmethod
    def pipeline(self) -> Pipeline: ...

    @property
    def circular(self) -> bool:
        return self.feature_set.circular

    @property
    def selects(self) -> bool:
        """Whether the targets choose its features, so that each column needs a fit of its own."""
        if self.feature_set.has_scales and not self.pipeline.is_linear_spectral:
            return True
        by_features = self.feature_set.selects_in_each_fold or self.circular
        return by_features or bool(self.analysis.keep_features)

    @property
    def survives_fork(self) -> bool:
        return self.pipeline.is_spectral

    @property
    def anchors(self) -> bool:
        return self.can_anchor and not self.analysis.preset

    def fault(self, study: Study) -> str | None:
        fault = self.feature_set.fault(study, self.kind, self.analysis)
        design, pipeline = design_of(study), self.pipeline
        takes_gram = pipeline.takes_gram(
            pipeline.step_names(self.feature_set.steps(design), design)
        )
        return fault or size_fault(self.feature_set, study, self.analysis, takes_gram)

    def level_fault(self, study: Study, targets: Array) -> str | None:
        if design_of(study).keeps_level(self.feature_set.signals):
            return None
        everyone = self.training(study, np.arange(len(targets)), targets[:, None])
        return None if self.anchors and everyone.pain_free is not None else NO_LEVEL

    def extractors(self, training: Training) -> list[FeatureSet]:
        """The features that training chooses: one set for all columns of targets, or one each."""
        return self.feature_set.learn(training)

    def fit_one(self, training: Training) -> BrainModel:
        # One fit serves the model's own row, and those that join it to a baseline.
        key = self, training.key
        (extractor,) = self.extractors(training)
        model = training.fold_memo.get(key, partial(self.fit_on, training, extractor))
        if self.conditions is None or self.role != "model":
            return model
        return training.fold_memo.get((*key, Pattern), partial(with_pattern, model, training))

    def fit_columns(self, training: Training) -> list[Model]:
        if training.targets.shape[1] == 1:
            return [self.fit_one(training)]
        extractors = self.extractors(training)
        if not self.selects:
            return [self.fit_on(training, extractors[0])]
        return list(map(self.fit_on, training.by_column(), cycle(extractors)))

    def fit_on(self, training: Training, extractor: FeatureSet) -> BrainModel:
        """The model of all of the training's columns, on features that are already chosen."""
        if scales := extractor.scales(training):
            model = fit_scales(self.pipeline, training, extractor, scales)
        else:
            model = fit_pipeline(self.pipeline, training, extractor)
        if self.anchors and not training.design.keeps_level(extractor.signals):
            model = _with_anchor(model, training)
        memo = Memo() if training.targets.shape[1] == 1 else None
        return replace(model, memo=memo, is_blind=training.is_blind)


@dataclass(frozen=True, eq=False, init=False)
class Recipe(BrainLearner):
    """A feature set, a machine and their options, checked when it is made.

    Parameters
    ----------
    features : str, optional
        A name of `--features`. By default the one in `analysis`, or else "clusters".
    machine : str or scikit-learn estimator, optional
        A name of `--machine`, or an estimator. By default the one in `analysis`.
    analysis : Analysis, optional
    signals : Signals, optional
        Its `min_cluster_mm3` and `min_correlation` make the clusters.
    classes : int or sequence of str, optional
        How many classes there are, or their names. With none, the target is a number.

    Raises
    ------
    UserError
        If a name is unknown, or the parts contradict each other.
    """

    features: str
    machine: Any

    role = "model"

    def __init__(
        self,
        features: str | None = None,
        machine: Any = None,
        analysis: Analysis | None = None,
        signals: Signals | None = None,
        classes: int | Sequence[str] = 0,
        **shared: Any,
    ) -> None:
        analysis = analysis or Analysis()
        chosen = analysis.machine != Analysis.machine or analysis.preset
        machine = _settled("machine", machine, analysis.machine if chosen else (), "nu-method")
        features = _settled("features", features, analysis.features, "clusters")
        kernel = analysis.kernel or load_feature_set(features).kernel
        shared.setdefault("kind", target_kind(classes))
        analysis = replace(analysis, kernel=kernel)
        super().__init__(analysis=analysis, signals=signals or Signals(), **shared)
        object.__setattr__(self, "features", features)
        object.__setattr__(self, "machine", machine)
        self._refuse_misfits()

    def _refuse_misfits(self) -> None:
        machine, option = self.pipeline.machine, f"--machine {self.label[1]}"
        if self.kind.classifies and not machine.classifies:
            raise UsageError(
                f"{option} does not classify. Choose another, such as svm or logistic."
            )
        if not self.kind.classifies and not machine.regresses:
            raise UsageError(
                f"{option} only classifies. Give --target-column or --rating-threshold."
            )
        if self.feature_set.signals != "voxels" and machine.needs_voxels:
            raise UsageError(f"{option} penalises neighbouring voxels. Give --features voxels.")

    @property
    def label(self) -> tuple[str, str]:
        return self.features, machine_name(self.machine)

    @cached_property
    def feature_set(self) -> type[FeatureSet]:
        return load_feature_set(self.features)

    @property
    def pipeline(self) -> Pipeline:
        is_invariant = isinstance(self.machine, str) and self.machine in ROTATION_INVARIANT
        return Pipeline(load_machine(self.machine), self.analysis, self.kind, is_invariant)

    def fault(self, study: Study) -> str | None:
        fault = super().fault(study)
        if self.pipeline.machine.needs_voxels:
            return fault or study.atlas.neighbour_fault(f"--machine {self.label[1]}")
        return fault


def _settled(name: str, given: Any, listed: Sequence[Any], default: str) -> Any:
    """What the recipe was given, or else what its analysis lists. The two must not differ."""
    if given is None:
        if len(listed) > 1:
            raise UsageError(f"The analysis lists several {name}, and a Recipe has one. Name it.")
        return listed[0] if listed else default
    if listed and given not in listed:
        raise UsageError(
            f"The Recipe has {name} {given}, but its analysis or preset has "
            f"{', '.join(map(str, listed))}. Leave out one of the two."
        )
    return given


@dataclass(frozen=True, eq=False, kw_only=True)
class SignatureRecipe(BrainLearner):
    """A published weight map. Training only puts its response on the target's scale."""

    name: str
    digest: str

    role = "signature"

    @property
    def label(self) -> tuple[str, str]:
        return Signature.name, self.name

    @property
    def learns_pattern(self) -> bool:
        return self.kind.classifies

    @property
    def feature_set(self) -> type[FeatureSet]:
        return Signature

    @property
    def pipeline(self) -> Pipeline:
        # Other classes come in the order of the alphabet, which says nothing about pain.
        return Pipeline(Rescaling(keeps_sign=self.kind.is_ordered), self.analysis, self.kind)

    def extractors(self, training: Training) -> list[FeatureSet]:
        sampling = training.design.sampling(training.window, Signature.signals)
        make = partial(Signature, training.included, sampling, self.digest)
        return [self.memo.get((self, training.study, sampling), make)]


def _with_anchor(model: BrainModel, training: Training) -> BrainModel:
    """The model with an anchor, if the training runs have a pain-free stretch."""
    study, rows, stretches = training.study, training.rows, training.pain_free
    if stretches is None:
        return model
    resting = np.isin(rows, rows_within(stretches, study, rows))
    if not resting.any():
        return model
    if model.kind.classifies:
        usual = model.unanchored(study, rows[resting]).mean(axis=0)
        return replace(model, anchor=Anchor(stretches, usual))
    resting_mean = training.y[resting].mean(axis=0).ravel()
    # Permuted targets are no ratings, so nothing is too low to predict.
    floor = None if training.refit == "permutation" else min(no_pain(study), training.targets.min())
    return replace(model, anchor=Anchor(stretches, resting_mean, floor), mean_offset=resting_mean)


def with_pattern(model: BrainModel, training: Training) -> BrainModel:
    """The model with the pain pattern of its training data, where its target has one."""
    if model.pattern or training.kind.outputs > 1 or model.extractor.circular:
        return model
    extractor = model.extractor.for_pattern(training.study)
    groups = extractor.batch(training, np.empty((1, 0))).groups
    y = centre_within(training.y[:, 0, 0], groups)
    pattern = Pattern.fit(extractor, training.study, training.rows, y)
    if step := RemoveRatingResponse.along(extractor.rating_response(training.study, training.rows)):
        pattern = replace(pattern, slopes=step.apply(pattern.slopes[None])[0])
    return replace(model, pattern=pattern)
