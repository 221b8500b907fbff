"""False positives, power and the intervals' coverage, for each design and level of target.

python -m benchmarks.calibration [STUDIES [FIRST_SEED [SIZES [NAMES OF THE ROWS, joined by |]]]]

Each study goes through the default tests of `group`. Release 0.2.0 gets the same studies, from Git.
"""

import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from joblib import Parallel, delayed

from benchmarks.common import PUBLIC_DATA, ROOT, heading, row
from benchmarks.null_studies import Plan, make_study
from bids_painpredict import Analysis, Recipe
from bids_painpredict.evaluation.crossval import validate_together
from bids_painpredict.evaluation.folds import make_folds
from bids_painpredict.evaluation.statistic import Statistic
from bids_painpredict.settings import Execution

EARLIER_RELEASE = "06a6394"
SIZES = (7, 16, 40)


@dataclass(frozen=True)
class Case:
    name: str
    plan: Plan
    signal: float  # of the studies that give the power
    null_signal: float = 0.0  # of those that give the false positives
    features: str = "regions"
    folds: str = "person"
    classes: bool = False
    per_person: bool = False
    gain: bool = False  # the test is of what the brain adds to the stimulus
    refits: int | None = None  # --n-permutations

    def study(self, size, has_signal, seed):
        """A study of that many people, or of one patient with that many sessions."""
        plan = replace(self.plan, seed=seed, signal=self.signal if has_signal else self.null_signal)
        plan = replace(plan, **{"sessions" if plan.people == 1 else "people": size})
        if has_signal:
            plan = replace(plan, own_patterns=False, only_stimulus=False)
        study = make_study(plan)
        targets = study.ratings
        if self.per_person:
            study, targets = study.by_run(), np.array([r.samples["rating"][0] for r in study.runs])
        return study, (targets > np.median(targets)).astype(float) if self.classes else targets

    @property
    def analysis(self):
        refits = {} if self.refits is None else {"n_permutations": self.refits}
        return Analysis(
            connectivity_window=500, stimulus_column="intensity", folds=self.folds, **refits
        )


TRIALS = Plan(relief=0.4)
IMAGES = replace(TRIALS, design="images")
EPISODE = Plan("episode", sessions=1)
ONGOING = Plan("ongoing", "runs", relief=0.4)
PEOPLE = {"level": "people", "sessions": 1}
PATIENT = Plan("images", "runs", people=1)
CASES = [
    Case("Trials", TRIALS, 1),
    Case("Trials, no refits", TRIALS, 1, refits=0),
    Case("Trials, slow ratings", replace(TRIALS, slow=True), 1),
    Case("Trials, real noise", replace(TRIALS, real_noise=True), 1),
    Case("Trials, by run", replace(TRIALS, level="runs"), 1.5),
    Case("Trials, by person", replace(TRIALS, **PEOPLE), 4),
    Case("Trials, classes", TRIALS, 1, classes=True),
    Case("Images, own patterns", replace(IMAGES, own_patterns=True), 1.5, 3),
    Case("Images, own patterns, no refits", replace(IMAGES, own_patterns=True), 1.5, 3, refits=0),
    Case("Images, by run", replace(IMAGES, level="runs"), 1.5),
    Case("Images, classes by person", replace(IMAGES, **PEOPLE), 4, classes=True),
    Case("Gain over a curved stimulus", replace(IMAGES, only_stimulus=True), 2.5, 2.5, gain=True),
    Case("Continuous", EPISODE, 0.7),
    Case("Continuous, shared drift and onset", replace(EPISODE, shared_clock=True), 2),
    Case("Continuous, real noise", replace(EPISODE, real_noise=True), 0.7),
    Case("Connectivity, by run", ONGOING, 1, features="connectivity"),
    Case(
        "One score per person", replace(ONGOING, **PEOPLE), 1.5, 0, "connectivity", per_person=True
    ),
    Case("One patient, drifting", replace(PATIENT, drifting=0.6), 5, folds="session"),
    Case(
        "One patient, drifting, no refits",
        replace(PATIENT, drifting=0.6),
        5,
        folds="session",
        refits=0,
    ),
    Case("One person, one class a run", PATIENT, 3, folds="run", classes=True),
]


