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
    values: Array, variance_ratio: float = 1.0, bounds: tuple[float, float] = UNBOUNDED
) -> Estimate:
    """Student's interval, for a mean whose variance is that many times what independence gives."""
    values = values[np.isfinite(values)]
    if len(values) < 2:
        return Estimate(finite_mean(values))
    error = np.sqrt(variance_ratio * values.var(ddof=1) / len(values))
    margin = stdtrit(len(values) - 1, 0.975) * error
    low, high = np.clip([values.mean() - margin, values.mean() + margin], *bounds)
    return Estimate(float(values.mean()), float(low), float(high))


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
