"""Each machine's held-out accuracy and time, printed as Markdown tables.

    python -m benchmarks.machines [simulation] [ds000140] [haxby] [gridsearch]

simulation  the regression machines on 4 simulated people at 2% signal
ds000140    the regression machines on heat-pain trials, from ../shared/data
haxby       the classifiers, leaving one run out, from ../shared/data
gridsearch  nested kernel ridge against scikit-learn's GridSearchCV
"""

import contextlib
import io
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import GridSearchCV, PredefinedSplit

from bids_painpredict.cli.main import main
from bids_painpredict.cli.parser import parse
from bids_painpredict.evaluation.crossval import cross_validate
from bids_painpredict.evaluation.scores import Scores
from bids_painpredict.evaluation.statistic import Statistic
from bids_painpredict.inputs.ratings.targets import Targets, read_targets
from bids_painpredict.machines.filters import RIDGE_PENALTIES
from bids_painpredict.machines.kernels import kernel_grid
from bids_painpredict.machines.options import MachineOptions
from bids_painpredict.machines.registry import MACHINES, load_machine
from bids_painpredict.machines.tuning import Problem
from bids_painpredict.models.features import Extractor
from bids_painpredict.models.recipe import Recipe
from bids_painpredict.outputs.cohort import read_cohort
from bids_painpredict.settings import Analysis
from bids_painpredict.simulation import Scenario, simulate_study

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
ON_ANY_FEATURES = [name for name in MACHINES if not load_machine(name).needs_voxels]
REGRESSORS = [name for name in ON_ANY_FEATURES if load_machine(name).regresses]


def heading(title, *columns):
    print(f"\n{title}\n\n| {' | '.join(columns)} |\n{'|---' * len(columns)}|")


def validate(targets, features, machine, analysis):
    """The mean scores over people, and the seconds that all folds took."""
    recipe = Recipe(features, machine, analysis, classes=targets.kind.names)
    start = time.perf_counter()
    validation = cross_validate(targets.study, recipe, targets=targets.values)
    seconds = time.perf_counter() - start
    statistic = Statistic(targets.study, targets.values, recipe.kind, validation.folds)
    return {
        k: v
        for name, e in Scores(statistic, validation).summary().items()
        for k, v in e.columns(name).items()
    }, seconds


def regression_table(title, targets, features):
    heading(title, "Machine", "Held-out r [95%]", "rho2", "Seconds")
    total = 0
    for machine in REGRESSORS:
        scores, seconds = validate(targets, features, machine, Analysis())
        r = "{pearson_r:.2f} [{pearson_r_ci_low:.2f}, {pearson_r_ci_high:.2f}]".format(**scores)
        print(f"| `{machine}` | {r} | {scores['rho2']:.2f} | {seconds:.1f} |", flush=True)
        total += seconds
    print(f"| all | | | {total:.1f} |")


@contextlib.contextmanager
def extracted(dataset, *options):
    with tempfile.TemporaryDirectory() as output:
        command = [str(word) for word in (DATA / dataset, output, "participant", *options)]
        with contextlib.redirect_stderr(io.StringIO()) as messages:
            if main([*command, "--no-report"]):
                sys.exit(messages.getvalue())
        _, settings = parse(command)
        yield read_targets(read_cohort(settings).study, settings.target, settings.bids_dir)


def simulation():
    study = simulate_study(Scenario(people=4))
    regression_table("Simulation, clusters", Targets(study, study.ratings), "clusters")


def ds000140():
    with extracted("ds000140", "--stimulus-events", "temperature") as targets:
        regression_table("ds000140, regions", targets, "regions")


def haxby():
    options = "--atlas", DATA / "haxby/code/slice_dseg.nii.gz", "--target-column", "trial_type"
    heading("Haxby, voxels", "Machine", "Face against house", "Eight classes", "Seconds")
    with (
        extracted("haxby", *options, "--stimulus-events", "trial_type=face,house") as two,
        extracted("haxby", *options) as eight,
    ):
        for machine in [*ON_ANY_FEATURES, "graph-net"]:
            if load_machine(machine).classifies:
                runs = [validate(t, "voxels", machine, Analysis(folds="run")) for t in (two, eight)]
                cells = " | ".join(f"{scores['balanced_accuracy']:.2f}" for scores, _ in runs)
                print(f"| `{machine}` | {cells} | {runs[1][1]:.1f} |", flush=True)


def gridsearch():
    """One outer fold, with the same widths, penalties and inner folds on both sides."""
    study = simulate_study(Scenario(people=4))
    extractor = Extractor("regions", np.ones(len(study.atlas.regions), bool))
    x = extractor.extract(study, np.arange(len(study.ratings))).astype(float)
    y, people = (study.ratings - study.ratings.mean()) / study.ratings.std(), study.person_of_row
    grid = {
        "gamma": [0.5 / kernel.sigma**2 for kernel in kernel_grid("gaussian", x)],
        "alpha": RIDGE_PENALTIES * np.count_nonzero(people),
    }
    start = time.perf_counter()
    folds, scoring = PredefinedSplit(people), "neg_mean_squared_error"
    search = GridSearchCV(KernelRidge(kernel="rbf"), grid, cv=folds, scoring=scoring).fit(x, y)
    theirs = time.perf_counter() - start
    expected = -search.cv_results_["mean_test_score"].reshape(len(RIDGE_PENALTIES), -1).T
    heading("Nested kernel ridge", "Solver", "Seconds", "Speed-up", "Largest gap in inner loss")
    print(f"| `GridSearchCV` | {theirs:.2f} | | |")
    for label, exact in (("`kernel-ridge`", False), ("`kernel-ridge --exact`", True)):
        start = time.perf_counter()
        problem = Problem(x, y[:, None, None], people, MachineOptions(exact=exact))
        loss = load_machine("kernel-ridge").fit(problem).tuning.loss
        ours = time.perf_counter() - start
        print(f"| {label} | {ours:.2f} | {theirs / ours:.0f}x | {abs(loss - expected).max():.0e} |")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (simulation, ds000140, haxby, gridsearch)}
    for name in sys.argv[1:] or parts:
        parts[name]()
