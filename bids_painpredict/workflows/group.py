"""The group level: validate each model beside its baselines, compare conditions, and save all."""

import logging
from dataclasses import replace

from bids_painpredict.evaluation.crossval import validate_together
from bids_painpredict.evaluation.folds import fold_kind
from bids_painpredict.evaluation.scores import Scores
from bids_painpredict.evaluation.statistic import Statistic
from bids_painpredict.inputs.ratings.targets import Targets
from bids_painpredict.outputs.cohort import Cohort, holding_runs
from bids_painpredict.outputs.description import check_output_dir
from bids_painpredict.outputs.left_out import name_left_out
from bids_painpredict.outputs.results import Results
from bids_painpredict.settings import Settings
from bids_painpredict.workflows.analysis import maps, people, plan, signatures, significance
from bids_painpredict.workflows.analysis.comparing import Comparisons
from bids_painpredict.workflows.analysis.external import score_saved_model
from bids_painpredict.workflows.analysis.final_models import fit_final_models
from bids_painpredict.workflows.analysis.findings import Findings
from bids_painpredict.workflows.analysis.saving import publish
from bids_painpredict.workflows.analysis.unused_options import name_unused_options

log = logging.getLogger(__name__)


def run_group(settings: Settings) -> tuple[Findings, Results]:
    with holding_runs(settings):
        check_output_dir(settings.output_dir, settings.bids_dir)
        if settings.apply_model:
            findings = score_saved_model(settings)
        else:
            findings = analyse_cohort(people.read_people(settings), settings)
        return findings, publish(findings)


def analyse_cohort(cohort: Cohort, settings: Settings) -> Findings:
    cohort, settings = people.with_own_inputs(cohort, settings)
    comparisons = Comparisons.read(cohort.study, settings)
    if comparisons.responses and (reason := signatures.why_no_models(cohort.study, settings)):
        log.info("%s So only the signatures' responses are given.", reason)
        name_left_out(cohort.left_out)
        targets = Targets(cohort.study, cohort.study.ratings)
        return Findings(cohort, targets, settings, tables=comparisons.tables())

    cohort, targets = people.with_targets(cohort, settings)
    targets, analysis = plan.prepare(targets, settings)
    settings = replace(settings, analysis=analysis)
    study, execution = targets.study, settings.execution
    learners = plan.plan_rows(targets, analysis, cohort.signals)
    maps.refuse_impossible_maps(targets, analysis)
    folds = plan.plan_folds(targets, settings)
    statistic = Statistic(study, targets.values, targets.kind, folds)
    unscored = plan.unanswerable(learners, statistic)
    comparisons.refuse_without_levels(learners, statistic)
    name_unused_options(settings, study)
    log.info(
        "People: %d. Runs: %d. Folds: %d.", len(study.participants), len(study.runs), len(folds)
    )

    tester = significance.Tester(statistic, cohort.task, settings)
    answerable = [learner for learner in learners if learner not in unscored]
    scored = {
        validation.learner: Scores(statistic, validation, tester.test(validation))
        for validation in validate_together(study, answerable, folds, targets.values, execution)
    }
    return Findings(
        cohort,
        targets,
        settings,
        learners,
        scored,
        unscored,
        fold_kind(study, analysis),
        comparisons.tables(scored.values()),
        fit_final_models(scored, cohort, settings),
        maps.make_maps(scored, targets, analysis, execution),
        tester.checkpoints,
    )
