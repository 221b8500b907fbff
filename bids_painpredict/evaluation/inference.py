"""Tests that need no refit: Nadeau and Bengio's t test, and permutations of fixed predictions."""

from dataclasses import replace
from itertools import islice

import numpy as np

from bids_painpredict.evaluation.estimates import TIE, Test, p_above
from bids_painpredict.evaluation.nulls import (
    MAX_COUNTED_UNITS,
    PERMUTATIONS,
    SWAP,
    Curves,
    exchanges_of,
    least_p,
    nulls_for,
    permutations,
)
from bids_painpredict.evaluation.scores import Scores
from bids_painpredict.evaluation.statistic import Statistic
from bids_painpredict.study import Array

T_TEST = "t"  # the name of its null, that the mean score is chance


def p_value(observed: float, null: Array) -> float:
    """(1 + k) / (1 + N). A permutation with no score counts against the result."""
    if not np.isfinite(observed):
        return np.nan
    return float((1 + np.count_nonzero(reaches(null, observed))) / (1 + len(null)))


def reaches(null: Array, observed: float) -> Array:
    return ~(null < observed - TIE)


def test_without_refits(scores: Scores) -> Test | None:
    """None where nothing varies, or there is too little to test."""
    statistic = scores.statistic
    if not any(np.ptp(statistic.targets[rows]) for rows in statistic.groups):
        return None
    is_small = len(statistic.units) <= MAX_COUNTED_UNITS
    if not statistic.folds and len(statistic.groups) == 1 and is_small:
        return _permute_fixed_predictions(scores)
    tested, chance = adjusted_scores(scores), statistic.kind.chance
    values, ratio = tested.skill(statistic.name), tested.variance_ratio
    p_values = {T_TEST: p_above(values, chance, ratio)}
    if SWAP in nulls_for(statistic):
        p_values[SWAP] = p_above(tested.of_people(_lead_over_other_curves)[:, 0], 0, ratio)
    # Where a t test has too few units, nothing is shown.
    least = least_p(statistic) if scores.learner.learns_pattern else 0.0
    p_values = {name: max(np.nan_to_num(p, nan=1), least) for name, p in p_values.items()}
    method = f"t test over {UNITS[statistic.unit_name]}"
    method += ", with Nadeau and Bengio's variance" if ratio > 1 else ""
    return Test(float(np.nanmean(values)), p_values, method, least_p=least)


UNITS = {"family": "families", "person": "people", "session": "sessions", "run": "runs"}


def adjusted_scores(scores: Scores) -> Scores:
    """With no refits, and of the targets and predictions as a test compares them."""
    statistic, plain = scores.statistic, scores.without_refits
    if not statistic.adjusts:
        return plain
    decisions = statistic.adjusted(plain.validation.levelled)
    validation = replace(plain.validation, decisions=decisions, folds=(), results=())
    return Scores(replace(statistic, targets=statistic.adjusted(statistic.targets)), validation)


def _permute_fixed_predictions(scores: Scores) -> Test:
    """This is exact for a saved model, which learnt nothing from these targets."""
    statistic, seed = scores.statistic, scores.learner.analysis.random_seed
    (name,) = nulls_for(statistic)
    draws = islice(permutations(statistic, name, seed), PERMUTATIONS)
    targets = np.column_stack([statistic.targets, *draws])
    observed, *null = statistic.mean_scores(targets, scores.validation.levelled[:, None])
    return Test(
        observed,
        {name: p_value(observed, np.array(null))},
        f"{len(null)} permutations against fixed predictions: {name}",
        {name: np.array(null)},
        least_p=1 / (1 + len(null)),
    )


def _lead_over_other_curves(scores: Scores) -> Array:
    """(people, 1): how much better the predictions fit their own person's curve than others'."""
    statistic = scores.statistic
    y, f = statistic.factors(statistic.targets, scores.validation.levelled)
    varies = np.array([y[rows].any() for rows in statistic.people])
    table = _swap_scores(statistic, f)
    own = table.diagonal()
    others = (table[:, varies].sum(axis=1) - own) / max(varies.sum() - 1, 1)
    return np.where(varies, own - others, np.nan)[:, None]


def _swap_scores(statistic: Statistic, f: Array) -> Array:
    """Each person's predictions against each person's curve."""
    curves, everyone = Curves(statistic), range(len(statistic.people))
    table = np.empty((len(everyone), len(everyone)))
    schedule, lent = None, np.empty(0)
    for person, rows in enumerate(statistic.people):
        # People rated at the same times borrow the same curves.
        if (own := [curves.onsets[run].tobytes() for run in curves.runs[person]]) != schedule:
            factors = [statistic.kind.target_factor(curves.lend(d, person)) for d in everyone]
            schedule, lent = own, np.reshape(factors, (len(everyone), -1))
        table[person] = lent @ f[rows].ravel()
    return table


def p_of_each_person(scores: Scores, test: Test) -> Array | None:
    """Whether the predictions follow each person's targets, where these vary within people."""
    statistic, levelled = scores.statistic, scores.validation.levelled
    if statistic.across_people:
        return None
    if len(statistic.people) == 1:
        return np.array([test.p_value])
    if statistic.personal:
        tests = (test_without_refits(scores.of_person(rows)) for rows in statistic.people)
        return np.array([own.p_value if own else np.nan for own in tests])
    # A held-out person's ratings trained nothing, so their own permutations are exact.
    rng, p_values = np.random.default_rng(scores.learner.analysis.random_seed), []
    y, f = statistic.factors(statistic.targets, levelled)
    for exchange in exchanges_of(statistic):
        rows = np.concatenate(exchange.runs)
        observed = np.vdot(y[rows], f[rows]) if y[rows].any() else np.nan
        p_values.append(p_value(observed, exchange.products(y, f, rng, PERMUTATIONS)))
    return np.array(p_values)
