"""What an analysis keeps: its final models, tables, maps and record, and then its report."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from bids_painpredict import __version__
from bids_painpredict.designs.catalogue import design_of
from bids_painpredict.designs.design import Sampling
from bids_painpredict.evaluation.estimates import Estimate, prediction_margin
from bids_painpredict.evaluation.scores import Scores
from bids_painpredict.evaluation.statistic import Statistic, first_rows, rated_rows
from bids_painpredict.machines.registry import MACHINES, machine_name
from bids_painpredict.models.features.multiscale import BUNDLED_PRIOR, PRIOR
from bids_painpredict.models.model import BrainModel
from bids_painpredict.models.recipe import Recipe, with_pattern
from bids_painpredict.outputs.analysis_record import AnalysisRecord, AtlasRecord, TrainingSample
from bids_painpredict.outputs.description import describe_dataset, write_participants
from bids_painpredict.outputs.model_files import SavedModel, load_model
from bids_painpredict.outputs.pool import study_folders
from bids_painpredict.outputs.results import (
    FORMAT_VERSION,
    RECORD,
    MapSidecar,
    Results,
    model_entities,
)
from bids_painpredict.outputs.writing import plain, write_json, write_map
from bids_painpredict.parallel import run_jobs
from bids_painpredict.questions.map_tables import component_names
from bids_painpredict.questions.question import Answer, Scored
from bids_painpredict.questions.score_tables import listed_rows
from bids_painpredict.report.page import link_participant_pages
from bids_painpredict.report.words import rating_scale
from bids_painpredict.signals.image_sizes import typical_size
from bids_painpredict.signals.resampling import Resampler, smoothed
from bids_painpredict.signals.shared_voxels import SharedVoxels
from bids_painpredict.study import Array, Atlas, Study, groups_of
from bids_painpredict.study.spaces import Grid, nifti_image
from bids_painpredict.workflows.comparability import peaks_of
from bids_painpredict.workflows.plan import Plan

ANCHORED = "The model then shifts each run to fit its pain-free stretch."
MAX_RUNS_SIZED = 100  # enough to know the images' typical size


@dataclass(frozen=True, eq=False)
class Findings:
    """A finished analysis, before anything is written."""

    plan: Plan
    scored: Scored
    answers: Sequence[Answer]
    models: Mapping[str, SavedModel]  # by their files' entities
    checkpoints: Sequence[Path]  # of permutations; obsolete once the results are stored


class SignatureSidecar(MapSidecar, frozen=True):
    applies_to: str
    intercept: float | list[float]
    anchor: str = ""


def fit_final_models(scored: Scored, plan: Plan) -> dict[str, SavedModel]:
    """Each model fitted on everyone and, under personal folds, on each person.

    They go by the entities of their files. The first model of everyone has none.
    """
    # A circular model needs a person's ratings to predict them, so there is none to keep.
    recipes = [row for row in scored if isinstance(row, Recipe) and not row.circular]
    if not recipes:
        return {}
    statistic = scored[recipes[0]].statistic
    study = statistic.study
    owners = {"": np.concatenate(statistic.people)}
    if statistic.personal:
        for rows in statistic.people:
            name = study.participants[study.person_of_row[rows[0]]].replace("sub-", "")
            owners[f"sub-{''.join(filter(str.isalnum, name))}_"] = rows
    trained = np.concatenate([fold.train for fold in statistic.folds])
    owners = {owner: rows[np.isin(rows, trained)] for owner, rows in owners.items()}
    jobs = {
        owner + (f"{model_entities(*recipe.label)}_" if index else ""): (recipe, rows)
        for owner, rows in owners.items()
        for index, recipe in enumerate(recipes)
        if len(rows)
    }
    fitted = run_jobs(_fit, statistic, list(jobs.values()), plan.settings.execution, "final models")
    return {
        entities: _described(model, scored[recipe], rows, plan)
        for (entities, (recipe, rows)), model in zip(jobs.items(), fitted, strict=True)
    }


def _fit(statistic: Statistic, job: tuple[Recipe, Array]) -> BrainModel:
    recipe, rows = job
    training = recipe.training(statistic.study, rows, statistic.targets[rows, None])
    return with_pattern(recipe.fit_one(training), training).on_features()


def _described(model: BrainModel, scores: Scores, rows: Array, plan: Plan) -> SavedModel:
    """The model that was fitted on `rows`, with all that its file records beside it."""
    cohort, target = plan.cohort, plan.settings.target
    study, ratings = scores.statistic.study, cohort.ratings
    runs = [study.runs[index] for index in np.unique(study.run_of_row[rows])]
    people = {run.participant for run in runs}
    margin = None
    if not model.kind.classifies:
        units = study.person_of_row if len(people) > 1 else study.run_of_row
        errors = np.abs(scores.statistic.targets - scores.validation.decisions[:, 0])[rows]
        margin = prediction_margin([errors[unit] for unit in rated_rows(units[rows], errors)])
    peaks = [peak for name, peak in peaks_of(study).items() if name in people]
    return SavedModel(
        model,
        scores.learner.label[1],
        study.design,
        study.atlas,
        study.has_personal_atlases,
        ratings if cohort.rating_column_given else replace(ratings, rating_column=None),
        cohort.signals,
        target,
        margin,
        tuple(sorted(digest for run in runs for digest in run.identities)),
        float(np.median(peaks)) if peaks and target.predicts_ratings else None,
        personal=len(people) == 1,
        rating_scale=study.scale,
        image_size=typical_size(runs[:: len(runs) // MAX_RUNS_SIZED + 1]),
        shared_voxels=SharedVoxels.of(study),
        training_sample=_training_sample(scores, rows, plan),
    )


def _training_sample(scores: Scores, rows: Array, plan: Plan) -> TrainingSample:
    statistic, study = scores.statistic, scores.statistic.study
    people = np.unique(study.person_of_row[rows])
    if not statistic.personal:
        score = scores.estimate(statistic.name)
    elif len(people) == 1:
        place = np.searchsorted(study.person_of_row[first_rows(statistic.people)], people[0])
        score = scores.by_person[place].estimate(statistic.name)
    else:
        score = Estimate()  # personal folds never tested a model of everyone
    return TrainingSample(
        task=plan.cohort.task,
        participants=len(people),
        samples=len(rows),
        rating_scale=rating_scale(study.scale) if plan.settings.target.predicts_ratings else "",
        folds=plan.fold_kind,
        score=tuple(plain(score)),
    )


def publish(findings: Findings) -> Results:
    """Replace the older analysis and its report at one stroke, and then draw the new report.

    So a report that fails or is interrupted costs no result.
    """
    plan, settings = findings.plan, findings.plan.settings
    describe_dataset(settings.output_dir, settings.bids_dir)
    results = Results(settings.output_dir, plan.cohort.task, settings.analysis.analysis_label)
    with results.replacing() as new:
        for answer in findings.answers:
            answer.write(new, plan.targets.study.atlas)
        for entities, saved in findings.models.items():
            if saved.machine in MACHINES:  # a scikit-learn estimator could only be a pickle
                saved.save(new.path(f"{entities}model.npz"))
                _export_signature(new, entities, saved, plan.targets.study)
        write_json(new.path(RECORD), _record(plan, findings.scored))
    write_participants(settings.output_dir)
    for path in findings.checkpoints:
        path.unlink(missing_ok=True)
    try:
        if not settings.execution.no_report:
            from bids_painpredict.report.group import write_group_report  # slow to import

            write_group_report(results)
    finally:
        link_participant_pages(settings.output_dir)
    return results


def _record(plan: Plan, scored: Scored) -> AnalysisRecord:
    """What the report and the methods text must know of the analysis. Nothing need be scored."""
    cohort, targets, settings = plan.cohort, plan.targets, plan.settings
    study, folds, analysis = targets.study, plan.fold_kind, settings.analysis
    first = next((scores for scores in scored.values() if scores.people), None)
    models = [learner for learner in scored if learner.role == "model"]
    people = first.people if first else groups_of(study.person_of_row)
    results = [result for scores in scored.values() for result in scores.validation.results]
    anchor = first.validation.anchor if first else None
    windows = {result.window for result in results if result.window}
    if analysis.signature and not windows and design_of(study).has_trial_window:
        windows = {design_of(study).window(study, np.arange(len(study.run_of_row)), analysis)}
    applied = load_model(settings.apply_model) if settings.apply_model else None
    samplings = [
        design_of(study).sampling_to_learn(window, "voxels", plan.targets.kind)
        for window in windows
    ]
    if applied:
        samplings = [applied.extractor.sampling]
    return AnalysisRecord(
        format_version=FORMAT_VERSION,
        version=__version__,
        task=cohort.task,
        design_name=study.design,
        statistic=first.statistic.name if first else "",
        classes=targets.kind.names,
        participants=tuple(study.participants[study.person_of_row[r[0]]] for r in people),
        runs=len(study.runs),
        run_names=tuple(run.name for run in study.runs),
        samples=len(listed_rows(first) if first else study.run_of_row),
        repetition_times=tuple(sorted({float(run.tr) for run in study.runs if run.tr})),
        atlas=AtlasRecord(
            study.atlas.name,
            study.atlas.space,
            study.atlas.regions,
            len(study.atlas.voxel_regions),
            study.has_personal_atlases,
        ),
        folds=folds,
        fold_count=len(plan.folds),
        applied_model=settings.apply_model.name if settings.apply_model else None,
        trial_windows=tuple(sorted(windows)),
        approximations=_approximations(plan, scored),
        left_out=tuple(cohort.left_out),
        settings=_options(plan),
        command=settings.command,
        changes=tuple(cohort.changes),
        pool={
            name: os.path.relpath(folder.resolve(), settings.output_dir.resolve())
            for name, folder in study_folders(settings.output_dir, settings.selection).items()
        },
        anchor=None if anchor is None else tuple(map(tuple, anchor.tolist())),
        applied_personal_model=plan.applied_personal_model,
        keeps_level=first.validation.keeps_level if first else True,
        across_people=design_of(study).one_target_per_person
        or bool(first and first.statistic.across_people),
        target_kind=targets.kind.name,
        kernels={model.label[0]: kernel for model in models if (kernel := model.analysis.kernel)},
        scale_subsets=any(
            model.feature_set.has_scales for model in models if isinstance(model, Recipe)
        ),
        trials_from_rest=any(sampling.from_rest for sampling in samplings),
        tuned=not first or all(r.tuning.used_targets for r in first.validation.results if r.tuning),
        unit=first.statistic.unit_name if first else "person",
        autocorrelation=first.statistic.autocorrelation if first else 0.0,
        prior=Path(analysis.prior or BUNDLED_PRIOR).name if first and _has_prior(first) else None,
        steps={model.label[0]: scored[model].validation.steps for model in models},
        rating_scale=rating_scale(study.scale),
        rescaled=cohort.rescaled,
        unshared=cohort.unshared,
        training_sample=applied.training_sample if applied else None,
    )


def _options(plan: Plan) -> dict[str, Any]:
    """Every option by its name. Of a file, only the name is kept."""
    cohort, settings, analysis = plan.cohort, plan.settings, plan.settings.analysis
    options = asdict(cohort.ratings) | asdict(cohort.signals) | asdict(settings.target)
    options |= vars(analysis) | {"max_fd": settings.selection.max_fd}
    options["machine"] = list(map(machine_name, analysis.machine))
    options["measures"] = analysis.measures and analysis.measures.name
    options["prior"] = analysis.prior and Path(analysis.prior).name
    options["signature"] = [path.name for path in analysis.signature]
    return dict(plain(options))


def _approximations(plan: Plan, scored: Scored) -> tuple[str, ...]:
    folds, analysis = plan.fold_kind, plan.settings.analysis
    results = [result for scores in scored.values() for result in scores.validation.results]
    approximations = {name for result in results for name in result.approximations}
    if folds.isdecimal() and analysis.folds == "auto" and plan.folds:
        approximations.add("groups of people held out together")
    is_refitted = any(scores.test and scores.test.refitted for scores in scored.values())
    if is_refitted and not (analysis.exact and analysis.n_permutations):
        approximations.add("faster fits in the permutation test, for observed and permuted data")
    return tuple(sorted(approximations))


def _has_prior(scores: Scores) -> bool:
    tunings = filter(None, (result.tuning for result in scores.validation.results))
    return any(PRIOR in tuning.axes.get("scale", ()) for tuning in tunings)


def _export_signature(results: Results, entities: str, saved: SavedModel, study: Study) -> None:
    """Write the model as a weight map for other software, if a dot product gives its values."""
    model, fwhm = saved.model, saved.signals.smoothing_fwhm
    extractor, kind = model.extractor, model.kind
    if not model.predictor.is_linear or design_of(study).part_names or study.has_personal_atlases:
        return
    atlas = extractor.atlas_in(study)
    if not atlas.has_voxels or (signal_of_voxel := extractor.signal_of_voxel(atlas)) is None:
        return
    weights, intercept = _on_voxels(model, signal_of_voxel, study)
    components = component_names(_part_names(extractor.sampling), kind.output_names)
    volumes = tuple(filter(None, components))
    grids = {run.image_grid for run in study.runs}
    if len(grids) == 1 and (grid := grids.pop()):
        image = nifti_image(_on_images(weights, atlas, grid, fwhm), grid.affine, atlas.space)
        applies_to = "An image as it stands, with zero where it has no data."
    else:
        image = atlas.to_image(weights.astype(np.float32), volumes)
        applies_to = _describe_samples(model, study, fwhm)
    sidecar = SignatureSidecar(
        description="The model fitted on everyone. Its value is the dot product plus Intercept.",
        applies_to=applies_to,
        intercept=intercept.squeeze().tolist(),
        anchor=ANCHORED if model.anchor else "",
        volumes=volumes,
    ).naming(kind.names)
    path = results.path(f"{entities}signature{atlas.map_extension}")
    write_map(path, image, atlas.space, **plain(sidecar))


def _on_voxels(model: BrainModel, signal_of_voxel: Array, study: Study) -> tuple[Array, Array]:
    """Weights (voxels, parts x outputs) and intercepts. A mean's voxels share its weight."""
    by_feature, intercept = model.as_weights(study)
    by_signal = by_feature.reshape(-1, model.extractor.sampling.parts * len(intercept))
    used = signal_of_voxel >= 0
    signals = signal_of_voxel[used]
    weights = np.zeros((len(used), by_signal.shape[1]))
    weights[used] = by_signal[signals] / np.bincount(signals)[signals, None]
    return weights, intercept


