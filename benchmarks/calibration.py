"""False positives, power and the intervals' coverage, for each design and level of target.

python -m benchmarks.calibration [STUDIES [FIRST_SEED [WORDS OF THE ROWS TO RUN]]]
"""

import sys
from dataclasses import dataclass, replace

import numpy as np
from joblib import Parallel, delayed
from msgspec.structs import asdict

from benchmarks.common import PUBLIC_DATA, heading, row
from benchmarks.null_studies import Plan, make_study
from bids_painpredict import Analysis, Recipe, cross_validate
from bids_painpredict.evaluation import contrasts
from bids_painpredict.evaluation.permutation import Refits, permutation_test
from bids_painpredict.evaluation.scores import Scores
from bids_painpredict.evaluation.statistic import Statistic
from bids_painpredict.models.baselines.baseline import MeanRating, StimulusAlone
from bids_painpredict.models.baselines.combined import Combined
from bids_painpredict.questions.contrast import compare
from bids_painpredict.questions.prediction import gains
from bids_painpredict.questions.question import predicted_values
from bids_painpredict.settings import Execution
from bids_painpredict.targets.registry import target_kind
from bids_painpredict.workflows.significance import cheap_test


@dataclass(frozen=True)
class Case:
    name: str
    plan: Plan
    signal: float = 0.0  # of the studies that give the power; 0 for none
    features: str = "regions"
    folds: str = "person"
    classes: bool = False
    per_person: bool = False
    gain: bool = False
    refits: int = 0


FRESH_SEEDS = range(100_000, 101_000)  # for a row that misses, once
TRIALS = Plan(people=7, relief=0.4)
IMAGES = replace(TRIALS, design="images")
EPISODE = Plan("episode", people=7, sessions=1)
ONGOING = Plan("ongoing", "runs", people=6, relief=0.4)
PEOPLE = {"level": "people", "people": 12, "sessions": 1}
PATIENT = replace(ONGOING, people=1, sessions=10)
CASES = [
    Case("Continuous", EPISODE, 2),
    Case("Continuous, two sessions", replace(EPISODE, sessions=2, people=6, relief=0.4), 2),
    Case("Continuous, shared drift and onset", replace(EPISODE, shared_clock=True), 3),
    Case("Connectivity, by run", ONGOING, 1.5, "connectivity"),
    Case("Connectivity, one patient", PATIENT, 1.5, "connectivity", "session"),
    Case("Trials", TRIALS, 3, gain=True),
    Case("Trials, slow ratings", replace(TRIALS, slow=True)),
    Case("Trials, by run", replace(TRIALS, level="runs"), 3),
    Case("Trials, by person", replace(TRIALS, **PEOPLE), 4),
    Case("Trials, classes", TRIALS, 3, classes=True, gain=True),
    Case("Trials, classes by run", replace(TRIALS, level="runs", sessions=4), 3, classes=True),
    Case("Images", IMAGES, 3),
    Case("Images, by run", replace(IMAGES, level="runs"), 3),
    Case("Images, classes by person", replace(IMAGES, **PEOPLE), 4, classes=True),
    Case("One score per person", replace(ONGOING, **PEOPLE), 1.5, "connectivity", per_person=True),
    Case("Trials, slow ratings, 19 refits", replace(TRIALS, slow=True, people=5), refits=19),
    Case(
        "Continuous, shared drift, 19 refits",
        replace(EPISODE, shared_clock=True, people=5),
        refits=19,
    ),
]
ON_REAL_NOISE = (
    "Continuous",
    "Connectivity, by run",
    "Trials",
    "Trials, by run",
    "One score per person",
)
CASES += [
    replace(
        case, name=f"{case.name}, real noise", plan=replace(case.plan, real_noise=True), signal=0
    )
    for case in CASES
    if case.name in ON_REAL_NOISE and PUBLIC_DATA.is_dir()
]


