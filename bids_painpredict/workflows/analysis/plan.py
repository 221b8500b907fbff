"""Which models and baselines a group analysis fits. Every refusal comes before any work."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import Any

from bids_painpredict.designs.registry import design_of
from bids_painpredict.errors import DataError, UsageError
from bids_painpredict.evaluation.contrasts import NO_LEVEL
from bids_painpredict.evaluation.folds import (
    Fold,
    make_folds,
    names_a_column,
    refuse_uniform_training,
)
from bids_painpredict.evaluation.statistic import Statistic
from bids_painpredict.inputs.ratings.targets import (
    Targets,
    fold_labels,
    read_measures,
)
from bids_painpredict.inputs.signatures import load_signatures
from bids_painpredict.inputs.tables import same_label
from bids_painpredict.machines.registry import load_machine
from bids_painpredict.models.baselines.combined import Combined
from bids_painpredict.models.baselines.registry import BASELINES, JOINED
from bids_painpredict.models.features.exclusion import included_regions
from bids_painpredict.models.features.registry import load_feature_set
from bids_painpredict.models.features.signature import SignatureRecipe
from bids_painpredict.models.learner import Learner
from bids_painpredict.models.memo import Memo
from bids_painpredict.models.recipe import BrainLearner, Recipe
from bids_painpredict.settings import Analysis, Settings, Signals

ONLY_BETWEEN_RUNS = "The target varies only between runs, and these signals have no level there."


def prepare(targets: Targets, settings: Settings) -> tuple[Targets, Analysis]:
    """Read the measures into the study, and settle the defaults that depend on the data."""
    study, analysis = targets.study, settings.analysis
    if analysis.measures:
        study = replace(study, measures=read_measures(analysis.measures, study.participants))
        _refuse_target_among_measures(replace(targets, study=study), settings)
    if not analysis.features:
        analysis = replace(analysis, features=(_default_features(targets, analysis),))
    included_regions(study.atlas, analysis.exclude_regions)
    return replace(targets, study=study), analysis


def _refuse_target_among_measures(targets: Targets, settings: Settings) -> None:
    study, name = targets.study, settings.target.target_participants
    if study.measures is None or not name:
        return
    for column, values in study.measures.iloc[study.person_of_row].items():
        is_copy = targets.kind.is_copy(values.to_numpy(), targets.values)
        if is_copy or same_label(column) == same_label(name):
            raise DataError(
                f'Column "{column}" of {settings.analysis.measures} is the target "{name}" itself, '
                "so it would predict it perfectly. Remove the column from that table."
            )


def _default_features(targets: Targets, analysis: Analysis) -> str:
    if analysis.measures:
        return "measures"
    if any(load_machine(machine).needs_voxels for machine in analysis.machine):
        return "voxels"
    by_label = not targets.kind.is_ordered
    return design_of(targets.study).default_features(targets.study, by_label)


def plan_rows(targets: Targets, analysis: Analysis, signals: Signals) -> list[Learner]:
    """The models, the signatures, the baselines, and each baseline with the brain added."""
    study = targets.study
    shared: dict[str, Any] = {"analysis": analysis, "signals": signals, "memo": Memo()}
    shared["classes"] = targets.kind.names
    has_voxels = any(load_feature_set(name).signals == "voxels" for name in analysis.features)
    models: list[BrainLearner] = [
        Recipe(features, machine, **shared)
        for features, machine in product(analysis.features, analysis.machine)
        # Beside voxels, other features simply go without the machines that need them.
        if load_feature_set(features).signals == "voxels"
        or not (has_voxels and load_machine(machine).needs_voxels)
    ]
    faults = [model.fault(study) for model in models]
    if any(faults):
        raise UsageError("\n".join(dict.fromkeys(filter(None, faults))))
    models += [
        SignatureRecipe(name=signature.name, digest=signature.digest, **shared)
        for signature in load_signatures(analysis.signature).maps
    ]
    first_of_each: dict[str, BrainLearner] = {}
    for model in models:
        first_of_each.setdefault(model.label[0], model)
    combined = [
        Combined.of(baseline, model)
        for baseline in (kind(**shared) for kind in JOINED)
        for model in first_of_each.values()
        if not (baseline.fault(study) or model.fault(study) or model.circular)
    ]
    return [*models, *(kind(**shared) for kind in BASELINES.values()), *combined]


def plan_folds(targets: Targets, settings: Settings) -> list[Fold]:
    study, analysis = targets.study, settings.analysis
    labels = []
    if names_a_column(analysis.folds):
        labels = fold_labels(study, settings.bids_dir, analysis.folds)
    folds = make_folds(study, analysis, labels)
    refuse_uniform_training(folds, targets.values, study, analysis.folds)
    return folds


def unanswerable(learners: Sequence[Learner], statistic: Statistic) -> dict[Learner, str]:
    """The rows that cannot be scored, and why. It stops if no model of the brain is left."""
    study = statistic.study
    if statistic.personal and statistic.across_people:
        raise UsageError(
            "The target varies only between people, so a person's own runs cannot teach it. Hold "
            "people out with other --folds."
        )
    reasons = {each: fault for each in learners if (fault := each.fault(study))}
    if not statistic.varies_only_between_runs:
        return reasons
    fault = f"{ONLY_BETWEEN_RUNS} {NO_LEVEL}"
    for learner in learners:
        if learner not in reasons and not learner.keeps_level(study, statistic.targets):
            reasons[learner] = fault if learner.uses_brain_alone else ONLY_BETWEEN_RUNS
    if all(each in reasons for each in learners if each.role == "model"):
        raise UsageError(fault)
    return reasons
