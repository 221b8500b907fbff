"""r at each level: within runs, between a person's runs or sessions, and between people."""

from dataclasses import replace

import numpy as np

from bids_painpredict.evaluation.estimates import FOLD_DEPENDENCE, Estimate, pseudo_values
from bids_painpredict.evaluation.exchanges import Exchange
from bids_painpredict.evaluation.inference import DRAWS, fixed_prediction_test, p_value, widened
from bids_painpredict.evaluation.scores import Scores
from bids_painpredict.evaluation.statistic import rated_rows
from bids_painpredict.signals.scaling import centre_within
from bids_painpredict.study import Array, groups_of
from bids_painpredict.targets.numbers import pearson_r, unit_deviations

Level = tuple[Estimate, float]  # its r, and its p-value
UNKNOWN: Level = Estimate(), np.nan
MIN_FREE_MEANS = 2


def level_scores(scores: Scores) -> dict[str, Estimate]:
    """Each level's r and, for a model of the brain alone, its p-value."""
    statistic, study = scores.statistic, scores.statistic.study
    if statistic.kind.classifies:
        return {}
    levels = {"within_run": _within_runs(scores)}
    between = {"between_run": study.run_of_row}
    if study.session_of_row[-1] >= len(study.participants):
        between["between_session"] = study.session_of_row
    known = scores.validation.keeps_level
    for name, units in between.items():
        levels[name] = _within_people(scores, units) if known else UNKNOWN
    # Personal models each have their own person's mean, which no scan told them.
    comparable = known and not statistic.personal
    levels["between_person"] = _between_people(scores) if comparable else UNKNOWN
    found = {f"{name}_r": estimate for name, (estimate, _) in levels.items()}
    if _is_tested(scores):
        found |= {f"{name}_p": Estimate(p) for name, (_, p) in levels.items()}
    return found


def _is_tested(scores: Scores) -> bool:
    return scores.learner.uses_brain_alone and not scores.learner.circular


def _as_level(scores: Scores, targets: Array, decisions: Array) -> Level:
    """The usual score and test, of targets and decisions that keep one level alone."""
    statistic = replace(scores.statistic, targets=targets)
    validation = replace(scores.validation, folds=(), results=(), decisions=decisions)
    test = None
    if _is_tested(scores):
        test = fixed_prediction_test(statistic, decisions, scores.learner.analysis.random_seed)
    return Scores(statistic, validation).estimate("pearson_r"), test.p_value if test else np.nan


def _within_runs(scores: Scores) -> Level:
    statistic = scores.statistic
    runs = rated_rows(statistic.study.run_of_row, statistic.targets)
    if not statistic.varies_within_runs:
        return UNKNOWN
    if len(runs) == len(statistic.people):
        return scores.estimate("pearson_r"), scores.test.p_value if scores.test else np.nan
    values = statistic.targets, scores.validation.levelled
    return _as_level(scores, *(centre_within(each, runs) for each in values))


def _between_people(scores: Scores) -> Level:
    statistic, people = scores.statistic, scores.statistic.people
    if statistic.across_people:
        return scores.estimate("pearson_r"), scores.test.p_value if scores.test else np.nan
    if len(people) <= MIN_FREE_MEANS + 1:
        return UNKNOWN
    targets = statistic.targets.copy()
    for rows in people:
        targets[rows] = targets[rows].mean()
    return _as_level(scores, targets, scores.validation.levelled)


def _within_people(scores: Scores, unit_of_row: Array) -> Level:
    """One r over the means of everyone's runs or sessions, each around its person's mean."""
    statistic, study = scores.statistic, scores.statistic.study
    units = rated_rows(unit_of_row, statistic.targets)
    firsts = np.array([rows[0] for rows in units])
    people = [own for own in groups_of(study.person_of_row[firsts]) if len(own) > 1]
    if sum(len(own) - 1 for own in people) < MIN_FREE_MEANS:
        return UNKNOWN
    both = np.column_stack([statistic.targets, scores.validation.levelled])
    means, used = np.array([both[rows].mean(axis=0) for rows in units]), np.concatenate(people)
    deviations = np.zeros_like(means)
    deviations[used] = centre_within(means, people)[used]
    # What is left of a constant is rounding.
    deviations[:, np.abs(deviations).max(axis=0) <= 1e-7 * np.abs(means).max(axis=0)] = 0
    if not deviations.any(axis=0).all():
        return UNKNOWN
    independent = people if len(people) > 1 else list(used[:, None])
    values = pseudo_values(lambda own: np.array([pearson_r(*deviations[own].T)]), independent)
    estimate = scores.interval(values[:, 0], "pearson_r", jackknifed=len(people) == 1)
    if not _is_tested(scores):
        return estimate, np.nan
    y, f = unit_deviations(deviations).T[..., None]
    rng = np.random.default_rng(scores.learner.analysis.random_seed)
    exchanges = [Exchange.of(own, firsts, study.session_of_row[firsts]) for own in people]
    null = np.sum([exchange.products(y, f, rng, DRAWS) for exchange in exchanges], axis=0)
    return estimate, p_value(
        estimate.value, widened(null, FOLD_DEPENDENCE if statistic.folds else 1)
    )
