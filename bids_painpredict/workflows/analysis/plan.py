"""Which models and baselines a group analysis fits. Every refusal comes before any work."""

from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

from bids_painpredict.errors import UsageError
from bids_painpredict.inputs.ratings.targets import Targets, read_measures, with_parsed_column
from bids_painpredict.inputs.scans.atlases import sample_map
from bids_painpredict.inputs.tables import find_column
from bids_painpredict.machines.registry import load_machine
from bids_painpredict.models.features import VOXEL_FEATURES
from bids_painpredict.models.recipe import Recipe, shared_confounds
from bids_painpredict.models.selection import included_regions
from bids_painpredict.settings import Analysis, Signals
from bids_painpredict.study import Study

MOST_FEATURE_VALUES = 500_000_000


@dataclass(frozen=True, eq=False)
class Row:
    """A row of the summary. One with a `reason` lacks its inputs, and is n/a."""

    recipe: Recipe
    kind: str
    reason: str | None = None

    @property
    def uses_brain_alone(self) -> bool:
        return self.kind in ("model", "signature")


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
    spatial = any(load_machine(name).needs_voxels for name in analysis.machine)
    if targets.study.design == "none" and not spatial:
        return "connectivity" if len(targets.study.atlas.regions) > 1 else "regions"
    if without_shared_voxels(targets.study):
        return "regions"
    by_label = targets.classes not in ((), ("low", "high"))
    return "voxels" if spatial or by_label else "clusters"


def plan_rows(targets: Targets, analysis: Analysis, signals: Signals) -> list[Row]:
    base = Recipe(analysis=analysis, signals=signals, classes=len(targets.classes))
    faults = [_feature_fault(name, targets, analysis) for name in analysis.features]
    faults += [_machine_fault(name, targets, analysis) for name in analysis.machine]
    if analysis.folds == "run" and targets.study.design == "none":
        faults.append("A person's runs share one target, so --folds run cannot test it.")
    if analysis.signature and (fault := without_shared_voxels(targets.study)):
        faults.append(f"--signature needs voxels on one grid, but {fault}.")
    if analysis.signature and (targets.study.design == "none" or len(targets.classes) > 2):
        faults.append("--signature scores ratings or two classes within a scan. Leave it out.")
    if any(faults):
        raise UsageError("\n".join(filter(None, faults)))
    rows = [
        Row(replace(base, features=features, machine=machine), "model")
        for features, machine in product(analysis.features, analysis.machine)
        if features == "voxels" or not load_machine(machine).needs_voxels
    ]
    rows += _signatures(base, targets.study)
    baselines = baseline_rows(base, targets.study)
    first_of_each = {row.recipe.features: row.recipe for row in reversed(rows)}
    combined = [
        Row(replace(recipe, covariate=baseline.recipe.covariate), "combined")
        for baseline in baselines
        if baseline.recipe.machine == "linear" and not baseline.reason
        for recipe in reversed(first_of_each.values())
        if not recipe.circular
    ]
    return rows + baselines + combined


def baseline_rows(base: Recipe, study: Study) -> list[Row]:
    def row(machine: str, covariate: str | None, reason: str | None, features: str = "none") -> Row:
        recipe = replace(base, features=features, machine=machine, covariate=covariate)
        return Row(recipe, "baseline", reason)

    no_time = "One target per person has no course in time." if study.design == "none" else None
    no_nuisance = None if shared_confounds(study) else "Not every run has nuisance signals."
    column = base.analysis.stimulus_column
    no_stimulus = None
    if not column:
        no_stimulus = "No --stimulus-column was given."
    elif column == "rating" or column not in study.samples or study.samples[column].isna().all():
        no_stimulus = f'The samples have no stimulus values in a column "{column}".'
        if study.design == "continuous":
            no_stimulus += " Give --stimulus-column at the participant level too."
    # A baseline keeps its own tuning: the options for the brain's features would not suit it.
    base = replace(base, analysis=replace(base.analysis, sigmas=(), keep_features=None))
    return [
        row("mean-rating", None, None),
        row("mean-curve", "clock", no_time),
        row("nu-method", None, no_nuisance, features="nuisance"),
        row("linear", "clock", no_time),
        row("linear", "stimulus", no_stimulus),
    ]


def _signatures(base: Recipe, study: Study) -> list[Row]:
    def name(path: Path) -> str:
        return path.name.removesuffix(".gz").removesuffix(".nii")

    paths = base.analysis.signature
    if len(set(map(name, paths))) < len(paths):
        raise UsageError("Two --signature maps have the same file name. Rename one.")
    recipe = replace(base, features="signature")
    return [
        Row(
            replace(recipe, machine=name(path), signature=sample_map(path, study.atlas)),
            "signature",
        )
        for path in paths
    ]


def without_shared_voxels(study: Study) -> str | None:
    if study.runs[0].voxels is None:
        return "the input was parcel series"
    return "each person has an atlas of their own" if study.has_personal_atlases else None


def _feature_fault(name: str, targets: Targets, analysis: Analysis) -> str | None:
    study = targets.study
    regions = int(included_regions(study.atlas, analysis.exclude_regions).sum())
    fault = without_shared_voxels(study) if name in VOXEL_FEATURES else None
    if name == "own-clusters" and study.runs[0].voxels:
        fault = None
    if fault:
        return f"--features {name} needs voxels on one grid, but {fault}. Choose regions."
    if name.endswith("clusters") and (study.design == "none" or len(targets.classes) > 2):
        return f"--features {name} needs ratings or two classes within a scan. Choose voxels."
    if name == "measures" and study.design != "none":
        return "--features measures has one value per person, so it needs --target-participants."
    if name == "connectivity" and regions < 2:
        return "--features connectivity needs two regions or more. Choose another --atlas."
    count = {"voxels": len(study.atlas.voxel_regions), "connectivity": regions**2 // 2}.get(name, 0)
    if count * len(study.run_of_row) > MOST_FEATURE_VALUES:
        return (
            f"--features {name} would hold {count:,} values for each of {len(study.run_of_row):,} "
            f"samples, past the limit of {MOST_FEATURE_VALUES:,} in all. Give a coarser --atlas."
        )
    return None


def _machine_fault(name: str, targets: Targets, analysis: Analysis) -> str | None:
    machine = load_machine(name)
    if targets.classes and not machine.classifies:
        return f"--machine {name} does not classify. Choose another, such as svm or logistic."
    if not targets.classes and not machine.regresses:
        return f"--machine {name} only classifies. Give --target-column or --rating-threshold."
    if machine.needs_voxels and "voxels" not in analysis.features:
        return f"--machine {name} penalises neighbouring voxels. Give --features voxels."
    return None
