"""What every kind of target offers. NaN always stands for a sample with no target."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from bids_painpredict.study import Array, Study
from bids_painpredict.study.scales import Scale


@dataclass(frozen=True)
class TargetKind(ABC):
    names: tuple[str, ...] = ()  # of the classes

    name: ClassVar[str]  # what stored analyses and models call the kind
    classifies: ClassVar[bool]
    noun: ClassVar[str]  # what messages call the targets
    statistic: ClassVar[str]  # the metric that is tested
    score_name: ClassVar[str]  # the same, in words
    beside: ClassVar[str]  # the metric that reports show next to it
    # For the methods text: the score, and what tuning minimises or maximises.
    score_description: ClassVar[str]
    tuned_on: ClassVar[str]
    with_intervals: ClassVar[tuple[str, ...]]
    compared: ClassVar[tuple[str, ...]]  # the metrics in which two rows are compared

    @property
    def outputs(self) -> int:
        """How many values a machine gives for a sample."""
        return 1

    @property
    def output_names(self) -> tuple[str, ...]:
        """Those of the outputs, where there are several."""
        return ()

    @property
    def is_ordered(self) -> bool:
        """Whether more of the target means more of something, as classes by name do not."""
        return True

    @abstractmethod
    def steps(self, for_ratings: Sequence[str] = ()) -> list[str]:
        """Those that put training targets on the machines' scale. `for_ratings` are a design's."""

    @abstractmethod
    def scale_in(self, study: Study, targets: Array) -> Scale:
        """The declared scale that these targets lie on, if there is one."""

    @abstractmethod
    def on_own_scales(self, targets: Array, study: Study, rows: Array) -> Array:
        """Targets of `rows`, each as its own run would give it."""

    @abstractmethod
    def is_copy(self, values: Array, targets: Array) -> bool:
        """Whether `values` are the targets under another name."""

    @abstractmethod
    def regressors(self, targets: Array) -> Array:
        """(rows, outputs), in the units that a slope on the target is reported in."""

    @property
    @abstractmethod
    def chance(self) -> float:
        """The statistic of a model that knows nothing."""

    @abstractmethod
    def check(self, targets: Array) -> None:
        """Refuse values that are no targets of this kind."""

    @abstractmethod
    def encode(self, targets: Array) -> Array:
        """The targets as machines see them, with a last axis of outputs."""

    @abstractmethod
    def decode(self, decisions: Array) -> Array:
        """Predicted targets, from a machine's values."""

    @abstractmethod
    def labels(self, targets: Array) -> Any:
        """The targets as tables show them."""

    @abstractmethod
    def row_weights(self, targets: Array) -> Array:
        """How much each sample counts in the score, with a mean of one."""

    @abstractmethod
    def metrics(self, targets: Array, decisions: Array, levelled: Array) -> dict[str, float]:
        """Every score. `levelled` are the decisions, free of their folds' training means."""

    @abstractmethod
    def statistics(self, targets: Array, predictions: Array) -> Array:
        """The statistic of each column of two arrays (rows, columns).

        It is NaN where the targets never vary, and chance where only the predictions do not.
        """

    @abstractmethod
    def flipped(self, targets: Array, rng: np.random.Generator, draws: int, means: Array) -> Array:
        """(draws, rows): one unit's targets, each time as they are or all turned another way.

        `means` has the mean target of each row's person.
        """

    def canonical(self, targets: Array) -> Array:
        """The same for any two sets of targets from which a machine learns the same."""
        return targets

    @abstractmethod
    def target_factor(self, targets: Array) -> Array:
        """(rows, k), whose inner product with `prediction_factor` is the statistic.

        That form makes a null's draws cheap. It is zero if the targets never vary.
        """

    @abstractmethod
    def prediction_factor(self, predictions: Array) -> Array: ...

    @abstractmethod
    def towards(self, decisions: Array, first: str, second: str) -> Array | None:
        """One value per sample by which two conditions are compared, if there is one."""

    def describe_towards(self, first: str, second: str) -> str | None:
        """What the values of `towards` are, unless they are the predictions themselves."""
        return None
