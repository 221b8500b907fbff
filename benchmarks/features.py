"""Every feature, on a small study and on one with ten times the samples."""

import shutil
from dataclasses import replace

from benchmarks.common import FOLDER, command, dataset, heading, measure, own_atlas, row, timed
from bids_painpredict import Recipe, cross_validate, load_study
from bids_painpredict.cli.parser import parse
from bids_painpredict.machines.registry import MACHINES, load_machine
from bids_painpredict.simulation import Scenario

SMALL = Scenario(people=5, volumes=120, tr=2.7, voxel_mm=6.0, seed=21)
LARGE = Scenario(people=17, runs=2, volumes=200, tr=1.6, voxel_mm=6.0, seed=22)
READ = """
import sys, pathlib, pandas, scipy.sparse, nibabel, isal.igzip
for path in pathlib.Path(sys.argv[1]).rglob(sys.argv[2]):
    (isal.igzip.open if path.suffix == ".gz" else open)(path, "rb").read()
"""
THRESHOLD = "--rating-threshold 30"
GROUP = [
    *(
        f"--features {name}"
        for name in ("clusters", "own-clusters", "regions", "voxels", "connectivity")
    ),
    "--kernel linear",
    "--kernel polynomial",
    "--folds 3",
    "--n-permutations 20",
    THRESHOLD,
    *(f"--maps {name}" for name in ("weights", "regions", "searchlight", "glm")),
]


def machine_options(name):
    machine = load_machine(name)
    return f"--machine {name}" + f" {THRESHOLD}" * (not machine.regresses)


def uneven(scenario):
    """A copy in which four people of the large study lack their second run."""
    bids = FOLDER / "features" / f"{scenario.design}-{scenario.people}" / "bids"
    shutil.rmtree(bids.parent, ignore_errors=True)
    shutil.copytree(dataset(scenario), bids, ignore=shutil.ignore_patterns("sub-0[2468]_*run-2*"))
    return bids, bids.with_name("out")


def show(name, results, python=("", "")):
    cells = [f"{seconds:.1f} s, {peak:.0f} MB" for seconds, peak in results]
    row(name, cells[0], python[0], cells[1], python[1], f"{results[1][0] / results[0][0]:.1f}x")


def in_python(out, options):
    study, settings = load_study(out), parse([".", ".", "group", *options])[1]
    analysis, threshold = settings.analysis, settings.target.rating_threshold
    if analysis.maps or analysis.n_permutations:
        return ""
    spatial = load_machine(analysis.machine[0]).needs_voxels
    (features,) = analysis.features or ["voxels" if spatial else "clusters"]
    recipe = Recipe(features, analysis.machine[0], analysis, classes=2 if threshold else 0)
    targets = (study.ratings >= threshold) + 0 * study.ratings if threshold else None
    return f"{timed(cross_validate, study, recipe, None, targets)[0]:.1f} s"


def main():
    heading("Feature", "Small", "Python", "10x", "Python", "Growth")
    for arguments in (["--help"], ["a", "b", "group", "--misspelt"]):
        call = "import sys; from bids_painpredict.cli.main import main; main(sys.argv[1:])"
        row(f"`{arguments[-1]}`", f"{measure('-c', call, *arguments)[0]:.2f} s", "", "", "", "")
    shutil.rmtree(FOLDER / "demo", ignore_errors=True)
    demo = measure("-c", "from bids_painpredict.cli.demo import main; main()", FOLDER / "demo")
    row("The demo, with its simulation and reports", "{:.1f} s, {:.0f} MB".format(*demo), *[""] * 4)
    studies = [uneven(scenario) for scenario in (SMALL, LARGE)]
    trials = [uneven(replace(scenario, design="trials")) for scenario in (SMALL, LARGE)]

    def both(level, *options, among=studies, report=False):
        return [command(b, o, level, *own_atlas(b), *options, report=report) for b, o in among]

    show("Participant: floor", [measure("-c", READ, bids, "*.nii.gz") for bids, _ in studies])
    show("Participant: continuous", both("participant"))
    show("Participant: trials", both("participant", among=trials))
    show("Participant: rerun, all current", both("participant"))
    show("Participant: rerun, with reports", both("participant", report=True))
    show("Group: floor", [measure("-c", READ, out, "*.np[yz]") for _, out in studies])
    show("Group: trials", both("group", among=trials))
    show("Group: with its report", both("group", report=True))
    models = [(bids, next(out.glob("group/*-main_model.npz"))) for bids, out in studies]
    applied = [command(b, b.with_name("new"), "participant", "--apply-model", m) for b, m in models]
    show("`--apply-model`", applied)
    for options in [*GROUP, *map(machine_options, list(MACHINES)[1:])]:
        python = [in_python(out, options.split()) for _, out in studies]
        show(f"`{options}`", both("group", *options.split()), python)


if __name__ == "__main__":
    main()
