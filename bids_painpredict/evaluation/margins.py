"""Prediction intervals from held-out residuals."""

import numpy as np

from bids_painpredict.study import Array

LEVEL = 0.9


def margin(residuals: list[Array]) -> float:
    """Half the interval's width, from each person's absolute held-out residuals."""
    # A person's errors go together, so a few people understate those of the next one.
    widening = np.sqrt(1 + 1 / len(residuals))
    return float(np.quantile(np.concatenate(residuals), LEVEL) * widening)


def coverage(residuals: list[Array]) -> float:
    """The mean share of a person's residuals within the margin that the others give."""
    if len(residuals) < 2:
        return np.nan
    shares = [
        np.mean(own <= margin(residuals[:person] + residuals[person + 1 :]))
        for person, own in enumerate(residuals)
    ]
    return float(np.mean(shares))
