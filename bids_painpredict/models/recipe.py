"""Recipes: features, steps and a machine."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import cycle
from typing import Any, ClassVar

import numpy as np

from bids_painpredict.designs.design import Design
from bids_painpredict.designs.registry import design_of
from bids_painpredict.errors import UsageError
from bids_painpredict.machines.predictor import Predictor
from bids_painpredict.machines.registry import load_machine, machine_name
from bids_painpredict.machines.screening import edges_among
from bids_painpredict.machines.tuning import Fit, Machine, Problem
from bids_painpredict.models.anchor import NO_LEVEL, Anchor, no_pain, rows_within
from bids_painpredict.models.features.feature_set import FeatureSet
from bids_painpredict.models.features.registry import load_feature_set
from bids_painpredict.models.learner import Learner, each_column
from bids_painpredict.models.memo import Memo
from bids_painpredict.models.model import BrainModel, Model, surviving_columns
from bids_painpredict.models.span.choice import BLIND_TO_ROTATION, size_fault, span_for
from bids_painpredict.models.span.model import SpanModel
from bids_painpredict.models.steps import (
    STEPS,
    Batch,
    KeepStrongest,
    default_steps,
    paper_steps,
)
from bids_painpredict.models.training import Training
from bids_painpredict.settings import Analysis, Signals
from bids_painpredict.study import Array, Study, fingerprint
from bids_painpredict.study.scales import NO_SCALE
from bids_painpredict.targets.registry import target_kind

GROUPED_INNER_FOLDS = "grouped inner folds"


@dataclass(frozen=True, eq=False, kw_only=True)
class BrainLearner(Learner):
    """Extracts a feature set, passes it through its steps, and fits a machine."""

    can_anchor: ClassVar[bool] = True

    @property
    @abstractmethod
    def feature_set(self) -> type[FeatureSet]: ...

    @property
    @abstractmethod
    def loaded_machine(self) -> Machine: ...

    @property
    def circular(self) -> bool:
        return self.feature_set.circular

    def fault(self, study: Study) -> str | None:
        fault = self.feature_set.fault(study, self.kind, self.analysis)
        takes_gram = self.takes_gram(design_of(study))
        return fault or size_fault(self.feature_set, study, self.analysis, takes_gram)

    def step_names(self, design: Design) -> list[str]:
        if self.analysis.preset:
            names = paper_steps(self.kind)
        else:
            names = default_steps(self.feature_set.steps(design), design, self.kind)
        return [n for n in names if n != KeepStrongest.name or self.analysis.keep_features]

    def takes_gram(self, design: Design) -> bool:
        """Whether it learns the same from any coordinates that keep the inner products."""
        needs_features = any(STEPS[n].acts_on == "features" for n in self.step_names(design))
        return self.blind_to_rotation and not needs_features

    @property
    def blind_to_rotation(self) -> bool:
        return False

    def level_fault(self, study: Study, targets: Array) -> str | None:
        if design_of(study).keeps_level(self.feature_set.signals):
            return None
        everyone = self.training(study, np.arange(len(targets)), targets[:, None])
        return None if self.anchors and everyone.pain_free(0) is not None else NO_LEVEL

    @property
    def anchors(self) -> bool:
        return self.can_anchor and not self.analysis.preset

    def extractors(self, training: Training) -> list[FeatureSet]:
        """One for all columns of targets, or one for each."""
        return self.feature_set.learn(training)

    def fit_columns(self, training: Training) -> list[Model]:
        if training.targets.shape[1] == 1:
            return [self.fit_one(training)]
        extractors, columns = self.extractors(training), each_column(training)
        if len(extractors) == 1 and not self.analysis.keep_features:
            return [fit_pipeline(self, training, extractors[0])]
        return list(map(partial(fit_pipeline, self), columns, cycle(extractors)))

    def fit_one(self, training: Training) -> BrainModel:
        """One fit serves the model's own row, and those that join it to a baseline."""
        key = self, training.hurry, fingerprint(training.rows, training.targets)
        (extractor,) = self.extractors(training)
        return training.fold_memo.get(key, partial(fit_pipeline, self, training, extractor))


