"""Every feature of the group level, on a small study and on one with ten times the samples."""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy.stats import ttest_rel

from benchmarks import common
from benchmarks.by_hand import Script
from benchmarks.common import command, heading, row, timed
from bids_painpredict import analyse, load_study
from bids_painpredict.cli.parser import parse
from bids_painpredict.simulation import Scenario
from bids_painpredict.study import Study

SMALL = Scenario(people=5, sessions=2, volumes=60, tr=5.4, voxel_mm=6.0, relief=0.3, seed=21)
LARGE = replace(SMALL, people=15, volumes=200, tr=1.6, seed=22)
OPTIONS = [
    *({"features": name} for name in ("clusters", "own-clusters", "regions")),
    *({"features": name} for name in ("voxels", "connectivity")),
    {"kernel": "linear"},
    {"kernel": "polynomial"},
    {"folds": "3"},
    {"folds": "session"},
    {"rating_threshold": 30},
    {"contrast": "ses=1,2"},
]
SLOW_MACHINES = [
    *((f"--machine {name}", "--features clusters") for name in ("gaussian-process", "svr", "rvr")),
    ("--machine kernel-fisher --rating-threshold 30", "--rating-threshold 30"),
    # tv-l1 and laplacian share these two solvers.
    *((f"--machine {name}", "--features voxels") for name in ("tv", "graph-net")),
]


extracted = partial(common.extracted, on_own_grid=True)


def words_of(options):
    return [word for key, v in options.items() for word in (f"--{key.replace('_', '-')}", str(v))]


def by_hand(study, options):
    """Seconds of the script for the same analysis."""
    analysis = parse([".", ".", "group", *words_of(options)])[1].analysis
    threshold = options.get("rating_threshold")
    targets = None if threshold is None else np.where(study.ratings >= threshold, 1.0, -1.0)
    script = Script(study, options.get("features", "clusters"), analysis, targets)
    seconds = timed(script.whole)[0]
    return seconds + (timed(paired_test, study)[0] if "contrast" in options else 0)


def paired_test(study):
    means = study.samples.pivot_table("rating", "participant_id", "ses")
    return ttest_rel(*means.dropna().to_numpy().T)


def compare(name, studies, options, commands=None, small=None):
    """Through the command line, and then on a study that is already in memory."""
    commands = commands or [words_of(options)] * 2
    whole = [command(*each, "group", *own) for each, own in zip(studies, commands, strict=True)]
    small = small or load_study(studies[0][1])
    ours, peer = timed(analyse, small, **options)[0], by_hand(small, options)
    cells = [f"{seconds:.1f} s, {peak:.0f} MB" for seconds, peak in whole]
    row(name, *cells, f"{ours:.2f} s", f"{peer:.2f} s", f"{peer / ours:.1f}x")
    return [seconds for seconds, _ in whole]


def slow_machines(studies, usual):
    """benchmarks.machines has their peers."""
    print()
    heading("Command", "Against", "Small", "10x")
    for words, base in SLOW_MACHINES:
        found = [command(*each, "group", *words.split()) for each in studies]
        pairs = zip(found, usual[base], strict=True)
        row(f"`{words}`", f"`{base}`", *(f"{t:.1f} s, {t / other:.1f}x" for (t, _), other in pairs))


def main():
    heading("Feature", "Command, small", "10x", "`analyse`, small", "A script", "Ratio")
    studies = [extracted(scenario) for scenario in (SMALL, LARGE)]
    analyse(load_study(studies[0][1]))  # so that no row pays for the imports
    named = {" ".join(words_of(options)): options for options in OPTIONS}
    usual = {name: compare(f"`{name}`", studies, options) for name, options in named.items()}
    as_trials = {"design": "trials", "volumes": 200, "tr": 2.0}
    compare("Trials", [extracted(replace(each, **as_trials)) for each in (SMALL, LARGE)], {})

    other = extracted(replace(SMALL, seed=23))[1]
    renamed = [replace(run, participant=f"{run.participant}b") for run in load_study(other).runs]
    runs = sorted([*load_study(studies[0][1]).runs, *renamed], key=lambda run: run.participant)
    compare("`--pool`, with 5 more people", studies, {}, [["--pool", other]] * 2, Study(runs))
    slow_machines(studies, usual)


if __name__ == "__main__":
    main()
