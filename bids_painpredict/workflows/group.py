"""The group level: validate each model beside its baselines, test it, and save it."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import msgspec
import numpy as np

from bids_painpredict.errors import DataError
from bids_painpredict.evaluation.crossval import cross_validate
from bids_painpredict.evaluation.folds import fold_kind, make_folds, names_a_column
from bids_painpredict.evaluation.scores import Scores
from bids_painpredict.evaluation.statistic import Statistic
from bids_painpredict.inputs.layout import Dataset
from bids_painpredict.inputs.ratings.targets import Targets, fold_labels, read_targets
from bids_painpredict.inputs.selection import chosen_participants
from bids_painpredict.inputs.tables import read_participant_table
from bids_painpredict.models.learner import Learner
from bids_painpredict.models.model import BrainModel
from bids_painpredict.models.recipe import Recipe
from bids_painpredict.outputs.cohort import Cohort, cohort_without_scans, read_cohort
from bids_painpredict.outputs.description import check_output_dir, describe_dataset
from bids_painpredict.outputs.left_out import LeftOut, name_left_out
from bids_painpredict.outputs.results import Results, write_participants
from bids_painpredict.outputs.summary_rows import summary_table
from bids_painpredict.parallel import run_jobs
from bids_painpredict.report.files import link_participant_pages
from bids_painpredict.settings import Settings
from bids_painpredict.workflows.analysis import maps, saving, signatures, significance
from bids_painpredict.workflows.analysis.plan import plan_rows, prepare
from bids_painpredict.workflows.analysis.summary import Scored, summary_rows
from bids_painpredict.workflows.analysis.terminal import terminal_table
from bids_painpredict.workflows.apply_model import score_saved_model

log = logging.getLogger(__name__)


def run_group(settings: Settings) -> None:
    check_output_dir(settings.output_dir, settings.bids_dir)
    if settings.apply_model:
        results, cohort, targets, scored = score_saved_model(settings)
        _publish(results, list(scored), scored, cohort, targets, settings, "none", lambda _: None)
        return
    everyone = _read_people(settings)
    everyone = replace(
        everyone, study=signatures.with_signatures(everyone.study, settings.analysis)
    )
    responses = signatures.signature_responses(everyone.study, settings.analysis)
    write_responses = partial(signatures.write_responses, study=everyone.study, responses=responses)
    if responses and (reason := signatures.why_no_models(everyone.study, settings)):
        log.info("%s So only the signatures' responses are given.", reason)
        name_left_out(everyone.left_out)
        describe_dataset(settings.output_dir, settings.bids_dir)
        results = Results(settings.output_dir, everyone.task, settings.analysis.analysis_label)
        targets = Targets(everyone.study, everyone.study.ratings)
        _publish(results, [], {}, everyone, targets, settings, "none", write_responses)
        return
    cohort, targets = _with_targets(everyone, settings)
    targets, analysis = prepare(targets, settings.analysis)
    study, execution = targets.study, settings.execution
    rows = plan_rows(targets, analysis, cohort.signals)
    maps.refuse_impossible_maps(targets, analysis)
    labels = []
    if names_a_column(analysis.folds):
        labels = fold_labels(study, settings.bids_dir, analysis.folds)
    folds = make_folds(study, analysis, labels)
    log.info(
        "People: %d. Runs: %d. Folds: %d.", len(study.participants), len(study.runs), len(folds)
    )
    describe_dataset(settings.output_dir, settings.bids_dir)
    results = Results(settings.output_dir, cohort.task, analysis.analysis_label)

    statistic = Statistic(study, targets.values, targets.kind, folds)
    scored, checkpoints = {}, []
    for row in rows:
        if row.fault(study):
            continue
        validation = cross_validate(study, row, folds, targets.values, execution)
        test = significance.cheap_test(statistic, validation)
        if analysis.n_permutations and row.uses_brain_alone:
            checkpoints.append(significance.checkpoint_for(results, statistic, validation))
            test = significance.refitted_test(statistic, validation, checkpoints[-1], execution)
        scored[row] = Scores(statistic, validation, test)

    # A circular model needs a person's ratings to predict them, so there is none to save.
    reusable = [row for row in rows if isinstance(row, Recipe) and not row.circular]
    fitted = run_jobs(_fit_on_everyone, targets, reusable, execution, "final models")
    models = dict(zip(reusable, fitted, strict=True))
    mapped = maps.make_maps(scored, targets, analysis, execution)

    def write_more(new: Results) -> None:
        mapped.write(new)
        write_responses(new)
        saving.write_models(new, models, scored, cohort, targets, settings)

    kind = fold_kind(study, analysis)
    _publish(results, rows, scored, cohort, targets, settings, kind, write_more)
    for checkpoint in checkpoints:
        checkpoint.path.unlink(missing_ok=True)


def _read_people(settings: Settings) -> Cohort:
    measures, features = settings.analysis.measures, set(settings.analysis.features)
    if measures and features <= {"measures"} and not Dataset(settings.output_dir).participants():
        people = set(read_participant_table(settings.bids_dir / "participants.tsv", ()).index)
        return cohort_without_scans(
            chosen_participants(settings.selection, people, settings.bids_dir)
        )
    return read_cohort(settings)


def _with_targets(cohort: Cohort, settings: Settings) -> tuple[Cohort, Targets]:
    """Leave out the runs that have no target, and name all who are left out."""
    targets = read_targets(cohort.study, settings.target, settings.bids_dir)
    known = targets.values[np.isfinite(targets.values)]
    if not len(known) or (targets.kind.classifies and not np.ptp(known)):
        raise DataError(
            "No sample has a target, or all fall in one class. Check --rating-threshold, "
            "--target-column or --target-participants."
        )
    study = targets.study
    has_target = np.bincount(study.run_of_row, np.isfinite(targets.values), len(study.runs)) > 0
    left_out = cohort.left_out + [
        LeftOut(run.participant, None, "A run has no target.")
        for run, kept in zip(study.runs, has_target, strict=True)
        if not kept
    ]
    runs = [run for run, kept in zip(study.runs, has_target, strict=True) if kept]
    targets = Targets(
        replace(study, runs=runs), targets.values[has_target[study.run_of_row]], targets.kind
    )
    name_left_out(left_out)
    return replace(cohort, left_out=left_out), targets


def _fit_on_everyone(targets: Targets, recipe: Recipe) -> BrainModel:
    rows = np.arange(len(targets.values))
    return recipe.fit_one(recipe.training(targets.study, rows, targets.values[:, None]))


def _publish(
    results: Results,
    rows: list[Learner],
    scored: Scored,
    cohort: Cohort,
    targets: Targets,
    settings: Settings,
    folds: str,
    write_more: Callable[[Results], None],
) -> None:
    summary = summary_rows(rows, scored, targets.study)
    record = saving.analysis_record(cohort, targets, scored, settings, folds)
    with results.replacing() as new:
        write_more(new)
        saving.write_tables(new, scored, targets.kind)
        if summary:
            new.write_table("summary", summary_table(summary, targets.kind.with_intervals))
        new.write_record(msgspec.to_builtins(record))
        if not settings.execution.no_report:
            from bids_painpredict.report.group import write_group_report  # slow to import

            write_group_report(new)
    write_participants(settings.output_dir)
    link_participant_pages(settings.output_dir)
    lines = [terminal_table(summary, record.statistic)] if summary else []
    if record.approximations:
        lines += [f"Approximated for speed: {'; '.join(record.approximations)}. See --exact."]
    lines += [f"Results: {results.path('*')}"]
    if not settings.execution.no_report:
        lines += [f"Report: {results.path('report.html')}"]
    print(*lines, sep="\n", flush=True)