def analyse(case, plan):
    """The score's p, value and ends; the contrast's p and ends; and the gain's lower end."""
    study = make_study(plan)
    targets = study.ratings
    if case.per_person:
        study, targets = study.by_run(), np.array([r.samples["rating"][0] for r in study.runs])
    if case.classes:
        targets = (targets > np.median(targets)).astype(float)
    options = {"stimulus_column": "intensity", "n_permutations": case.refits, "folds": case.folds}
    shared = {"analysis": Analysis(connectivity_window=500, **options)}
    shared["kind"] = target_kind(2 * case.classes)
    recipe = Recipe(case.features, **shared)

    def score(learner):
        validation = cross_validate(study, learner, targets=targets, execution=Execution(1))
        statistic = Statistic(study, targets, recipe.kind, validation.folds)
        return Scores(
            statistic, validation, cheap_test(statistic, validation) if learner is recipe else None
        )

    scores = score(recipe)
    if case.refits:
        scores = replace(
            scores, test=permutation_test(Refits(scores.statistic, recipe), Execution(1))
        )
    found = [scores.test.p_value, *scores.estimate(recipe.kind.statistic)]
    cells = {}
    if plan.sessions > 1:
        odd = np.array([int(run.entities["ses"]) % 2 for run in study.runs])[study.run_of_row]
        contrast = contrasts.Contrast("ses", "odd", "even", 2 * odd - 1)
        cells = asdict(compare(study, contrast, predicted_values(scores, contrast, study))[0])
    found += [cells.get(name, np.nan) for name in ("p_value", "difference", "ci_low", "ci_high")]
    if not case.gain:
        return [*found, np.nan]
    baselines = {each: score(each) for each in (StimulusAlone(**shared), MeanRating(**shared))}
    both = score(Combined.of(next(iter(baselines)), recipe))
    return [*found, gains(both, "stimulus", baselines)[f"gain_{recipe.kind.statistic}"].low]


def shares(case, signal, seeds):
    plans = (replace(case.plan, signal=signal, seed=seed) for seed in seeds)
    results = np.array(Parallel(-1)(delayed(analyse)(case, plan) for plan in plans))
    p, score, low, high, contrast_p, difference, below, above, gain_low = results.T

    def share(flags, where):
        return f"{flags[np.isfinite(where)].mean():.1%}" if np.isfinite(where).any() else ""

    truth = (
        np.mean(difference[np.isfinite(difference)])
        if signal and np.isfinite(difference).any()
        else 0
    )
    return {
        "mean": f"{np.nanmean(score):.2f}",
        "found": [
            share(p <= 0.05, p),
            share(contrast_p <= 0.05, contrast_p),
            share(gain_low > 0, gain_low),
        ],
        "covered": [
            share((low <= np.nanmean(score)) & (np.nanmean(score) <= high), low),
            share((below <= truth) & (truth <= above), below),
        ],
    }


def misses(found):
    def percents(name):
        return [float(cell.rstrip("%")) for cell in found[name] if cell]

    return max(percents("found")) > 8 or not all(92 <= each <= 99 for each in percents("covered"))


def cells_of(found):
    return [found["mean"], *found["found"], *found["covered"]]


def again(case):
    found = shares(case, 0, FRESH_SEEDS)
    row(f"{case.name}: {len(FRESH_SEEDS):,} fresh studies", *cells_of(found))


def main(studies=200, first_seed=1000, words=""):
    heading(
        f"No signal, {studies} studies (with a signal, {studies // 2})",
        *("Mean score", "Score found", "Contrast found", "Gain found"),
        *("Score covered", "Contrast covered"),
    )
    seeds = range(int(first_seed), int(first_seed) + int(studies))
    for case in (case for case in CASES if not words or case.name in words.split("|")):
        null = shares(case, 0, seeds)
        cells = cells_of(null)
        if case.signal:
            power = cells_of(shares(case, case.signal, seeds[: len(seeds) // 2]))
            cells = [a and f"{a} ({b})" for a, b in zip(cells, power, strict=True)]
        row(case.name, *cells)
        if misses(null):
            again(case)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:3]), *sys.argv[3:])
