"""The group level: validate each model beside its baselines, test it, and save it."""

import logging
from dataclasses import replace

import numpy as np

from bids_painpredict.errors import DataError
from bids_painpredict.evaluation.crossval import cross_validate
from bids_painpredict.evaluation.folds import fold_kind, make_folds
from bids_painpredict.evaluation.scores import Scores
from bids_painpredict.evaluation.statistic import Statistic
from bids_painpredict.inputs.layout import Dataset
from bids_painpredict.inputs.ratings.targets import Targets, read_targets, sites_of
from bids_painpredict.inputs.selection import chosen_participants
from bids_painpredict.inputs.tables import read_participant_table
from bids_painpredict.models.model import Model
from bids_painpredict.outputs.cohort import Cohort, cohort_without_scans, read_cohort
from bids_painpredict.outputs.description import check_output_dir, describe_dataset
from bids_painpredict.outputs.left_out import LeftOut, name_left_out
from bids_painpredict.outputs.results import Results, write_participants
from bids_painpredict.parallel import run_jobs
from bids_painpredict.settings import Settings
from bids_painpredict.workflows.analysis import maps, saving, significance
from bids_painpredict.workflows.analysis.plan import Row, plan_rows, prepare
from bids_painpredict.workflows.analysis.summary import Scored, summary_table, terminal_table
from bids_painpredict.workflows.apply_model import score_saved_model

log = logging.getLogger(__name__)


def run_group(settings: Settings) -> None:
    check_output_dir(settings.output_dir, settings.bids_dir)
    if settings.apply_model:
        results, cohort, targets, scored = score_saved_model(settings)
        results.clear()
        _finish(results, list(scored), scored, cohort, targets, settings, "none")
        return
    cohort, targets = _with_targets(_read_people(settings), settings)
    targets, analysis = prepare(targets, settings.analysis)
    study, execution = targets.study, settings.execution
    rows = plan_rows(targets, analysis, cohort.signals)
    maps.refuse_impossible_maps(targets, analysis)
    sites = sites_of(study, settings.bids_dir) if analysis.folds == "site" else ()
    folds = make_folds(study, analysis, sites)
    log.info(
        "People: %d. Runs: %d. Folds: %d.", len(study.participants), len(study.runs), len(folds)
    )
    describe_dataset(settings.output_dir)
    results = Results(settings.output_dir, cohort.task, analysis.analysis_label)

    run_folds = folds if analysis.folds == "run" else ()
    statistic = Statistic(study, targets.values, len(targets.classes), run_folds)
    scored, checkpoints = {}, []
    for row in rows:
        if row.reason:
            continue
        validation = cross_validate(study, row.recipe, folds, targets.values, execution)
        if analysis.n_permutations and row.uses_brain_alone:
            checkpoints.append(significance.checkpoint_for(results, statistic, validation))
            test = significance.refitted_test(statistic, validation, checkpoints[-1], execution)
            scored[row] = Scores(statistic, validation, test)
        else:
            scored[row] = Scores(
                statistic, validation, significance.cheap_test(statistic, validation)
            )

    # A circular model needs a person's ratings to predict them, so there is none to save.
    reusable = [row for row in rows if row.kind == "model" and not row.recipe.circular]
    fitted = run_jobs(_fit_on_everyone, targets, reusable, execution, "final models")
    models = dict(zip(reusable, fitted, strict=True))
    mapped = maps.make_maps(scored, targets, analysis, execution)

    results.clear()
    mapped.write(results)
    saving.write_models(results, models, scored, cohort, targets, settings)
    _finish(results, rows, scored, cohort, targets, settings, fold_kind(study, analysis))
    for checkpoint in checkpoints:
        checkpoint.path.unlink(missing_ok=True)


def _read_people(settings: Settings) -> Cohort:
    measures, features = settings.analysis.measures, set(settings.analysis.features)
    if measures and features <= {"measures"} and not Dataset(settings.output_dir).participants():
        people = set(read_participant_table(settings.bids_dir / "participants.tsv").index)
        return cohort_without_scans(
            chosen_participants(settings.selection, people, settings.bids_dir)
        )
    return read_cohort(settings)


def _with_targets(cohort: Cohort, settings: Settings) -> tuple[Cohort, Targets]:
    """Leave out the runs that have no target, and name all who are left out."""
    targets = read_targets(cohort.study, settings.target, settings.bids_dir)
    known = targets.values[np.isfinite(targets.values)]
    if not len(known) or (targets.classes and not np.ptp(known)):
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
        replace(study, runs=runs), targets.values[has_target[study.run_of_row]], targets.classes
    )
    name_left_out(left_out)
    return replace(cohort, left_out=left_out), targets


def _fit_on_everyone(targets: Targets, row: Row) -> Model:
    return row.recipe.fit(targets.study, np.arange(len(targets.values)), targets.values)


def _finish(
    results: Results,
    rows: list[Row],
    scored: Scored,
    cohort: Cohort,
    targets: Targets,
    settings: Settings,
    folds: str,
) -> None:
    summary = summary_table(rows, scored)
    record = saving.analysis_record(cohort, targets, scored, settings, folds)
    saving.write_tables(results, scored, targets.classes)
    results.write_table("summary", summary)
    results.write_record(record)
    write_participants(settings.output_dir)
    lines = [terminal_table(summary, record["Statistic"])]
    if record["Approximations"]:
        lines += [f"Approximated for speed: {'; '.join(record['Approximations'])}. See --exact."]
    lines += [f"Results: {results.path('*')}"]
    if not settings.execution.no_report:
        from bids_painpredict.report.group import write_group_report  # slow to import

        lines += [f"Report: {write_group_report(results)}"]
    print(*lines, sep="\n", flush=True)
