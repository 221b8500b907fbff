"""What the benchmarks share: timing a command, and simulated studies that are kept for reuse."""

import os
import shutil
import subprocess
import sys
import time
from dataclasses import fields
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.loops import cached_loop
from bids_painpredict import load_study
from bids_painpredict.simulation import write_study
from bids_painpredict.study import ParcelAtlas, Run, Study
from tests.literal import episodes

ROOT = Path(__file__).resolve().parents[1]
FOLDER = Path(os.environ.get("BENCHMARK_FOLDER", ROOT / "build" / "benchmarks"))
PUBLIC_DATA = Path(os.environ.get("BENCHMARK_DATA", ROOT.parent / "shared" / "data"))
UNIT_VARIABLE = "BENCHMARK_UNIT"
SECTION = "<!-- section {} -->"
# A child inherits its parent's peak memory, so a small process stands between us and it.
# Forks share pages, so while there are any, Linux is asked for each process's part of them.
MEASURE = """
import psutil, resource, sys, threading, time
together = [0]
def watch():
    while time.sleep(0.2) or sys.platform == "linux":
        try:
            if forks := command.children():
                together.append(sum(each.memory_full_info().pss for each in [command, *forks]))
        except psutil.Error:
            pass
start, command = time.perf_counter(), psutil.Popen(sys.argv[1:])
threading.Thread(target=watch, daemon=True).start()
failed, seconds = command.wait(), time.perf_counter() - start
print(seconds, max(max(together) / 1024, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss))
sys.exit(failed)
"""


def timed(function, *arguments, **options):
    """The seconds that a call takes, and its result."""
    start = time.perf_counter()
    result = function(*arguments, **options)
    return time.perf_counter() - start, result


@cache
def unit(whole=False):
    """Seconds of the plain nested loop with cached distances, at the paper's size.

    `benchmarks.run` times it once for all scripts. A script run alone times one of its 7 folds.
    """
    if UNIT_VARIABLE in os.environ:
        return float(os.environ[UNIT_VARIABLE])
    people = range(7 if whole else 1)
    return timed(cached_loop, *episodes(0), people)[0] * 7 / len(people)


def measure(*arguments):
    """Seconds and peak megabytes of one Python command."""
    command = [sys.executable, "-c", MEASURE, sys.executable, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode:
        sys.exit(result.stderr)
    seconds, peak = map(float, result.stdout.split()[-2:])
    return seconds, peak / (1e6 if sys.platform == "darwin" else 1e3)


def command(bids, out, level, *options, report=False):
    quiet = [] if report else ["--no-report"]
    return measure("-m", "bids_painpredict", bids, out, level, *quiet, *options)


def words_of(options):
    """The keywords of `analyse`, as a command line's words."""
    return [word for key, v in options.items() for word in (f"--{key.replace('_', '-')}", str(v))]


def beside_a_script(whole, ours, peer):
    return f"{whole:.1f} s", f"{ours:.1f} s; script {peer:.1f} s, {peer / ours:.1f}x"


def dataset(scenario):
    """The scenario's BIDS dataset, written once."""
    changed = [f for f in fields(scenario) if getattr(scenario, f.name) != f.default]
    home = FOLDER / "_".join(["study", *(f"{f.name}-{getattr(scenario, f.name)}" for f in changed)])
    if not (home / "bids").exists():
        shutil.rmtree(home, ignore_errors=True)
        write_study(home / "unfinished", scenario).rename(home / "bids")
    return home / "bids"


def own_atlas(bids):
    return "--atlas", bids / "code" / "simulated_dseg.nii.gz"


def extracted(scenario, on_own_grid=False):
    """The dataset and its participant outputs, on the bundled 2 mm atlas or on the scans' grid."""
    bids = dataset(scenario)
    out = bids.with_name("own-grid" if on_own_grid else "out")
    command(bids, out, "participant", *(own_atlas(bids) if on_own_grid else ()))
    return bids, out


def public_study(name, *options):
    """One of the public datasets, after the participant level."""
    command(PUBLIC_DATA / name, FOLDER / name, "participant", *options)
    return load_study(FOLDER / name)


def table_study(trials):
    """A study with one run for each person, whose signals are the columns roi_*."""
    atlas, runs = ParcelAtlas("table", tuple(trials.filter(like="roi_"))), []
    for person, rows in trials.groupby("participant_id"):
        signals, kept = rows[list(atlas.regions)].to_numpy(np.float32), np.ones(len(rows), bool)
        runs.append(Run(person, {}, "table", None, 0, rows, kept, signals, rows[[]], atlas))
    return Study(runs)


def group_table(out, name, label="main"):
    return pd.read_csv(next(out.glob(f"group/*_desc-{label}_{name}.tsv")), sep="\t")


def correlations(targets, predictions, groups):
    """Pearson's r within each group, over the rows that have a target."""
    frame = pd.DataFrame({"y": targets, "f": predictions}, dtype=float)
    return frame.groupby(groups).apply(lambda part: part["y"].corr(part["f"])).dropna()


def section(name):
    """Send what is printed next to the marker <!-- benchmarks.SCRIPT.name --> of the docs."""
    print(SECTION.format(name))


def heading(*names):
    row(*names)
    print("|" + "---|" * len(names))


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
