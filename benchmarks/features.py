"""Each feature of the group level, on a small study and on one with ten times the samples."""

from dataclasses import replace
from functools import partial

import numpy as np

from benchmarks import common, tables
from benchmarks.by_hand import TIMED, Script
from benchmarks.common import beside_a_script, command, correlations, heading, row, timed, words_of
from bids_painpredict import analyse, load_study
from bids_painpredict.models.features.by_name import FEATURE_SETS
from bids_painpredict.simulation import Scenario

SMALL = Scenario(people=6, sessions=2, volumes=60, tr=5.4, voxel_mm=6.0, relief=0.3, seed=21)
LARGE = replace(SMALL, people=18, volumes=200, tr=1.6, seed=22)
TRIALS = {"design": "trials", "volumes": 200, "tr": 2.0}
# The name of each row, its options, and how its studies differ from SMALL and LARGE.
ROWS = [
    ("The default", {}, {}),
    (None, {"prior": "none"}, {}),
    *((None, {"features": name}, {}) for name in ("clusters", "regions", "voxels", "connectivity")),
    (None, {"features": "clusters", "kernel": "linear"}, {}),
    (None, {"folds": "session"}, {}),
    ("Trials", {}, TRIALS),
    ("Fast trials", {}, TRIALS | {"fast_trials": True}),
]
extracted = partial(common.extracted, on_own_grid=True)


def held_out_r(script, features):
    """The script's r within runs, in its first folds."""
    predictions = np.full(len(script.y), np.nan)
    for fold in script.folds[:TIMED]:
        predictions[fold.test] = script.predict(features, fold.train, fold.test)[1][:, 0]
    return correlations(script.study.ratings, predictions, script.study.run_of_row).mean()


def compare(folders, options):
    """The time through the command line, and then on a study that is already in memory."""
    whole, _ = command(*folders, "group", *words_of(options))
    ours, result = timed(analyse, load_study(folders[1]), **options)
    first = result.summary.iloc[0]
    models = [name for name in result.summary["features"] if name in FEATURE_SETS]
    start, script = timed(Script, load_study(folders[1]), **options)
    peer = start + script.seconds_of_analysis(models, first)
    assert held_out_r(script, models[0]) > 0.6 * first["pearson_r"], "The script is no fair peer."
    return beside_a_script(whole, ours, peer)


def main():
    heading("Feature", "Small: command", "`analyse`", "10x: command", "`analyse`")
    # So that no row pays for the imports.
    analyse(load_study(extracted(SMALL)[1]), features="regions", n_permutations=0)
    for name, options, changes in ROWS:
        studies = [extracted(replace(scenario, **changes)) for scenario in (SMALL, LARGE)]
        cells = [cell for folders in studies for cell in compare(folders, options)]
        row(name or f"`{' '.join(words_of(options))}`", *cells)
    tables.main()


if __name__ == "__main__":
    main()
