"""Simulated studies as weak as real ones, and the held-out r of each feature set in them.

python -m benchmarks.weak_studies [SEED ...]
"""

import sys
from dataclasses import replace

import numpy as np

from benchmarks.common import correlations, heading, row
from bids_painpredict import Recipe, cross_validate
from bids_painpredict.simulation import Scenario, simulate_study

FEATURES = ("multiscale", "clusters", "regions", "voxels")
REALISTIC = Scenario(
    people=12,
    voxel_mm=6.0,
    pattern_spread=0.3,
    smooth_noise=0.5,
    shared_noise=0.4,
    rating_noise=8.0,
)
# 30 trials a person.
TRIALS = replace(REALISTIC, design="trials", volumes=305, tr=3.0, evoked=0.3, curvature=2.0)
# Each signal gives the best of FEATURES an r of 0.3 to 0.5.
WEAK = {
    "blobs": replace(TRIALS, signal=1.0),
    "regions": replace(TRIALS, sources="regions", signal=0.5),
    "fine": replace(TRIALS, sources="fine", signal=0.38),
    "continuous": replace(REALISTIC, volumes=150, signal=0.6),
    "elsewhere": replace(TRIALS, sources="elsewhere", signal=1.2),
}
# The drug takes away 30% of the pain, about 15 points. With relief=0, only its side effect is left.
WEAK_DRUG = replace(WEAK["blobs"], sessions=2, relief=0.3, side_effect=0.5)


def held_out_r(scenario):
    """The mean over people of Pearson's r, for each of FEATURES."""
    study = simulate_study(scenario)
    predictions = (cross_validate(study, Recipe(features)).predictions for features in FEATURES)
    return [correlations(study.ratings, each, study.person_of_row).mean() for each in predictions]


def main():
    seeds = [int(seed) for seed in sys.argv[1:]] or [0, 1, 2]
    heading("Study", *(f"`{features}`" for features in FEATURES))
    for name, scenario in (WEAK | {"drug": WEAK_DRUG}).items():
        scores = np.mean([held_out_r(replace(scenario, seed=seed)) for seed in seeds], axis=0)
        row(name, *(f"{r:.2f}" for r in scores))


if __name__ == "__main__":
    main()
