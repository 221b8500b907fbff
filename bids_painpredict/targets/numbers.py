"""A number as the target: a rating, or a person's score."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bids_painpredict.errors import UsageError
from bids_painpredict.study import Array, Study
from bids_painpredict.study.scales import NO_SCALE, Scale
from bids_painpredict.targets.kind import TargetKind

# Differences smaller than this share of the values' size are rounding, not variation.
CONSTANT = 1e-9
COPY = 0.99999  # the correlation of a rounded copy


def unit_deviations(values: Array) -> Array:
    """Columns centred and of length one, so that inner products are Pearson's r; 0 if constant."""
    deviations = values - values.mean(axis=0)
    varies = np.ptp(values, axis=0) > CONSTANT * np.abs(values).max(axis=0)
    return np.asarray(deviations / np.where(varies, np.linalg.norm(deviations, axis=0), np.inf))


def pearson_r(y: Array, f: Array) -> float:
    """NaN where either is constant."""
    a, b = unit_deviations(y), unit_deviations(f)
    return float(np.clip(a @ b, -1, 1)) if a.any() and b.any() else np.nan


@dataclass(frozen=True)
class Numbers(TargetKind):
    name = "numbers"
    classifies = False
    noun = "ratings"
    statistic = "pearson_r"
    score_name = "r"
    beside = "rho2"
    score_description = "Pearson's r between prediction and target"
    tuned_on = "squared error"
    with_intervals = ("pearson_r", "rho2", "mse")
    compared = ("pearson_r", "mse")

    def steps(self, for_ratings: Sequence[str] = ()) -> list[str]:
        return [*for_ratings, "scale-ratings"]

    def scale_in(self, study: Study, targets: Array) -> Scale:
        low, high = study.scale
        return study.scale if low <= targets.min() and targets.max() <= high else NO_SCALE

    def on_own_scales(self, targets: Array, study: Study, rows: Array) -> Array:
        return study.on_own_scales(targets, rows)

    def is_copy(self, values: Array, targets: Array) -> bool:
        return abs(pearson_r(values, targets)) > COPY

    def regressors(self, targets: Array) -> Array:
        return self.encode(targets)

    @property
    def chance(self) -> float:
        return 0.0

    def check(self, targets: Array) -> None:
        if np.isinf(targets).any():
            raise UsageError("A target is infinite. Give NaN where there is none.")

    def encode(self, targets: Array) -> Array:
        return targets[..., None].astype(float)

    def decode(self, decisions: Array) -> Array:
        return decisions[..., 0]

    def labels(self, targets: Array) -> Array:
        return targets

    def row_weights(self, targets: Array) -> Array:
        return np.ones(len(targets))

    def metrics(self, targets: Array, decisions: Array, levelled: Array) -> dict[str, float]:
        """rho2 is the paper's relative error |y - f| / |y|, not a squared correlation."""
        errors = targets - self.decode(decisions)
        mse = float(np.mean(errors**2))
        return {
            "rho2": np.sqrt(mse / np.mean(targets**2)) if targets.any() else np.nan,
            "pearson_r": pearson_r(targets, self.decode(levelled)),
            "mse": mse,
            "mae": float(np.mean(np.abs(errors))),
            "r2": 1 - mse / targets.var() if np.ptp(targets) else np.nan,
        }

    def statistics(self, targets: Array, predictions: Array) -> Array:
        y, f = unit_deviations(targets), unit_deviations(predictions)
        return np.where(y.any(axis=0), np.vecdot(y.T, f.T), np.nan)

    def flipped(self, targets: Array, rng: np.random.Generator, draws: int, means: Array) -> Array:
        return np.where(rng.random((draws, 1)) < 0.5, targets, 2 * means - targets)

    def target_factor(self, targets: Array) -> Array:
        return unit_deviations(targets)[:, None]

    def prediction_factor(self, predictions: Array) -> Array:
        return unit_deviations(predictions)[:, None]

    def towards(self, decisions: Array, first: str, second: str) -> Array:
        return self.decode(decisions)
