"""Means over people, with their 95% intervals."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from bids_painpredict.study import Array, finite_mean

# In cross-validation each pair of people meets twice, as learner and as judge. That doubles the
# variance of the mean score, which fixed predictions and independent people would both miss.
FOLD_DEPENDENCE = 2.0
UNBOUNDED = (-np.inf, np.inf)


class Estimate(NamedTuple):
    """NaN stands for what could not be worked out."""

    value: float = np.nan
    low: float = np.nan
    high: float = np.nan

    def columns(self, name: str) -> dict[str, float]:
        return {name: self.value, f"{name}_ci_low": self.low, f"{name}_ci_high": self.high}


def mean_estimate(
    values: Array,
    variance_ratio: float = 1.0,
    bounds: tuple[float, float] = UNBOUNDED,
    shared_error: float = 0.0,
) -> Estimate:
    """Student's interval, for a mean whose variance is that many times what independence gives.

    Scores crowd against a bound and trail away from it, so the interval is taken on a scale with
    none: Fisher's z between two bounds, and the logarithm above one. `shared_error` is on that
    scale, and stands for what all the values have in common.
    """
    values = values[np.isfinite(values)]
    if len(values) < 2:
        return Estimate(finite_mean(values))
    mean, (low, high) = float(values.mean()), bounds
    error = np.sqrt(variance_ratio * values.var(ddof=1) / len(values))
    sides = stdtrit(len(values) - 1, 0.975) * np.array([-1, 1])
    if np.isfinite(high - low) and np.isclose(mean, bounds).any():
        # All on one bound have no spread, yet prove little: this is Clopper and Pearson's reach.
        reach = (high - low) * (1 - 0.025 ** (1 / len(values)))
        ends = np.clip(mean + np.sign(sides) * reach, low, high)
    elif not low < mean < high or bounds == UNBOUNDED:
        ends = np.clip(mean + sides * error, low, high)
    elif np.isinf(high):
        ends = low + (mean - low) * np.exp(np.minimum(sides * error / (mean - low), 20))
    else:
        half = (high - low) / 2
        r = (mean - low) / half - 1
        z_error = np.hypot(error / half / (1 - r * r), shared_error)
        ends = low + half * (1 + np.tanh(np.arctanh(r) + sides * z_error))
    return Estimate(mean, float(ends[0]), float(ends[1]))


def fold_variance(values: Array, chance: float, jackknifed: bool) -> float:
    """What shared training adds to the variance of a mean score, as a multiple of that variance.

    At chance it doubles it, and far from chance the models hardly depend on who trained them.
    The allowances for few people and for the jackknife, which refits nothing, are from simulation.
    """
    values = values[np.isfinite(values)]
    if jackknifed:
        return 2.5
    if len(values) < 2 or not values.var():
        return FOLD_DEPENDENCE - 1
    t_squared = len(values) * (values.mean() - chance) ** 2 / values.var(ddof=1)
    return float(7 / len(values) + (FOLD_DEPENDENCE - 1) / (1 + t_squared / 16))


def pseudo_values(score: Callable[[Array], Array], units: Sequence[Array]) -> Array:
    """(units, scores): the jackknife's stand-ins for a score that exists only across units.

    Their mean is the score of all rows, and their spread gives its standard error.
    """
    whole = np.asarray(score(np.concatenate(units)), float)
    if len(units) < 3:
        return whole[None]
    others = [np.concatenate([*units[:index], *units[index + 1 :]]) for index in range(len(units))]
    without = np.array([score(rows) for rows in others], float)
    without = np.where(np.isfinite(without), without, whole)
    return np.asarray(whole + (len(units) - 1) * (without.mean(axis=0) - without))
