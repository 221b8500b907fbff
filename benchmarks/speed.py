"""The group level with its refitted tests: whole commands, and single refits beside a peer's."""

from dataclasses import replace

import numpy as np
import pandas as pd
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import LeaveOneGroupOut, permutation_test_score

from benchmarks.by_hand import Script
from benchmarks.common import (
    FOLDER,
    command,
    extracted,
    group_table,
    heading,
    row,
    section,
    timed,
    unit,
)
from bids_painpredict import Analysis, Recipe, load_study
from bids_painpredict.evaluation.folds import make_folds
from bids_painpredict.evaluation.inference import PermutationTest
from bids_painpredict.evaluation.nulls import PERMUTATIONS, nulls_for
from bids_painpredict.evaluation.statistic import Statistic
from bids_painpredict.outputs.writing import write_json, write_table
from bids_painpredict.settings import Execution
from bids_painpredict.signals.scaling import centre_within
from bids_painpredict.simulation import Scenario, simulate_study
from bids_painpredict.workflows.significance import FEWER_PERMUTATIONS

# 24 trials in each of two sessions.
DRUG = Scenario(people=16, sessions=2, design="trials", volumes=365, tr=2.0, voxel_mm=8.0)
DRUG = replace(DRUG, relief=0.3, signal=0.6, pattern_spread=0.3, shared_noise=0.4, seed=31)
PARCELS = 60
PEERS_PERMUTATIONS = 20


def drug_study():
    """As parcel series, each of which is a simulated region's signal in noise of its own."""
    bids, out = FOLDER / "drug" / "bids", FOLDER / "drug" / "out"
    derived, rng = bids / "derivatives" / "xcp_d", np.random.default_rng(0)
    about = {"Name": "Parcels", "BIDSVersion": "1.10.0"}
    write_json(bids / "dataset_description.json", about)
    maker = {"DatasetType": "derivative", "GeneratedBy": [{"Name": "xcp_d"}]}
    write_json(derived / "dataset_description.json", about | maker)
    for run in simulate_study(DRUG).runs:
        person, session = run.participant, f"ses-{run.entities['ses']}"
        name = f"{person}/{session}/func/{person}_{session}_task-pain"
        series = run.regions[:, np.arange(PARCELS) % run.regions.shape[1]]
        table = pd.DataFrame(series + rng.standard_normal(series.shape)).add_prefix("parcel")
        path = derived / f"{name}_seg-fine_stat-mean_timeseries.tsv"
        write_table(path, table, {})
        write_json(path.with_suffix(".json"), {"RepetitionTime": run.tr})
        events = run.samples[["onset", "duration", "trial_type", "temperature", "rating"]]
        write_table(bids / f"{name}_events.tsv", events, {})
    command(bids, out, "participant")
    return bids, out


def time_group(name, folders, *options):
    seconds, peak = command(*folders, "group", *options)
    first = group_table(folders[1], "summary").iloc[0]
    cost = f"{seconds:.1f} s", f"{seconds / unit():.2f}", f"{peak / 1000:.2f} GB"
    row(name, *cost, f"{first['pearson_r']:.2f}", "yes" if first["refitted"] else "no")


def seconds_of_test(study, features, count):
    """Of that many refitted permutations under each null, and how many refits those are."""
    recipe = Recipe(features, analysis=Analysis(n_permutations=count))
    statistic = Statistic(study, study.ratings, folds=make_folds(study, recipe.analysis))
    test, counts = PermutationTest(statistic, recipe, Execution()), nulls_for(statistic)
    seconds, result = timed(test.run, dict.fromkeys(counts, count), stops_early=False)
    return seconds, sum(len(null) + 1 for null in result.nulls.values())


def against_scikit_learn(study):
    """Its ridge is tuned by the closed form for leaving one out, the quickest that it has."""
    ours, _ = seconds_of_test(study, "regions", PERMUTATIONS)
    script = Script(study)
    x = centre_within(script.fixed("regions"), script.runs)
    arguments = RidgeCV(np.logspace(-1, 5, 13)), x, script.y[:, 0]
    options = {"groups": study.person_of_row, "cv": LeaveOneGroupOut(), "n_jobs": -1}
    permutation_test_score(*arguments, n_permutations=2, **options)  # this starts its workers
    peer, _ = timed(
        permutation_test_score, *arguments, n_permutations=PEERS_PERMUTATIONS, **options
    )
    peer *= (PERMUTATIONS + 1) / (PEERS_PERMUTATIONS + 2)
    name = "999 permutations of the drug study"
    cells = f"{ours:.1f} s", f"{ours / unit():.2f}", f"`permutation_test_score`, {peer:.0f} s"
    row(name, *cells, f"{peer / ours:.0f}x")


def with_voxel_selection(study):
    seconds, refits = seconds_of_test(study, "clusters", FEWER_PERMUTATIONS)
    script = Script(study)
    script.predict("clusters", script.folds[0].train, script.folds[0].test)  # this reads the scans
    ours, peer = seconds / refits, script.seconds_of_selecting()
    cells = f"{ours:.3f} s", f"1/{unit() / ours:.0f}", f"a script, {peer:.2f} s"
    row("One permutation of the demo, with voxel selection", *cells, f"{peer / ours:.0f}x")


def main():
    demo, drug = extracted(Scenario()), drug_study()
    heading("`group`", "Time", "Units", "Peak memory", "Held-out r", "Refitted")
    time_group("The demo: 7 people of 300 volumes and 35,000 voxels", demo)
    time_group("The same, with `--features voxels`", demo, "--features", "voxels")
    options = "--contrast", "ses=2,1", "--stimulus-column", "temperature"
    time_group("A drug study: 16 people, 60 parcels, 48 trials, a contrast", drug, *options)
    section("refits")
    heading("Refits", "Time", "Units", "Peer", "Ratio")
    against_scikit_learn(load_study(drug[1]))
    with_voxel_selection(load_study(demo[1]))


if __name__ == "__main__":
    main()
