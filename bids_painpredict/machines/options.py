"""The few options that a machine is given."""

from dataclasses import dataclass

# The default grid of iterations ends at the first, unless it grows to the second.
USUAL_ITERATIONS, MOST_ITERATIONS = 200, 800


@dataclass(frozen=True)
class MachineOptions:
    kernel: str = "gaussian"
    nu: float = 1.0
    sigmas: tuple[float, ...] = ()  # empty for a grid that the training data suggest
    max_iter: int | None = None  # None for a grid that grows where the data ask for it
    exact: bool = False  # no approximation, at any size
    paper_rule: bool = False  # tune as the paper does, on features and targets as they are
    hurry: bool = False  # a little accuracy may be traded for speed, even on few rows
