"""Tests at many locations at once, corrected by the largest score under each null.

The nulls are those of the summary, so slow drift and a shared clock pass for signal no more here
than there.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
from scipy.special import stdtr

from bids_painpredict.evaluation.nulls import nulls_for, permutations
from bids_painpredict.evaluation.statistic import Statistic
from bids_painpredict.signals.connectivity import fisher_z
from bids_painpredict.study import Array
from bids_painpredict.targets.numbers import unit_deviations

ALPHA = 0.05
DRAWS = 499
TIE = 1e-5  # scores are float32

# Some locations' observed scores, and for each null their largest score in every draw.
Part = tuple[Array, Sequence[Array]]


@dataclass(frozen=True)
class TestedMap:
    """A score and a family-wise p for each location. Scores past `threshold` have p <= ALPHA."""

    __test__ = False  # not one for pytest to collect

    scores: Array
    p_values: Array
    threshold: float  # infinite where there are too few people for any score to pass
    nulls: Sequence[str]


@dataclass(frozen=True, eq=False)
class MaxTest:
    """Scores are balanced accuracies, or correlations averaged over people through Fisher's z.

    Held-out predictions are tested on one side. Signals, which no fold has trained, on both.
    """

    statistic: Statistic
    held_out: bool
    draws: dict[str, slice]  # each null's columns; the first column is the observed target
    encoded: Sequence[Array]  # for each person, (rows x classes, columns)
    counts: Array  # for each column, the people whose target varies

    @classmethod
    def draw(cls, statistic: Statistic, seed: int, held_out: bool) -> "MaxTest":
        names = nulls_for(statistic)
        columns, draws = [statistic.targets], {}
        for name in names:
            start = len(columns)
            columns += islice(permutations(statistic, name, seed), DRAWS)
            draws[name] = slice(start, len(columns))
        encoded = [
            np.array([statistic.kind.target_factor(y[rows]).ravel() for y in columns], np.float32).T
            for rows in statistic.groups
        ]
        counts = np.sum([each.any(axis=0) for each in encoded], axis=0, dtype=np.float32)
        return cls(statistic, held_out, draws, encoded, np.maximum(counts, 1))

    def score(self, values: Array) -> Part:
        """`values` (rows, locations) are predicted classes, or numbers to correlate."""
        classes = len(self.statistic.kind.names)
        total = np.zeros((values.shape[1], len(self.counts)), np.float32)
        for rows, targets in zip(self.statistic.groups, self.encoded, strict=True):
            if classes:
                chosen = values[rows].T[..., None] == np.arange(classes)
                total += chosen.reshape(len(total), -1).astype(np.float32) @ targets
            else:
                total += fisher_z(unit_deviations(values[rows]).T.astype(np.float32) @ targets)
        total /= self.counts
        maxima = []
        for columns in self.draws.values():
            null = total[:, columns]
            if self.held_out:
                mean = null.mean(axis=1, keepdims=True)
                null = mean + self.statistic.variance_ratio**0.5 * (null - mean)
            maxima.append((null if self.held_out else np.abs(null)).max(axis=0))
        return total[:, 0].copy(), maxima

    def conclude(self, parts: Iterable[Part]) -> TestedMap:
        observed, maxima = zip(*parts, strict=True)
        scores = np.concatenate(observed).astype(float)
        sizes = scores if self.held_out else np.abs(scores)
        p_values, threshold = np.zeros(len(scores)), -np.inf
        for per_part in zip(*maxima, strict=True):
            null = np.sort(np.max(per_part, axis=0)).astype(float) + TIE
            reached = 1 + len(null) - np.searchsorted(null, sizes)
            p_values = np.maximum(p_values, reached / (1 + len(null)))
            allowed = int(ALPHA * (1 + len(null)))
            threshold = max(threshold, null[-allowed] if allowed else np.inf)
        if not self.statistic.kind.classifies:
            scores = np.tanh(scores)
            threshold = np.tanh(threshold) if np.isfinite(threshold) else threshold
        return TestedMap(scores, p_values, float(threshold), list(self.draws))


def t_values(mean: Array, error: Array) -> Array:
    """mean / error, kept finite where the units agree exactly."""
    return np.asarray(mean / np.maximum(error, 1e-6 * np.abs(mean) + 1e-30))


def discoveries(t: Array, degrees: int) -> Array:
    """Which two-sided t tests pass a false discovery rate of ALPHA."""
    # Importing scipy.stats takes half a second, which a run without maps need not pay.
    from scipy.stats import false_discovery_control

    if degrees < 1:
        return np.zeros(t.shape, bool)
    p_values = np.minimum(2 * stdtr(degrees, -np.abs(t.astype(float))), 1)
    return np.asarray(false_discovery_control(p_values, axis=None) <= ALPHA).reshape(t.shape)
