"""P-values that need no refit."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from bids_painpredict.evaluation.estimates import FOLD_DEPENDENCE
from bids_painpredict.evaluation.nulls import SWAP, Curves, nulls_for
from bids_painpredict.evaluation.statistic import Statistic
from bids_painpredict.study import Array

DRAWS = 4999
TIE = 1e-9


@dataclass(frozen=True)
class Test:
    """A one-sided test. It must beat every null, so `p_value` is the largest."""

    __test__ = False  # not one for pytest to collect

    observed: float
    nulls: Mapping[str, Array]
    per_person: Array | None = None
    # How far the true variance under swaps exceeds that of their draws.
    swap_dependence: float = 1.0
    refitted: bool = False

    @property
    def method(self) -> str:
        draws = len(next(iter(self.nulls.values())))
        how = f"{draws} refitted permutations" if self.refitted else "fixed predictions"
        return f"{how}: {', '.join(self.nulls)}"

    @property
    def p_values(self) -> dict[str, float]:
        values = {name: p_value(self.observed, null) for name, null in self.nulls.items()}
        if SWAP in values and self.swap_dependence > 1:
            # The two agree on a normal null. The first keeps the ceiling that r puts on the swaps
            # of a few people, and the second can fall as low as the draws allow.
            by_quantile = ndtr(ndtri(values[SWAP]) / np.sqrt(self.swap_dependence))
            wider = widened(self.nulls[SWAP], self.swap_dependence)
            values[SWAP] = min(float(by_quantile), p_value(self.observed, wider))
        return values

    @property
    def p_value(self) -> float:
        return max(self.p_values.values())


def p_value(observed: float, null: Array) -> float:
    """(1 + k) / (1 + N). A draw with no score counts against the result."""
    if not np.isfinite(observed):
        return np.nan
    return float((1 + np.count_nonzero(~(null < observed - TIE))) / (1 + len(null)))


def fixed_prediction_test(statistic: Statistic, decisions: Array, seed: int) -> Test | None:
    """Score levelled held-out decisions, as they are, against targets drawn from each null."""
    rng, names = np.random.default_rng(seed), nulls_for(statistic)
    y, f = statistic.factors(statistic.targets, decisions)
    varies = np.array([y[rows].any() for rows in statistic.groups])
    if not varies.any():
        return None
    scores = np.where(varies, [np.vdot(y[rows], f[rows]) for rows in statistic.groups], np.nan)
    draws = np.array([exchange.products(y, f, rng, DRAWS) for exchange in statistic.exchanges])
    exchanged = draws[varies].mean(axis=0)
    nulls = {names[0]: widened(exchanged) if statistic.folds else exchanged}
    if SWAP in names and varies.sum() > 1:
        table = _swap_scores(statistic, f)[np.ix_(varies, varies)]
        donors = rng.permuted(np.tile(np.arange(len(table)), (DRAWS, 1)), axis=1)
        nulls[SWAP] = table[np.arange(len(table)), donors].mean(axis=1)
    per_person = None
    if not statistic.across_people:
        # Only a personal model has seen any of its person's ratings.
        own = widened(draws) if statistic.personal else draws
        per_person = np.array(list(map(p_value, scores, own)))
    # A donor's curve trained the prediction. That favours the null, and most among few people.
    swap_dependence = swap_variance_ratio(int(varies.sum())) if statistic.folds else 1
    return Test(float(scores[varies].mean()), nulls, per_person, swap_dependence)


def swap_variance_ratio(people: int) -> float:
    return max(FOLD_DEPENDENCE * (1 - 2 / people), 1)


def widened(null: Array, variance_ratio: float = FOLD_DEPENDENCE) -> Array:
    """Draws, along the last axis, with that many times their variance."""
    mean = null.mean(axis=-1, keepdims=True)
    return np.asarray(mean + variance_ratio**0.5 * (null - mean))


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
