"""Prediction intervals from held-out residuals."""

import numpy as np

from bids_painpredict.study import Array, groups_of

LEVEL = 0.9


def margin(residuals: list[Array]) -> float:
    """Half the interval's width, from each person's absolute held-out residuals."""
    return float(np.quantile(np.concatenate(residuals), LEVEL) * _widening(len(residuals)))


def _widening(people: int) -> float:
    """A person's errors go together, so a few people understate those of the next one."""
    return float(np.sqrt(1 + 1 / people))


def coverage(residuals: list[Array]) -> float:
    """The mean share of a person's residuals within the margin that the others give."""
    if len(residuals) < 2:
        return np.nan
    # One sort serves every person, where a quantile for each would take people x samples.
    everyone = np.concatenate(residuals)
    order = np.argsort(everyone)
    owners = np.repeat(np.arange(len(residuals)), list(map(len, residuals)))[order]
    ordered, shares = everyone[order], []
    for ranks in groups_of(owners):
        last = len(ordered) - len(ranks) - 1
        around = np.array([np.floor(LEVEL * last), np.ceil(LEVEL * last)], int)
        # The others' k-th value lies as many places further on as this person has below it.
        places = around + np.searchsorted(ranks - np.arange(len(ranks)), around, "right")
        quantile = np.interp(LEVEL * last, around, ordered[places])
        shares.append(np.mean(ordered[ranks] <= quantile * _widening(len(residuals) - 1)))
    return float(np.mean(shares))
