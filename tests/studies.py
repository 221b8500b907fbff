"""Small simulated studies, and shorthands for running the command line on them."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd

from bids_painpredict.cli.main import main
from bids_painpredict.simulation import Scenario, simulate_study

SMALL = Scenario(people=4, volumes=50, tr=20.0, voxel_mm=10.0)
TRIALS = Scenario(people=4, runs=2, volumes=110, tr=2.0, design="trials", voxel_mm=10.0)


@cache
def study_of(scenario=SMALL, **changes):
    return simulate_study(replace(scenario, **changes))


def with_ratings(study, ratings):
    runs = [
        replace(run, samples=run.samples.assign(rating=ratings[study.run_of_row == index]))
        for index, run in enumerate(study.runs)
    ]
    return replace(study, runs=runs)


def mean_r(study, predictions):
    frame = pd.DataFrame({"y": study.ratings, "f": predictions}).groupby(study.person_of_row)
    return np.mean([part["y"].corr(part["f"]) for _, part in frame])


def run(bids, output, level, *options, refit=False):
    """Only the tests of p-values and intervals wait for the default's refits."""
    if level == "group" and not (
        refit or "--n-permutations" in options or "--apply-model" in options
    ):
        options += ("--n-permutations", "0")
    return main([str(word) for word in (bids, output, level, "--no-report", *options)])


def own_atlas(bids):
    return "--atlas", bids / "code" / "simulated_dseg.nii.gz"


def table(output, name, label="main", **where):
    (path,) = (output / "group").glob(f"*_desc-{label}_{name}.tsv")
    rows = pd.read_csv(path, sep="\t", na_values="n/a", keep_default_na=False)
    for column, value in where.items():
        rows = rows[rows[column] == value]
    return rows
