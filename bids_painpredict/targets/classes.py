"""Classes as the target. A class is its position among the names.

The metrics come from one table of counts. scikit-learn's, which the tests compare them with, take
a millisecond each, and every person, fold and row needs six.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bids_painpredict.errors import UsageError
from bids_painpredict.study import Array, Study, finite_mean
from bids_painpredict.study.scales import NO_SCALE, Scale
from bids_painpredict.targets.kind import TargetKind

BY_THRESHOLD = ("low", "high")  # the classes of --rating-threshold


def share_above(higher: Array, lower: Array) -> float:
    """The area under the ROC curve: how often one of `higher` exceeds one of `lower`."""
    if not (len(higher) and len(lower)):
        return np.nan
    ordered = np.sort(lower)
    below = sum(np.searchsorted(ordered, higher, side) for side in ("left", "right"))
    return float(np.mean(below) / (2 * len(lower)))


@dataclass(frozen=True)
class Classes(TargetKind):
    """Of two classes the second is the positive one, and the machine has its output alone."""

    name = "classes"
    classifies = True
    noun = "classes"
    statistic = "balanced_accuracy"
    score_name = "balanced accuracy"
    beside = "auc"
    score_description = "balanced accuracy"
    tuned_on = "the correlation of decision values with the classes"
    with_intervals = ("balanced_accuracy", "auc")
    compared = ("balanced_accuracy",)

    @property
    def outputs(self) -> int:
        return len(self.names) if len(self.names) > 2 else 1

    @property
    def output_names(self) -> tuple[str, ...]:
        return self.names if self.outputs > 1 else ()

    @property
    def is_ordered(self) -> bool:
        return self.names == BY_THRESHOLD

    def steps(self, for_ratings: Sequence[str] = ()) -> list[str]:
        return ["mute-unseen-classes"]

    def scale_in(self, study: Study, targets: Array) -> Scale:
        return NO_SCALE

    def on_own_scales(self, targets: Array, study: Study, rows: Array) -> Array:
        return targets

    def is_copy(self, values: Array, targets: Array) -> bool:
        """A code for each class."""
        return len(set(zip(values, targets, strict=True))) == len(set(values)) == len(set(targets))

    def regressors(self, targets: Array) -> Array:
        # Half of +1 and -1, so that a slope is a difference between classes.
        return np.where(np.isnan(targets)[:, None], np.nan, self.encode(targets) / 2)

    @property
    def chance(self) -> float:
        return 1 / len(self.names)

    def check(self, targets: Array) -> None:
        strange = np.setdiff1d(targets[~np.isnan(targets)], range(len(self.names)))
        if len(strange):
            raise UsageError(
                f"The targets hold {strange[0]:g}, but {len(self.names)} classes are numbered 0 to "
                f"{len(self.names) - 1}. Count them from 0, and give NaN where there is none."
            )

    def encode(self, targets: Array) -> Array:
        codes = np.arange(len(self.names))[-self.outputs :]
        return np.where(targets[..., None] == codes, 1.0, -1.0)

    def decode(self, decisions: Array) -> Array:
        return np.where(np.isnan(decisions[..., 0]), np.nan, self._of_each(decisions).argmax(-1))

    def _of_each(self, decisions: Array) -> Array:
        """A decision value for every class."""
        return decisions if self.outputs > 1 else decisions * [-1, 1]

    def labels(self, targets: Array) -> Any:
        return pd.Series(targets).map(dict(enumerate(self.names))).to_numpy()

    def row_weights(self, targets: Array) -> Array:
        _, members, counts = np.unique(targets, return_inverse=True, return_counts=True)
        return np.asarray(len(targets) / (len(counts) * counts[members]))

    def confusion(self, targets: Array, decisions: Array) -> Array:
        """Counts, with a row for each true class and a column for each predicted one."""
        count = len(self.names)
        cells = (targets * count + self.decode(decisions)).astype(int)
        return np.bincount(cells, minlength=count**2).reshape(count, count)

    def by_class(self, targets: Array, decisions: Array) -> dict[str, Array]:
        """Each class against the rest. A class's sensitivity is its own accuracy."""
        counts = self.confusion(targets, decisions)
        hits, true, called = counts.diagonal(), counts.sum(axis=1), counts.sum(axis=0)
        rejections = len(targets) - true - called + hits
        areas = [
            share_above(values[targets == code], values[targets != code])
            for code, values in enumerate(self._of_each(decisions).T)
        ]
        with np.errstate(invalid="ignore"):
            return {
                "sensitivity": hits / true,
                "specificity": rejections / (len(targets) - true),
                "ppv": hits / called,
                "npv": rejections / (len(targets) - called),
                "auc": np.array(areas),
            }

    def metrics(self, targets: Array, decisions: Array, levelled: Array) -> dict[str, float]:
        """Those of the positive class, or the mean over more than two."""
        by_class = self.by_class(targets, levelled)
        balanced = finite_mean(by_class["sensitivity"]) if np.ptp(targets) else np.nan
        accuracy = float(np.mean(targets == self.decode(levelled)))
        return {"accuracy": accuracy, "balanced_accuracy": balanced} | {
            name: finite_mean(values[-self.outputs :]) for name, values in by_class.items()
        }

    def statistics(self, targets: Array, predictions: Array) -> Array:
        members = targets == np.arange(len(self.names))[:, None, None]
        counts, hits = members.sum(axis=1), (members & (targets == predictions)).sum(axis=1)
        present = np.count_nonzero(counts, axis=0)
        return np.where(present > 1, (hits / np.maximum(counts, 1)).sum(axis=0) / present, np.nan)

    def flipped(self, targets: Array, rng: np.random.Generator, draws: int, means: Array) -> Array:
        """The unit's classes trade their names."""
        present, places = np.unique(targets, return_inverse=True)
        return rng.permuted(np.tile(present, (draws, 1)), axis=1)[:, places]

    def canonical(self, targets: Array) -> Array:
        """Each class goes by the first sample that has it."""
        _, firsts, places = np.unique(targets, return_index=True, return_inverse=True)
        return firsts[places]

    def target_factor(self, targets: Array) -> Array:
        indicators = self.prediction_factor(targets)
        counts = indicators.sum(axis=0)
        present = np.count_nonzero(counts)
        if present < 2:
            return np.zeros_like(indicators)
        return np.asarray(indicators / np.maximum(counts * present, 1))

    def prediction_factor(self, predictions: Array) -> Array:
        return (predictions[:, None] == np.arange(len(self.names))).astype(float)

    def towards(self, decisions: Array, first: str, second: str) -> Array | None:
        """Towards `first` and away from `second`, where they name classes; else the positive."""
        signs = np.array([(name == first) - (name == second) for name in self.names])
        if signs.any():
            return np.asarray(self._of_each(decisions) @ signs / np.abs(signs).sum())
        return decisions[:, 0] if self.outputs == 1 else None

    def describe_towards(self, first: str, second: str) -> str:
        if first == second and self.outputs > 1:
            return "With more than two classes, a contrast must name one of them."
        way = f"away from {second}" if second and not first else f"towards {first or self.names[1]}"
        return f"Decision values, which point {way}."
