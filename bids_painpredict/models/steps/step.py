"""What every step offers, and the training data that pass through the steps."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Literal, Self

from bids_painpredict.study import Array
from bids_painpredict.targets.kind import TargetKind


@dataclass(frozen=True, eq=False)
class Batch:
    """Training data on their way to the machine, whose f will predict gain * f + offset."""

    x: Array  # (rows, signals x parts)
    y: Array  # (rows, columns, outputs)
    gain: Array  # (columns, outputs)
    offset: Array
    mean: Array  # the mean sample before any centring, in the units that `x` now has
    kind: TargetKind
    groups: list[Array]  # the rows to learn within
    people: list[Array]
    runs: list[Array]
    parts: int = 1
    keep: int | None = None  # --keep-features
    centred_within: list[Array] | None = None  # the rows that share a mean, once that is settled


@dataclass(frozen=True, eq=False)
class Step(ABC):
    """Its fields are the arrays that a saved model keeps. One with none acts in training alone."""

    name: ClassVar[str]
    description: ClassVar[str] = ""  # a clause for the methods text, if it deserves one
    # What lets a fit go through the samples' inner products. A step of "features" rules that out.
    acts_on: ClassVar[Literal["features", "each feature", "rows", "targets"]] = "features"

    @classmethod
    @abstractmethod
    def fit(cls, batch: Batch) -> tuple[Self | None, Batch]:
        """What a model must repeat on new samples, if anything, and the batch after the step."""

    def apply(self, x: Array) -> Array:
        """Each row by itself."""
        return x

    def weights_before(self, weights: Array, width: int) -> Array:
        """Weights (features, outputs) on the step's result, as weights on its `width` inputs."""
        return weights

    def columns_after(self, columns: Array) -> Array:
        """Which extracted feature each column stands for, given the same before the step."""
        return columns
