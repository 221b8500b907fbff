"""The machines beside their peers, on real data, and against their exact forms.

    python -m benchmarks.machines [peers] [real] [exact]

`exact` takes some minutes, so it runs only when it is named.
"""

import sys
import warnings
from dataclasses import replace
from functools import partial

import numpy as np

from benchmarks.common import (
    PUBLIC_DATA,
    correlations,
    heading,
    public_study,
    row,
    section,
    timed,
)
from benchmarks.peers import PEERS, Task
from bids_painpredict import Analysis, Recipe, cross_validate
from bids_painpredict.machines.registry import MACHINES, load_machine
from bids_painpredict.machines.tuning import Problem
from bids_painpredict.parallel import limited_threads
from bids_painpredict.simulation import Scenario, simulate_study

ON_ANY_FEATURES = [name for name in MACHINES if not load_machine(name).needs_voxels]


def against_peers():
    """Tuning and fitting once on four people, on one thread, and predicting four others."""
    study = simulate_study(Scenario(people=8, volumes=120, tr=8.0, voxel_mm=6.0, seed=41))
    heading("Machine", "Peer", "Ours", "Peer's", "Speed", "Our r", "Peer's r")
    for name in MACHINES:
        machine, (peer_name, peer) = load_machine(name), PEERS[name]
        task, truth = task_for(machine, study)
        problem = Problem(
            task.x, task.y[:, None, None], task.people, classify=not machine.regresses
        )
        if machine.needs_voxels:
            problem = replace(problem, feature_edges=study.atlas.grid.edges)
        with limited_threads(1), warnings.catch_warnings(action="ignore"):
            ours = fastest(
                lambda m=machine, p=problem, t=task: m.fit(p).predictor.predict(t.new)[:, 0]
            )
            theirs = fastest(partial(peer, task))
        times = [f"{seconds:.3f} s" for seconds, _ in (ours, theirs)]
        scores = [f"{np.corrcoef(truth, values)[0, 1]:.2f}" for _, values in (ours, theirs)]
        row(f"`{name}`", peer_name, *times, f"{theirs[0] / ours[0]:.1f}x", *scores)


def task_for(machine, study):
    """The first half of the people as a task, and the others' targets. Runs are centred."""
    signals = [run.voxels().T if machine.needs_voxels else run.regions for run in study.runs]
    pairs = zip(signals, study.runs, strict=True)
    x = np.vstack([centred(each[run.sample_volumes]) for each, run in pairs]).astype(np.float32)
    y = np.concatenate([centred(run.samples["rating"].to_numpy()) for run in study.runs])
    y = y / y.std() if machine.regresses else np.sign(y)
    people = study.person_of_row
    train = people < len(study.participants) // 2
    mask = study.atlas.labels > 0
    return Task(x[train] / x.std(), y[train], people[train], x[~train] / x.std(), mask), y[~train]


def centred(values):
    return values - values.mean(axis=0)


def fastest(call):
    """The seconds and the result. A quick call is repeated, and its least time counts."""
    seconds, result = timed(call)
    return min([seconds, *(timed(call)[0] for _ in range(min(int(1 / seconds), 9)))]), result


def on_real_data():
    section("real")
    heat = public_study("ds000140", "--stimulus-events", "temperature")
    atlas = PUBLIC_DATA / "haxby" / "code" / "slice_dseg.nii.gz"
    objects = public_study("haxby", "--atlas", atlas, "--target-column", "trial_type")
    names, labels = np.unique(objects.samples["trial_type"], return_inverse=True)
    heading("Machine", "ds000140: r", "Seconds", "Haxby: accuracy", "Seconds")
    for name in [*ON_ANY_FEATURES, "graph-net"]:
        machine, cells = load_machine(name), [""] * 4
        if machine.regresses and not machine.needs_voxels:
            seconds, found = timed(cross_validate, heat, Recipe("regions", name))
            r = correlations(heat.ratings, found.predictions, heat.person_of_row).mean()
            cells[:2] = f"{r:.2f}", f"{seconds:.1f}"
        if machine.classifies:
            recipe = Recipe("voxels", name, Analysis(folds="run"), classes=len(names))
            seconds, found = timed(cross_validate, objects, recipe, targets=labels)
            cells[2:] = f"{np.mean(found.predictions == labels):.2f}", f"{seconds:.1f}"
        row(f"`{name}`", *cells)


def against_exact():
    """A weak signal leaves the approximations room to show."""
    signals = (2.0, 1.0, 0.7)
    heading(
        "Machine", "People", *(f"{signal}% signal: r, and with `--exact`" for signal in signals)
    )
    for name, people, volumes in (
        ("nu-method", 12, 300),
        *((name, 7, 200) for name in ("svr", "gaussian-process", "svm", "kernel-fisher")),
        ("rvr", 5, 100),
    ):
        cells = []
        for seed, signal in enumerate(signals, 51):
            scenario = Scenario(people, volumes=volumes, tr=1200 / volumes, voxel_mm=6.0)
            study = simulate_study(replace(scenario, signal=signal, seed=seed))
            classes = 0 if load_machine(name).regresses else 2
            targets = study.ratings > np.median(study.ratings) if classes else study.ratings
            scores = []
            for exact in (False, True):
                recipe = Recipe("clusters", name, Analysis(exact=exact), classes=classes)
                found = cross_validate(study, recipe, targets=targets).decisions[:, 0]
                scores.append(correlations(targets, found, study.person_of_row).mean())
            cells.append("{:.3f}, {:.3f}".format(*scores))
        row(f"`{name}`", people, *cells)


if __name__ == "__main__":
    parts = {"peers": against_peers, "real": on_real_data, "exact": against_exact}
    for part in sys.argv[1:] or ["real"]:
        parts[part]()
