"""How well the default finds a weak signal: in simulated studies, and in few real people.

python -m benchmarks.sensitivity [SEED ...]
"""

import sys
from dataclasses import replace
from functools import partial

import numpy as np
from sklearn.svm import SVC

from benchmarks.common import PUBLIC_DATA, correlations, heading, public_study, row, section
from bids_painpredict import Analysis, Recipe, cross_validate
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
TITLES = {
    "blobs": "Blobs",
    "regions": "Whole regions",
    "fine": "Fine patterns",
    "continuous": "Blobs, with continuous ratings",
    "elsewhere": "Blobs away from the prior",
}
FAST = Scenario(people=12, design="trials", fast_trials=True, tr=2.0, voxel_mm=6.0, hand=1.5)
DRIFT_ALONE = Scenario(signal=0.0, drift=1.2, volumes=150, tr=8.0, voxel_mm=6.0)
NO_PRIOR, SPLITS = Analysis(prior="none"), 50
# The drug takes away 30% of the pain, about 15 points. With relief=0, only its side effect is left.


def mean_r(study, recipe):
    """The mean over held-out people of Pearson's r."""
    predictions = cross_validate(study, recipe).predictions
    return correlations(study.ratings, predictions, study.person_of_row).mean()


def weak_simulations(seeds):
    heading("Sources", *(f"`{features}`" for features in FEATURES), "`--prior none`")
    for name, scenario in WEAK.items():
        scores = []
        for seed in seeds:
            study = simulate_study(replace(scenario, seed=seed))
            recipes = [*map(Recipe, FEATURES), Recipe("multiscale", analysis=NO_PRIOR)]
            scores.append([mean_r(study, recipe) for recipe in recipes])
        row(TITLES[name], *(f"{r:.2f}" for r in np.mean(scores, axis=0)))


def fast_events(seeds):
    for name, signal in (("Fast shocks", 0.5), ("The same with the hand's response alone", 0)):
        studies = [simulate_study(replace(FAST, signal=signal, seed=seed)) for seed in seeds]
        scores = [[mean_r(study, Recipe(features)) for features in FEATURES] for study in studies]
        row(name, *(f"{r:.2f}" for r in np.mean(scores, axis=0)), "")


def circularity(seeds):
    studies = [simulate_study(replace(DRIFT_ALONE, seed=seed)) for seed in seeds]
    circular, default = (
        np.mean([mean_r(study, Recipe(features)) for study in studies])
        for features in ("own-clusters", "multiscale")
    )
    print(
        f"\nWith slow drift and no pain signal, the circular `own-clusters` scores {circular:.2f}, "
        f"and the default {default:.2f}."
    )


def heat_and_warmth():
    """Random sets of people train, and all the others are tested."""
    options = "--stimulus-events", "condition=heat,warmth", "--target-column", "condition"
    table = PUBLIC_DATA / "contrast-images" / "images.tsv"
    study = public_study("contrast-images", "--images", table, *options)
    is_heat = (study.samples["condition"] == "heat").to_numpy()
    voxels = np.vstack([run.whole_brain.voxels().T for run in study.runs])

    def ours(features, train, test):
        model = Recipe(features, classes=2).fit(study, train, is_heat[train])
        return model.decide(study, test)[:, 0, 0]

    def svm(train, test):
        machine = SVC(kernel="linear").fit(voxels[train], is_heat[train])
        return machine.decision_function(voxels[test])

    models = {f"`{features}`": partial(ours, features) for features in FEATURES}
    heading("Trained on", *models, "A linear SVM")
    rng = np.random.default_rng(0)
    for people in (6, 12, 24):
        errors = []
        for _ in range(SPLITS):
            trains = np.isin(study.person_of_row, rng.choice(30, people, replace=False))
            train, test = np.flatnonzero(trains), np.flatnonzero(~trains)
            values = np.array([model(train, test) for model in (*models.values(), svm)])
            is_misranked = values[:, is_heat[test]] <= values[:, ~is_heat[test]]
            errors.append([is_misranked.mean(axis=1), ((values > 0) != is_heat[test]).mean(axis=1)])
        cells = (f"{pairs:.0%}, {images:.0%}" for pairs, images in np.mean(errors, axis=0).T)
        row(f"{people} people", *cells)


def main(seeds):
    weak_simulations(seeds)
    fast_events(seeds)
    circularity(seeds)
    if PUBLIC_DATA.is_dir():
        section("real")
        heat_and_warmth()


if __name__ == "__main__":
    main([int(seed) for seed in sys.argv[1:]] or range(100, 108))
