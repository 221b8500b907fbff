"""Writing a finished analysis: its tables, maps, models and record."""

from collections.abc import Callable, Iterable
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import pandas as pd

from bids_painpredict.evaluation import intervals, tables
from bids_painpredict.evaluation.scores import Scores
from bids_painpredict.inputs.layout import run_name
from bids_painpredict.inputs.ratings.targets import Targets
from bids_painpredict.models.model import Model
from bids_painpredict.outputs.cohort import Cohort
from bids_painpredict.outputs.model_files import SavedModel, save_model
from bids_painpredict.outputs.results import Results, model_entities
from bids_painpredict.settings import Settings
from bids_painpredict.workflows.analysis.plan import Row
from bids_painpredict.workflows.analysis.summary import Scored, comparisons_table


def write_tables(results: Results, scored: Scored, classes: tuple[str, ...]) -> None:
    def write(name: str, make: Callable[[Scores], pd.DataFrame], among: Iterable[Scores]) -> None:
        if parts := [part for scores in among if len(part := make(scores))]:
            results.write_table(name, pd.concat(parts, ignore_index=True))

    models = [scores for row, scores in scored.items() if row.uses_brain_alone]
    trained = [scores for scores in models if scores.cross_validated]
    write("predictions", lambda scores: tables.predictions_table(scores, classes), scored.values())
    write("metrics", tables.metrics_table, scored.values())
    write("training", lambda scores: tables.training_table(scores, classes), trained)
    write("tuning", tables.tuning_table, trained)
    write("nulls", tables.nulls_table, models)
    if classes:
        write("confusion", lambda scores: tables.confusion_table(scores, classes), scored.values())
        write("classes", lambda scores: tables.classes_table(scores, classes), scored.values())
    if len(comparisons := comparisons_table(scored)):
        results.write_table("comparisons", comparisons)
    for scores in trained:
        if scores.validation.recipe.features == "clusters":
            _write_selection(results, scores)
            break


def _write_selection(results: Results, scores: Scores) -> None:
    atlas = scores.statistic.study.atlas
    signs = np.array([result.signs for result in scores.validation.results])
    for name, sign in (("positive", 1), ("negative", -1)):
        results.write_map(
            f"stat-selected{name}",
            atlas.to_volume((signs == sign).sum(axis=0).astype(np.int16)),
            atlas.grid.affine,
            Description=f"In how many folds each voxel was part of a {name} cluster.",
            Folds=len(signs),
        )


def write_models(
    results: Results,
    models: dict[Row, Model],
    scored: Scored,
    cohort: Cohort,
    targets: Targets,
    settings: Settings,
) -> None:
    """The first model has the plain name; the others say which they are."""
    study, ratings = targets.study, cohort.ratings
    if not cohort.rating_column_given:
        ratings = replace(ratings, rating_column=None)
    for index, (row, model) in enumerate(models.items()):
        saved = SavedModel(
            model,
            row.recipe.machine,
            study.design,
            study.atlas,
            study.has_personal_atlases,
            ratings,
            cohort.signals,
            settings.target,
            targets.classes,
            None if targets.classes else intervals.margin(scored[row].residuals),
            tuple(run.digest for run in study.runs),
        )
        entities = f"{model_entities(*row.recipe.label)}_" * bool(index)
        save_model(results.path(f"{entities}model.npz"), saved)


def analysis_record(
    cohort: Cohort, targets: Targets, scored: Scored, settings: Settings, folds: str
) -> dict[str, Any]:
    """All that a report, or a reader of the tables, needs to know about how they were made."""
    study, first = targets.study, next(iter(scored.values()))
    analysis = first.validation.recipe.analysis
    options = asdict(cohort.ratings) | asdict(cohort.signals) | asdict(settings.target)
    options |= asdict(analysis) | {"max_fd": settings.selection.max_fd}
    options["measures"] = analysis.measures and analysis.measures.name
    options["signature"] = [path.name for path in analysis.signature]
    results = [result for scores in scored.values() for result in scores.validation.results]
    approximations = {name for result in results for name in result.approximations}
    if folds != "person" and analysis.folds == "auto" and first.cross_validated:
        approximations.add("groups of people held out together")
    if analysis.n_permutations and not analysis.exact:
        approximations.add("faster fits in the permutation test, of observed and permuted data")
    return {
        "Task": cohort.task,
        "Design": study.design,
        "Statistic": first.statistic.name,
        "Classes": targets.classes,
        "Participants": [study.participants[study.person_of_row[r[0]]] for r in first.people],
        "Runs": len(study.runs),
        "RunNames": [run_name({"sub": r.participant[4:], **r.entities}) for r in study.runs],
        "Samples": len(first.rows),
        "RepetitionTimes": sorted({run.tr for run in study.runs}),
        "Atlas": {
            "Name": study.atlas.name,
            "Space": study.atlas.space,
            "Regions": study.atlas.regions,
            "Voxels": len(study.atlas.voxel_regions),
            "Personal": study.has_personal_atlases,
        },
        "Folds": folds,
        "FoldCount": len(first.validation.folds),
        "AppliedModel": settings.apply_model and settings.apply_model.name,
        "TrialWindows": sorted({result.window for result in results if result.window}),
        "Approximations": sorted(approximations),
        "LeftOut": cohort.left_out,
        "Settings": options,
        "Command": settings.command,
    }