def fit_pipeline(learner: BrainLearner, training: Training, extractor: FeatureSet) -> BrainModel:
    """Extract the training features, pass them through every step, and fit the machine.

    Far more features than samples give way to coordinates with the same inner products. The steps
    that act on each feature by itself are then part of those coordinates.
    """
    study, rows, names = training.study, training.rows, learner.step_names(training.design)
    on_each = [name for name in names if STEPS[name].acts_on == "each feature"]
    span = span_for(training, extractor, on_each) if learner.takes_gram(training.design) else None
    batch = training.batch((span or extractor).extract(study, rows), extractor)
    width, steps, steps_run = batch.x.shape[1], [], []
    if span and span.rows is rows:
        batch = replace(batch, centred_within=span.groups)
    for name in names:
        if span and name in on_each:
            steps_run += [step.name for step in span.steps if step.name == name]
            continue
        step, changed = STEPS[name].fit(batch)
        steps += [step] if step else []
        steps_run += [name] if changed is not batch else []
        batch = changed

    fit = Fit(Predictor(np.zeros(batch.offset.size)))
    if batch.x.shape[1]:
        columns = None if span else surviving_columns(steps, width)[-1]
        machine = learner.loaded_machine
        fit = machine.fit(_problem(machine, training, extractor, batch, columns))
    model = BrainModel(
        extractor,
        steps,
        fit.predictor.rescaled(batch.gain.ravel(), batch.offset.ravel()),
        fit.tuning,
        [*fit.approximations, *([GROUPED_INNER_FOLDS] if training.groups_inner_folds else [])],
        steps_run=steps_run,
        memo=Memo() if training.targets.shape[1] == 1 else None,
        kind=learner.kind,
        level=0.0 if learner.kind.classifies else batch.offset.ravel(),
        scale=NO_SCALE if learner.analysis.preset else training.scale,
    )
    if span:
        groups, exact = batch.centred_within or [], learner.analysis.exact
        model = SpanModel(**vars(model), span=span, rows=rows, groups=groups, exact=exact)
    if training.design.keeps_level(extractor.signals) or not learner.anchors:
        return model
    return _anchored(model, training)


def _problem(
    machine: Machine, training: Training, extractor: FeatureSet, batch: Batch, columns: Array | None
) -> Problem:
    """`columns` are the extracted features that the batch's stand for, if they do."""
    atlas, parts = training.study.atlas, extractor.sampling.parts
    regions = edges = None
    if columns is not None and (owners := extractor.signal_regions(atlas)) is not None:
        regions = owners[columns // parts]
    if columns is not None and machine.needs_voxels:
        inside = np.flatnonzero(extractor.included[atlas.voxel_regions])
        pairs = edges_among(atlas.grid.edges, inside, len(atlas.voxel_regions))
        # Each part of a voxel's signal borders on the same part of its neighbours'.
        pairs = (pairs[..., None] * parts + np.arange(parts)).reshape(2, -1)
        edges = edges_among(pairs, columns, len(inside) * parts)
    inner = training.inner_fold
    order = slice(None) if (np.diff(inner) >= 0).all() else np.argsort(inner, kind="stable")
    return Problem(
        batch.x[order],
        batch.y[order],
        inner[order],
        training.machine_options,
        classify=training.kind.classifies,
        feature_regions=regions,
        feature_edges=edges,
    )


def _anchored(model: BrainModel, training: Training) -> BrainModel:
    study, rows, columns = training.study, training.rows, training.targets.shape[1]
    anchors: list[Anchor | None] = [None] * columns
    level = np.zeros((columns, model.kind.outputs)) + np.reshape(model.level, (-1, 1))
    for column in range(columns):
        if (stretches := training.pain_free(column)) is None:
            continue
        if not (resting := np.isin(rows, rows_within(stretches, study, rows))).any():
            continue
        if model.kind.classifies:
            usual = model.decide(study, rows[resting])[:, column].mean(axis=0)
            anchors[column] = Anchor(stretches, usual)
        else:
            level[column] = training.y[resting, column].mean(axis=0)
            least = min(no_pain(study), training.targets.min())
            anchors[column] = Anchor(stretches, level[column], least)
    # What it remembers of its values is from before the anchor.
    memo = model.memo and Memo()
    return replace(model, anchors=anchors, level=level.ravel(), memo=memo)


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
        shared = {"kind": target_kind(classes)} | shared
        super().__init__(analysis=analysis, signals=signals or Signals(), **shared)
        chosen = analysis.machine != Analysis.machine or analysis.preset
        machine = _settled("machine", machine, analysis.machine if chosen else (), "nu-method")
        features = _settled("features", features, analysis.features, "clusters")
        object.__setattr__(self, "features", features)
        object.__setattr__(self, "machine", machine)
        self._refuse_misfits()

    def _refuse_misfits(self) -> None:
        loaded, option = self.loaded_machine, f"--machine {self.label[1]}"
        if self.kind.classifies and not loaded.classifies:
            raise UsageError(
                f"{option} does not classify. Choose another, such as svm or logistic."
            )
        if not self.kind.classifies and not loaded.regresses:
            raise UsageError(
                f"{option} only classifies. Give --target-column or --rating-threshold."
            )
        if self.feature_set.signals != "voxels" and loaded.needs_voxels:
            raise UsageError(f"{option} penalises neighbouring voxels. Give --features voxels.")

    @property
    def label(self) -> tuple[str, str]:
        return self.features, machine_name(self.machine)

    @cached_property
    def feature_set(self) -> type[FeatureSet]:
        return load_feature_set(self.features)

    @property
    def loaded_machine(self) -> Machine:
        return load_machine(self.machine)

    @property
    def blind_to_rotation(self) -> bool:
        return isinstance(self.machine, str) and self.machine in BLIND_TO_ROTATION

    def fault(self, study: Study) -> str | None:
        fault = super().fault(study)
        if self.loaded_machine.needs_voxels:
            return fault or study.atlas.neighbour_fault(f"--machine {self.label[1]}")
        return fault


def _settled(name: str, given: Any, listed: Sequence[Any], default: str) -> Any:
    """The recipe's own choice, or the analysis's. The two must not differ."""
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
