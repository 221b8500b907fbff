"""A published signature as a machine: training only puts its response on the rating's scale."""

from dataclasses import dataclass

import numpy as np

from bids_painpredict.machines.predictor import Predictor
from bids_painpredict.machines.tuning import Fit, Problem


@dataclass(frozen=True)
class Rescaling:
    keeps_sign: bool = True  # so that a signature which predicts backwards shows it
    regresses: bool = True
    classifies: bool = True
    needs_voxels: bool = False

    def fit(self, problem: Problem) -> Fit:
        y = problem.y.reshape(len(problem.x), -1)
        slopes = problem.x.T @ y / np.square(problem.x).sum()
        return Fit(Predictor(np.zeros(y.shape[1]), np.abs(slopes) if self.keeps_sign else slopes))