def analyse(case, size, has_signal, seed):
    """The p-value, and the score with the ends of its interval."""
    from bids_painpredict.models.baselines.baseline import StimulusAlone
    from bids_painpredict.models.baselines.combined import Combined
    from bids_painpredict.workflows.significance import Tester

    study, targets = case.study(size, has_signal, seed)
    recipe = Recipe(case.features, analysis=case.analysis, classes=2 * case.classes)
    stimulus = StimulusAlone(analysis=recipe.analysis)
    learners = [recipe, stimulus, Combined.of(stimulus, recipe)] if case.gain else [recipe]
    folds = make_folds(study, recipe.analysis)
    validations = validate_together(study, learners, folds, targets, Execution(1))
    scored = Tester(Statistic(study, targets, recipe.kind, folds), Execution(1)).assess(validations)
    test = scored[learners[-1]].gain_test if case.gain else scored[recipe].test
    return [test.p_value if test else np.nan, *scored[recipe].estimate(recipe.kind.statistic)]


def found_by_earlier_release(case, size, seed):
    """Runs under that release, whose gain counted if its interval lay above zero."""
    from importlib import import_module

    def theirs(module, name):
        return getattr(import_module(f"bids_painpredict.{module}"), name)

    study, targets = case.study(size, True, seed)
    shared = {"analysis": replace(case, refits=None).analysis, "classes": 2 * case.classes}
    recipe = Recipe(case.features, **shared)
    stimulus = theirs("models.baselines.stimulus", "StimulusAlone")(**shared)
    both = theirs("models.baselines.combined", "Combined").of(stimulus, recipe)
    folds = make_folds(study, recipe.analysis)
    statistic = Statistic(study, targets, recipe.kind, folds)
    learners = [stimulus, both] if case.gain else [recipe]
    validations = validate_together(study, learners, folds, targets, Execution(1))
    if not case.gain:
        return (
            theirs("workflows.analysis.significance", "cheap_test")(
                statistic, validations[0]
            ).p_value
            <= 0.05
        )
    alone, added = (theirs("evaluation.scores", "Scores")(statistic, each) for each in validations)
    return added.difference_from(alone, recipe.kind.statistic).low > 0


@cache
def earlier_tree():
    folder = tempfile.TemporaryDirectory()
    archive = subprocess.check_output(
        ["git", "archive", EARLIER_RELEASE, "bids_painpredict"], cwd=ROOT
    )
    subprocess.run(["tar", "-x", "-C", folder.name], input=archive, check=True)
    return folder


def earlier_power(case, size, seeds):
    folder = earlier_tree().name
    code = (
        "import sys, numpy, benchmarks.calibration as c;"
        f"case = next(each for each in c.CASES if each.name == {case.name!r});"
        f"print(numpy.mean([c.found_by_earlier_release(case, {size}, s) for s in {seeds}]))"
    )
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([folder, str(ROOT)])}
    return float(subprocess.check_output([sys.executable, "-c", code], cwd=folder, env=environment))


def measure(case, size, has_signal, seeds):
    """The share of significant studies, the mean score, and how often the interval holds it."""
    jobs = (delayed(analyse)(case, size, has_signal, seed) for seed in seeds)
    p, score, low, high = np.array(Parallel(-1)(jobs)).T
    mean, has_interval = np.nanmean(score), np.isfinite(low)
    covered = ((low <= mean) & (mean <= high))[has_interval]
    return (
        f"{np.mean(p <= 0.05):.1%}",
        f"{mean:.2f}",
        f"{covered.mean():.0%}" if len(covered) else "",
    )


def main(studies=400, first_seed=1000, sizes=SIZES, names=""):
    """Larger studies take longer, so 16 people get half as many of them, and 40 a quarter."""
    heading(
        *("Design", "Size", "Studies", "False positives", "Mean score", "Covered"),
        *("Power", "Power of 0.2.0", "Mean score", "Covered"),
    )
    for case in CASES:
        if (names and case.name not in names.split("|")) or (
            case.plan.real_noise and not PUBLIC_DATA.is_dir()
        ):
            continue
        # There are only 35 real scans.
        for size in (size for size in sizes if size <= 35 or not case.plan.real_noise):
            count = studies // 2 ** SIZES.index(size)
            seeds, fewer = (range(first_seed, first_seed + n) for n in (count, count // 4))
            power, *scores = measure(case, size, True, fewer)
            earlier = f"{earlier_power(case, size, fewer):.1%}"
            row(
                case.name,
                size,
                f"{count}, {count // 4}",
                *measure(case, size, False, seeds),
                power,
                earlier,
                *scores,
            )


if __name__ == "__main__":
    sizes = [tuple(map(int, text.split(","))) for text in sys.argv[3:4]]
    main(*map(int, sys.argv[1:3]), *sizes, *sys.argv[4:])
