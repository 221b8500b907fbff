"""The few options that a machine is given."""

from dataclasses import dataclass


@dataclass(frozen=True)
class MachineOptions:
    kernel: str = "gaussian"
    nu: float = 1.0
    sigmas: tuple[float, ...] = ()  # empty for a grid that the training data suggest
    max_iter: int = 200
    exact: bool = False  # no approximation, at any size
    paper_rule: bool = False  # tune as the paper does, on features and targets as they are
    hurry: bool = False  # a little accuracy may be traded for speed, even on few rows