def _part_names(sampling: Sampling) -> list[str]:
    """Where a sample has several parts, the seconds from its onset that each is the mean over."""
    if sampling.parts == 1:
        return []
    ends = np.linspace(*sampling.window, np.count_nonzero(sampling.pooling) + 1)
    windows = [*filter(None, [sampling.before]), *pairwise(ends)]
    return [f"{start:.4g} to {end:.4g} s" for start, end in windows]


def _on_images(weights: Array, atlas: Atlas, grid: Grid, fwhm: float) -> Array:
    """The map takes in the interpolation and the smoothing, so that neither need be repeated."""
    resample = Resampler(atlas, grid.shape, grid.affine)
    pulled = [resample.pull_back(column, grid.shape) for column in weights.T]
    volumes = [smoothed(volume, grid.affine, fwhm).astype(np.float32) for volume in pulled]
    return np.stack(volumes, axis=-1) if len(volumes) > 1 else volumes[0]


def _describe_samples(model: BrainModel, study: Study, fwhm: float) -> str:
    design = design_of(study)
    steps = [f"smoothed by {fwhm:g} mm"] if fwhm else []
    steps.append("interpolated linearly onto this map's grid")
    if design.has_time_series:
        standardised = model.extractor.sampling.standardise
        unit = "each signal's own deviation" if standardised else "per cent of the run's level"
        baseline = "rest between responses" if model.extractor.sampling.from_rest else "mean"
        steps += ["denoised", f"and taken as a change from the run's {baseline}, in {unit}"]
    noun = "a trial's beta" if model.extractor.sampling.is_betas else design.sample_noun
    text = f"{noun.capitalize()}, {', '.join(steps)}."
    if model.extractor.sampling.parts > 1:
        text += " Each volume of the map applies to the mean over its own seconds, and they add up."
    return text
