"""The group level on many people or many features, and its approximations against --exact."""

import numpy as np
import pandas as pd

from benchmarks.by_hand import Script
from benchmarks.common import (
    FOLDER,
    command,
    extracted,
    group_table,
    heading,
    row,
    timed,
    unit,
)
from bids_painpredict import Analysis, Recipe, cross_validate, load_study
from bids_painpredict.outputs.writing import write_json, write_table
from bids_painpredict.simulation import Scenario, simulate_study
from tests.studies import mean_r

PARCELS = 1000


def many_parcels():
    """400 volumes of parcel series, each a simulated region's signal in noise of its own."""
    bids, out, rng = (
        FOLDER / "parcels" / "bids",
        FOLDER / "parcels" / "out",
        np.random.default_rng(0),
    )
    derived = bids / "derivatives" / "xcp_d"
    about = {"Name": "Parcels", "BIDSVersion": "1.10.0"}
    write_json(bids / "dataset_description.json", about)
    maker = {"DatasetType": "derivative", "GeneratedBy": [{"Name": "xcp_d"}]}
    write_json(derived / "dataset_description.json", about | maker)
    for run in simulate_study(Scenario(people=4, volumes=100, voxel_mm=8.0, coupling=1.0)).runs:
        name = f"{run.participant}/func/{run.participant}_task-pain"
        series = run.regions[:, np.arange(PARCELS) % run.regions.shape[1]]
        table = pd.DataFrame(series + 5 * rng.standard_normal(series.shape)).add_prefix("parcel")
        path = derived / f"{name}_seg-fine_stat-mean_timeseries.tsv"
        write_table(path, table, {})
        write_json(path.with_suffix(".json"), {"RepetitionTime": run.tr})
        events = run.samples.assign(duration=run.tr)[["onset", "duration", "rating"]]
        write_table(bids / f"{name}_events.tsv", events, {})
    command(bids, out, "participant")
    return bids, out


def analyse(name, folders, features="clusters"):
    bids, out = folders
    seconds, peak = command(bids, out, "group", "--features", features)
    script = Script(load_study(out), features)
    peer = script.seconds(script.with_baselines, folds=1)
    r = group_table(out, "summary")["pearson_r"][0]
    cost = f"{seconds:.1f} s", f"{seconds / unit():.2f}", f"{peak:.0f} MB"
    row(name, *cost, f"{r:.3f}", f"{peer:.0f} s", f"{peer / seconds:.1f}x")


def main():
    heading("Group level", "Time", "Units", "Peak memory", "Held-out r", "A script", "Ratio")
    demo = extracted(Scenario())
    analyse("7 people of 300 volumes", demo)
    analyse("The same, `--features voxels` (35,000)", demo, "voxels")
    analyse(f"Connectivity of {PARCELS:,} parcels, 400 samples", many_parcels(), "connectivity")
    analyse("70 people, 4 mm atlas", extracted(Scenario(people=70), on_own_grid=True))
    analyse("500 people, 4 mm atlas", extracted(Scenario(people=500), on_own_grid=True))


def against_exact():
    print()
    # A weak signal leaves the approximations room to show.
    study = simulate_study(Scenario(people=26, volumes=150, tr=8.0, signal=0.7, seed=7))
    heading("`cross_validate`, 26 people of 150 volumes, 0.7% signal", "Time", "r", "A script")
    for name, analysis in (
        ("`--exact`", Analysis(exact=True)),
        ("Default: Nystrom features and grouped inner folds", Analysis()),
        ("Also with 10 outer folds, as in larger cohorts", Analysis(folds="10")),
    ):
        seconds, result = timed(cross_validate, study, Recipe(analysis=analysis))
        script = Script(study, analysis=analysis)
        peer = script.seconds(script.model, folds=1)
        row(name, f"{seconds:.1f} s", f"{mean_r(study, result.predictions):.3f}", f"{peer:.1f} s")


if __name__ == "__main__":
    main()
    against_exact()
