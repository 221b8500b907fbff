"""--apply-model: predict each run with a saved model, and score it on people who are new."""

import logging
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from bids_painpredict.designs.registry import design_of
from bids_painpredict.errors import DataError, UsageError
from bids_painpredict.evaluation.crossval import Validation
from bids_painpredict.evaluation.inference import fixed_prediction_test
from bids_painpredict.evaluation.scores import Scores
from bids_painpredict.evaluation.statistic import Statistic
from bids_painpredict.inputs.ratings.targets import Targets, read_targets
from bids_painpredict.models.recipe import Recipe
from bids_painpredict.outputs import glossary
from bids_painpredict.outputs.cohort import Cohort, read_cohort
from bids_painpredict.outputs.left_out import LeftOut
from bids_painpredict.outputs.model_files import SavedModel, load_model
from bids_painpredict.outputs.model_settings import settings_for_model
from bids_painpredict.outputs.results import Results
from bids_painpredict.outputs.status import run_file
from bids_painpredict.outputs.writing import write_table
from bids_painpredict.settings import Settings
from bids_painpredict.study import Run, Study
from bids_painpredict.workflows.analysis.summary import Scored
from bids_painpredict.workflows.extraction.other_study import refuse_training_folder
from bids_painpredict.workflows.participant import run_participants

log = logging.getLogger(__name__)


def predict_participants(settings: Settings) -> None:
    assert settings.apply_model is not None
    saved = load_model(settings.apply_model)
    refuse_training_folder(settings.output_dir, settings.apply_model, saved.training_runs)
    settings = settings_for_model(settings, saved)
    atlas = None if saved.personal_atlases else saved.atlas
    run_participants(settings, atlas, partial(predict_run, saved, settings))


def predict_run(saved: SavedModel, settings: Settings, run: Run, prefix: Path) -> None:
    study = saved.accept(Study([run]))
    decisions = saved.model.decide(study, np.arange(len(study.samples)))[:, 0]
    kind = saved.model.kind
    predictions = kind.decode(decisions)
    table = study.samples[["onset"]] if design_of(study).has_time_series else study.samples
    table = table.assign(prediction=kind.labels(predictions))
    if saved.margin is not None:
        table = table.assign(lower=predictions - saved.margin, upper=predictions + saved.margin)
    known = not run.identities.isdisjoint(saved.training_runs)
    about = {"Model": Path(str(settings.apply_model)).name, "InTrainingSet": known}
    sidecar = glossary.sidecar("prediction", table.columns) | about
    write_table(run_file(prefix, "desc-prediction_timeseries.tsv"), table, sidecar)
    if design_of(study).one_target_per_person:
        return
    targets = read_targets(study, saved.target, settings.bids_dir, saved.classes).values
    rated = np.isfinite(targets)
    if not rated.any():
        log.info("%s: predicted. No ratings to score it by; see --rating-column.", prefix.name)
        return
    scores = kind.metrics(targets[rated], decisions[rated], decisions[rated])
    if saved.margin is not None:
        scores["interval_coverage"] = np.mean(np.abs(targets - predictions)[rated] <= saved.margin)
    row = {"participant_id": run.participant, "split": "train" if known else "test"}
    table = pd.DataFrame([row | scores | {"n_samples": rated.sum()}])
    sidecar = glossary.sidecar("external", table.columns) | about
    write_table(run_file(prefix, "desc-prediction_metrics.tsv"), table, sidecar)
    shown = ", ".join(f"{name} {value:.2f}" for name, value in list(scores.items())[:2])
    log.info("%s: %s.%s", prefix.name, shown, " The model was trained on this run." * known)


def score_saved_model(settings: Settings) -> tuple[Results, Cohort, Targets, Scored]:
    assert settings.apply_model is not None
    model_file = settings.apply_model
    saved = load_model(model_file)
    if settings.analysis.maps or settings.analysis.n_permutations:
        log.warning("A saved model is scored as it is, with no maps and no refitted permutations.")
    settings = settings_for_model(settings, saved)
    fixed = {"denoise", "smoothing_fwhm", "lag"}
    cohort = read_cohort(replace(settings, given=settings.given | fixed))
    label = settings.analysis.analysis_label if "analysis_label" in settings.given else "external"
    results = Results(settings.output_dir, cohort.task, label)
    if any(path.samefile(model_file) for path in results.files()):
        raise UsageError(
            f"This analysis would replace {model_file}. Give another --analysis-label."
        )
    trained = set(saved.training_runs)
    seen = {run.participant for run in cohort.study.runs if run.identities & trained}
    reason = "The model was trained on this person."
    left_out = [LeftOut(name, None, reason) for name in sorted(seen)]
    runs = [run for run in cohort.study.runs if run.participant not in seen]
    targets = None
    if runs:
        study = saved.accept(Study(runs))
        targets = read_targets(study, saved.target, settings.bids_dir, saved.classes)
    if targets is None or np.isnan(targets.values).all():
        raise DataError(
            f"{settings.output_dir} has no rated person who is new to the model, so there is "
            "nothing to score. The predictions are in each run's *_desc-prediction_timeseries.tsv."
        )
    analysis = replace(settings.analysis, analysis_label=label, n_permutations=0, preset=None)
    analysis = replace(analysis, features=(saved.extractor.name,), machine=(saved.machine,))
    recipe = Recipe(analysis=analysis, classes=saved.classes)
    decisions = saved.model.decide(targets.study, np.arange(len(targets.values)))[:, 0]
    validation = Validation(recipe, [], [], decisions, targets.study)
    statistic = Statistic(targets.study, targets.values, recipe.kind)
    test = fixed_prediction_test(statistic, decisions, analysis.random_seed)
    scored: Scored = {recipe: Scores(statistic, validation, test)}
    return results, replace(cohort, left_out=cohort.left_out + left_out), targets, scored
