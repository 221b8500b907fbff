"""Which models and baselines a group analysis fits. Every refusal comes before any work."""

from dataclasses import replace
from itertools import product
from typing import Any

from bids_painpredict.designs.registry import design_of
from bids_painpredict.errors import UsageError
from bids_painpredict.inputs.ratings.targets import Targets, read_measures, with_parsed_column
from bids_painpredict.inputs.signatures import load_signatures
from bids_painpredict.inputs.tables import find_column
from bids_painpredict.machines.registry import load_machine
from bids_painpredict.models.baselines.combined import Combined
from bids_painpredict.models.baselines.registry import BASELINES, JOINED
from bids_painpredict.models.features.exclusion import included_regions
from bids_painpredict.models.features.registry import load_feature_set
from bids_painpredict.models.features.signature import SignatureRecipe
from bids_painpredict.models.learner import Learner
from bids_painpredict.models.memo import Memo
from bids_painpredict.models.recipe import BrainLearner, Recipe
from bids_painpredict.settings import Analysis, Signals


def prepare(targets: Targets, analysis: Analysis) -> tuple[Targets, Analysis]:
    """Read the analysis's own inputs into the study, and settle the defaults that depend on it."""
    study = targets.study
    column = analysis.stimulus_column and find_column(study.samples, analysis.stimulus_column)
    if column and column != "rating":
        study = with_parsed_column(study, column)
        analysis = replace(analysis, stimulus_column=column)
    if analysis.measures:
        study = replace(study, measures=read_measures(analysis.measures, study.participants))
    if not analysis.features:
        analysis = replace(analysis, features=(_default_features(targets, analysis),))
    included_regions(study.atlas, analysis.exclude_regions)
    return replace(targets, study=study), analysis


def _default_features(targets: Targets, analysis: Analysis) -> str:
    if analysis.measures:
        return "measures"
    if any(load_machine(machine).needs_voxels for machine in analysis.machine):
        return "voxels"
    by_label = targets.kind.names not in ((), ("low", "high"))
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
