"""The group level: validate each model beside its baselines, compare conditions, and save all."""

from bids_painpredict.evaluation.crossval import validate_together
from bids_painpredict.evaluation.score_tables import unscored_predictions
from bids_painpredict.evaluation.scores import Scores
from bids_painpredict.evaluation.statistic import Statistic
from bids_painpredict.models.anchor import NO_LEVEL
from bids_painpredict.outputs.cohort import holding_runs
from bids_painpredict.outputs.description import check_output_dir, describe_dataset
from bids_painpredict.outputs.results import Results
from bids_painpredict.settings import Settings
from bids_painpredict.workflows.analysis import maps
from bids_painpredict.workflows.analysis.comparing import Comparisons
from bids_painpredict.workflows.analysis.findings import Findings
from bids_painpredict.workflows.analysis.saving import publish
from bids_painpredict.workflows.apply_model import plan_saved_model
from bids_painpredict.workflows.final_models import fit_final_models
from bids_painpredict.workflows.plan import Plan, plan_training, read_people, unanswerable
from bids_painpredict.workflows.significance import Tester


def run_group(settings: Settings) -> tuple[Findings, Results]:
    with holding_runs(settings):
        check_output_dir(settings.output_dir, settings.bids_dir)
        if settings.apply_model:
            plan = plan_saved_model(settings)
        else:
            plan = plan_training(read_people(settings), settings)
        findings = analyse_plan(plan)
        return findings, publish(findings)


def analyse_plan(plan: Plan) -> Findings:
    cohort, targets, settings, learners = plan.cohort, plan.targets, plan.settings, plan.learners
    study, analysis, execution = targets.study, settings.analysis, settings.execution
    comparisons = Comparisons.read(cohort.study, settings)
    if not learners:
        return Findings(cohort, targets, settings, tables=comparisons.tables())
    statistic = Statistic(study, targets.values, targets.kind, plan.folds)
    maps.refuse_impossible_maps(targets, analysis)
    unscored = unanswerable(learners, statistic)
    if plan.folds:
        comparisons.refuse_without_levels(learners, statistic)

    results = Results(settings.output_dir, cohort.task, analysis.analysis_label)
    if analysis.n_permutations:  # their checkpoints are the first files of the analysis
        describe_dataset(settings.output_dir, settings.bids_dir)
    tester = Tester(statistic, results, execution)
    answerable = [learner for learner in learners if learner not in unscored]
    scored = {}
    for validation in validate_together(study, answerable, plan.folds, targets.values, execution):
        scored[validation.learner] = Scores(statistic, validation, tester.test(validation))
    first = next(iter(scored.values()))
    tables = comparisons.tables(scored.values(), first.validation.level_fault or NO_LEVEL)
    if not statistic.people:
        learners, scored, tables = (), {}, tables | {"predictions": unscored_predictions(first)}
    return Findings(
        cohort,
        targets,
        settings,
        learners,
        scored,
        unscored,
        plan.fold_kind,
        tables,
        fit_final_models(scored, cohort, settings.target, execution),
        maps.make_maps(scored, targets, analysis, execution),
        tester.checkpoints,
        plan.applied_personal_model,
    )
