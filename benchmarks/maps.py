"""The time that the maps take, printed as Markdown tables.

    python -m benchmarks.maps [nilearn] [demo]

nilearn  the searchlight against nilearn's, with the same model and folds, on one core
demo     each map for 7 simulated people x 300 volumes, at 2 mm
"""

import sys
import time
import warnings
from pathlib import Path

import numpy as np

from bids_painpredict.evaluation.crossval import cross_validate
from bids_painpredict.evaluation.folds import make_folds
from bids_painpredict.evaluation.maps.searchlight import searchlight_map
from bids_painpredict.evaluation.maps.voxels import VoxelSamples
from bids_painpredict.evaluation.scores import Scores
from bids_painpredict.evaluation.statistic import Statistic
from bids_painpredict.inputs.ratings.targets import Targets
from bids_painpredict.models.recipe import Recipe
from bids_painpredict.option_rules import MAPS
from bids_painpredict.parallel import limited_threads
from bids_painpredict.settings import Analysis, Execution
from bids_painpredict.simulation import Scenario, simulate_study
from bids_painpredict.workflows.analysis.maps import make_maps
from bids_painpredict.workflows.analysis.plan import Row
from bids_painpredict.workflows.analysis.significance import cheap_test


def nilearn():
    sys.path.append(str(Path(__file__).resolve().parents[1]))
    from tests.maps.searchlight_oracle import nilearn_searchlight

    study, analysis = simulate_study(Scenario(voxel_mm=6.0)), Analysis(searchlight_radius=12.5)
    statistic, folds = Statistic(study, study.ratings, 0), make_folds(study, analysis)
    start = time.perf_counter()
    samples = VoxelSamples.read(statistic, analysis)
    found = searchlight_map(samples, statistic, folds, analysis, Execution(nprocs=1))
    middle = time.perf_counter()
    with limited_threads(1), warnings.catch_warnings(action="ignore"):
        expected = nilearn_searchlight(study, folds, analysis.searchlight_radius)
    ours, theirs = middle - start, time.perf_counter() - middle
    print(f"\nSearchlight, {len(expected):,} spheres\n")
    print(
        "| nilearn (s) | Ours, with p-values (s) | Speed-up | Largest gap in r |\n|---|---|---|---|"
    )
    gap = np.abs(found.scores - expected).max()
    print(f"| {theirs:.1f} | {ours:.2f} | {theirs / ours:.0f}x | {gap:.0e} |")


def demo():
    study = simulate_study(Scenario(voxel_mm=2.0))
    statistic, validation = Statistic(study, study.ratings, 0), cross_validate(study, Recipe())
    scores = Scores(statistic, validation, cheap_test(statistic, validation))
    scored, targets = {Row(validation.recipe, "model"): scores}, Targets(study, study.ratings)
    print(f"\nMaps, {len(study.atlas.voxel_regions):,} voxels\n\n| Map | Seconds |\n|---|---|")
    for name in MAPS:
        start = time.perf_counter()
        make_maps(scored, targets, Analysis(maps=(name,)), Execution())
        print(f"| `{name}` | {time.perf_counter() - start:.1f} |", flush=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (nilearn, demo)}
    for name in sys.argv[1:] or parts:
        parts[name]()
