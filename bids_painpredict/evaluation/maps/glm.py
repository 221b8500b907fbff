"""The mass-univariate model: each voxel regressed on the target, person by person."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import stdtrit

from bids_painpredict.evaluation.maps.correction import (
    ALPHA,
    MaxTest,
    Part,
    TestedMap,
    discoveries,
    t_values,
)
from bids_painpredict.evaluation.maps.voxel_samples import VoxelSamples
from bids_painpredict.evaluation.statistic import Statistic
from bids_painpredict.models.training import independent_units
from bids_painpredict.parallel import run_jobs
from bids_painpredict.settings import Execution
from bids_painpredict.signals.scaling import centre_within
from bids_painpredict.study import Array, groups_of

VOXELS_PER_JOB = 512


@dataclass(frozen=True)
class Glm:
    """Arrays are (voxels, outputs). With more than two classes, each stands against the rest."""

    slopes: Array
    t: Array
    degrees: int  # the fewest over the outputs
    correlations: TestedMap

    @property
    def bonferroni_threshold(self) -> float:
        return float(stdtrit(self.degrees, 1 - ALPHA / 2 / self.t.size))

    @property
    def fdr_threshold(self) -> float:
        return float(np.abs(self.t[discoveries(self.t, self.degrees)]).min(initial=np.inf))


def glm_map(samples: VoxelSamples, statistic: Statistic, seed: int, execution: Execution) -> Glm:
    regressors = statistic.kind.regressors(statistic.targets)
    starts = range(0, len(samples.x), VOXELS_PER_JOB)
    parts: list[Part] = []
    second_levels = []
    for regressor in regressors.T:
        single = Statistic(statistic.study, regressor)
        # One seed gives every class the same draws, so that the correction spans them all.
        test = MaxTest.draw(single, seed, held_out=False)
        parts += run_jobs(_score, (samples, test), starts, execution, "GLM")
        second_levels.append(_second_level(_slopes(samples.x, single)))
    slopes, t, degrees = zip(*second_levels, strict=True)
    found = test.conclude(parts)
    scores, p_values = (each.reshape(len(t), -1).T for each in (found.scores, found.p_values))
    correlations = replace(found, scores=scores, p_values=p_values)
    return Glm(np.transpose(slopes), np.transpose(t), min(degrees), correlations)


def _score(shared: tuple[VoxelSamples, MaxTest], start: int) -> Part:
    samples, test = shared
    return test.score(samples.x[start : start + VOXELS_PER_JOB].T)


def _slopes(x: Array, statistic: Statistic) -> Array:
    """(units, voxels) for each person, or each run of a lone person. Each run has its own level."""
    study, rated = statistic.study, np.flatnonzero(np.isfinite(statistic.targets))
    slopes = []
    for places in groups_of(independent_units(study, rated)):
        rows = rated[places]
        y = centre_within(statistic.targets[rows], groups_of(study.run_of_row[rows]))
        if y.any():
            slopes.append(x.take(rows, axis=1) @ (y / (y @ y)).astype(np.float32))
    return np.reshape(slopes, (-1, len(x))).astype(float)


def _second_level(slopes: Array) -> tuple[Array, Array, int]:
    count, total = len(slopes), slopes.sum(axis=0)
    if count < 2:
        return total, np.zeros_like(total), 0
    error = slopes.std(axis=0, ddof=1) / np.sqrt(count)
    return total / count, t_values(total / count, error), count - 1
