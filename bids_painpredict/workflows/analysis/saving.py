"""Writing a finished analysis: its tables, maps, models and record."""

import os
from collections.abc import Callable, Iterable
from dataclasses import asdict
from functools import partial

import msgspec
import numpy as np
import pandas as pd

from bids_painpredict import __version__
from bids_painpredict.evaluation import score_tables
from bids_painpredict.evaluation.scores import Scores
from bids_painpredict.machines.registry import MACHINES, machine_name
from bids_painpredict.outputs.analysis_record import AnalysisRecord, AtlasRecord
from bids_painpredict.outputs.description import describe_dataset
from bids_painpredict.outputs.pool import pooled_folders
from bids_painpredict.outputs.results import (
    FORMAT_VERSION,
    Results,
    write_participants,
)
from bids_painpredict.outputs.summary_rows import summary_table
from bids_painpredict.outputs.writing import plain
from bids_painpredict.report.files import link_participant_pages
from bids_painpredict.study import groups_of
from bids_painpredict.targets.classes import Classes
from bids_painpredict.targets.kind import TargetKind
from bids_painpredict.workflows.analysis.exported_maps import export_signature
from bids_painpredict.workflows.analysis.findings import Findings
from bids_painpredict.workflows.analysis.summary import Scored, comparisons_table, summary_rows


def publish(findings: Findings) -> Results:
    """Write all files aside, the report too, and then put them in the older ones' place."""
    settings, kind = findings.settings, findings.targets.kind
    summary = summary_rows(findings.learners, findings.scored, findings.unscored)
    describe_dataset(settings.output_dir, settings.bids_dir)
    results = Results(settings.output_dir, findings.cohort.task, settings.analysis.analysis_label)
    with results.replacing() as new:
        if findings.maps:
            findings.maps.write(new)
        _write_models(new, findings)
        _write_scores(new, findings.scored, kind)
        for name, table in findings.tables.items():
            new.write_table(name, table)
        if summary:
            new.write_table("summary", summary_table(summary, kind.with_intervals))
        new.write_record(msgspec.to_builtins(analysis_record(findings)))
        if not settings.execution.no_report:
            from bids_painpredict.report.group import write_group_report  # slow to import

            write_group_report(new)
    write_participants(settings.output_dir)
    link_participant_pages(settings.output_dir)
    for path in findings.checkpoints:
        path.unlink(missing_ok=True)
    return results


def _write_scores(results: Results, scored: Scored, kind: TargetKind) -> None:
    def write(name: str, make: Callable[[Scores], pd.DataFrame], among: Iterable[Scores]) -> None:
        if parts := [part for scores in among if len(part := make(scores))]:
            results.write_table(name, pd.concat(parts, ignore_index=True))

    models = [scores for learner, scores in scored.items() if learner.uses_brain_alone]
    trained = [scores for scores in models if scores.validation.folds]
    write("predictions", score_tables.predictions_table, scored.values())
    write("metrics", score_tables.metrics_table, scored.values())
    write("studies", score_tables.studies_table, scored.values())
    write("training", score_tables.training_table, trained)
    write("tuning", score_tables.tuning_table, trained)
    write("nulls", score_tables.nulls_table, models)
    if isinstance(kind, Classes):
        write("confusion", partial(score_tables.confusion_table, kind=kind), scored.values())
        write("classes", partial(score_tables.classes_table, kind=kind), scored.values())
    if len(comparisons := comparisons_table(scored)):
        results.write_table("comparisons", comparisons)
    if selecting := [each for each in trained if each.validation.results[0].signs is not None]:
        _write_selection(results, selecting[0])


def _write_selection(results: Results, scores: Scores) -> None:
    atlas = scores.statistic.study.atlas
    signs = np.array([result.signs for result in scores.validation.results])
    for name, sign in (("positive", 1), ("negative", -1)):
        results.write_map(
            f"stat-selected{name}",
            atlas,
            (signs == sign).sum(axis=0).astype(np.int16),
            Description=f"In how many folds each voxel was part of a {name} cluster.",
            Folds=len(signs),
        )


def _write_models(results: Results, findings: Findings) -> None:
    for entities, saved in findings.models.items():
        if saved.machine in MACHINES:  # a scikit-learn estimator could be stored only as a pickle
            saved.save(results.path(f"{entities}model.npz"))
            fwhm = saved.signals.smoothing_fwhm
            export_signature(results, entities, saved.model, findings.targets.study, fwhm)


def analysis_record(findings: Findings) -> AnalysisRecord:
    """With nothing scored, the analysis consists of responses, predictions or contrasts."""
    cohort, targets, settings = findings.cohort, findings.targets, findings.settings
    scored, folds, analysis = findings.scored, findings.folds, settings.analysis
    study, first = targets.study, next(iter(scored.values()), None)
    people = first.people if first else groups_of(study.person_of_row)
    fold_count = len(first.validation.folds) if first else 0
    options = asdict(cohort.ratings) | asdict(cohort.signals) | asdict(settings.target)
    options |= vars(analysis) | {"max_fd": settings.selection.max_fd}
    options["machine"] = list(map(machine_name, analysis.machine))
    options["measures"] = analysis.measures and analysis.measures.name
    options["signature"] = [path.name for path in analysis.signature]
    results = [result for scores in scored.values() for result in scores.validation.results]
    approximations = {name for result in results for name in result.approximations}
    if folds != "person" and analysis.folds == "auto" and fold_count:
        approximations.add("groups of people held out together")
    if analysis.n_permutations and not analysis.exact:
        approximations.add("faster fits in the permutation test, of observed and permuted data")
    anchor = first.validation.anchor if first else None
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
        samples=len(score_tables.listed_rows(first) if first else study.run_of_row),
        repetition_times=tuple(sorted({float(run.tr) for run in study.runs if run.tr})),
        atlas=AtlasRecord(
            study.atlas.name,
            study.atlas.space,
            study.atlas.regions,
            len(study.atlas.voxel_regions),
            study.has_personal_atlases,
        ),
        folds=folds,
        fold_count=fold_count,
        applied_model=settings.apply_model.name if settings.apply_model else None,
        trial_windows=tuple(sorted({result.window for result in results if result.window})),
        approximations=tuple(sorted(approximations)),
        left_out=tuple(cohort.left_out),
        settings=plain(options),
        command=settings.command,
        changes=tuple(cohort.changes),
        pool={
            name: os.path.relpath(folder.resolve(), settings.output_dir.resolve())
            for name, folder in pooled_folders(settings).items()
        },
        anchor=None if anchor is None else tuple(map(tuple, anchor.tolist())),
        applied_personal_model=findings.applied_personal_model,
        keeps_level=first.validation.keeps_level if first else True,
        across_people=bool(first and first.statistic.across_people),
    )
