"""--apply-model at the group level: a saved model's scores and contrasts, in people who are new."""

from dataclasses import replace

import numpy as np

from bids_painpredict.errors import DataError, UsageError
from bids_painpredict.evaluation.contrasts import FORMAT_1, NO_LEVEL
from bids_painpredict.evaluation.crossval import Validation
from bids_painpredict.evaluation.inference import fixed_prediction_test
from bids_painpredict.evaluation.score_tables import unscored_predictions
from bids_painpredict.evaluation.scores import Scores
from bids_painpredict.evaluation.statistic import Statistic
from bids_painpredict.models.recipe import Recipe
from bids_painpredict.outputs.cohort import Cohort, read_cohort
from bids_painpredict.outputs.left_out import LeftOut, name_left_out
from bids_painpredict.outputs.model_files import SavedModel, load_model
from bids_painpredict.outputs.model_settings import settings_for_model
from bids_painpredict.outputs.results import Results
from bids_painpredict.settings import Settings
from bids_painpredict.study import Study
from bids_painpredict.workflows.analysis import people
from bids_painpredict.workflows.analysis.comparing import Comparisons
from bids_painpredict.workflows.analysis.findings import Findings
from bids_painpredict.workflows.analysis.plan import ONLY_BETWEEN_RUNS
from bids_painpredict.workflows.analysis.unused_options import name_options_beside_model
from bids_painpredict.workflows.known_people import known_people
from bids_painpredict.workflows.model_targets import scale_fault, targets_for


def score_saved_model(settings: Settings) -> Findings:
    assert settings.apply_model is not None
    saved = load_model(settings.apply_model).anchored_on(settings.analysis.pain_free)
    name_options_beside_model(settings)
    settings = _settled(settings_for_model(settings, saved), saved)
    fixed = {"denoise", "smoothing_fwhm", "lag", "high_pass"}
    cohort = read_cohort(replace(settings, given=settings.given | fixed))
    _refuse_replacing_the_model(cohort, settings)
    cohort, settings = people.with_own_inputs(_new_to(saved, cohort, settings), settings)
    comparisons = Comparisons.read(cohort.study, settings)
    if fault := scale_fault(saved, cohort.study):
        raise DataError(fault)

    targets = targets_for(saved, saved.accept(cohort.study), settings)
    study, rows, model = targets.study, np.arange(len(targets.values)), saved.model
    recipe = Recipe(analysis=settings.analysis, classes=saved.classes)
    decisions = model.decide(study, rows)[:, 0]
    anchor = model.anchor.stretches if model.anchor else None
    validation = Validation(
        recipe, [], [], decisions, study, model.keeps_level(study, rows), anchor
    )
    statistic = Statistic(study, targets.values, targets.kind)
    no_level = FORMAT_1 if model.within_runs else NO_LEVEL
    scores = Scores(statistic, validation)
    tables = comparisons.tables([scores], no_level)
    findings = Findings(
        cohort, targets, settings, tables=tables, applied_personal_model=saved.personal
    )
    if statistic.people:
        if statistic.varies_only_between_runs and not validation.keeps_level:
            raise UsageError(f"{ONLY_BETWEEN_RUNS} {no_level}")
        test = fixed_prediction_test(statistic, decisions, settings.analysis.random_seed)
        return replace(findings, learners=[recipe], scored={recipe: replace(scores, test=test)})
    if not tables:
        raise DataError(
            f"{settings.output_dir} has no {targets.kind.noun} of a person who is new to the "
            "model, so there is nothing to score. Compare conditions with --contrast, or read the "
            "predictions in each run's *_desc-prediction_timeseries.tsv."
        )
    return replace(findings, tables=tables | {"predictions": unscored_predictions(scores)})


def _settled(settings: Settings, saved: SavedModel) -> Settings:
    label = settings.analysis.analysis_label if "analysis_label" in settings.given else "external"
    analysis = replace(
        settings.analysis,
        analysis_label=label,
        n_permutations=0,
        preset=None,
        features=(saved.extractor.name,),
        machine=(saved.machine,),
    )
    return replace(settings, analysis=analysis)


def _refuse_replacing_the_model(cohort: Cohort, settings: Settings) -> None:
    results = Results(settings.output_dir, cohort.task, settings.analysis.analysis_label)
    if any(path.samefile(str(settings.apply_model)) for path in results.files()):
        raise UsageError(
            f"This analysis would replace {settings.apply_model}. Give another --analysis-label."
        )


def _new_to(saved: SavedModel, cohort: Cohort, settings: Settings) -> Cohort:
    """Without the people whom the model knows. One person's own model keeps their new runs."""
    runs = cohort.study.runs
    if saved.personal:
        seen = [run for run in runs if not run.identities.isdisjoint(saved.training_runs)]
        left_out = [LeftOut(r.participant, r.name, "The model was trained on it.") for r in seen]
    else:
        known = known_people(saved, settings, runs)
        seen = [run for run in runs if run.participant in known]
        reason = "The model was trained on this person."
        left_out = [LeftOut(name, None, reason) for name in sorted(known)]
    if len(seen) == len(runs):
        raise DataError(
            f"{settings.output_dir} has no {'run that' if saved.personal else 'person who'} is new "
            "to the model, so there is nothing to score. The predictions are in each run's "
            "*_desc-prediction_timeseries.tsv."
        )
    left_out = [*cohort.left_out, *left_out]
    name_left_out(left_out)
    return replace(cohort, study=Study([run for run in runs if run not in seen]), left_out=left_out)
