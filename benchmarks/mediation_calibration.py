"""How often --mediation finds a path that is absent, and one that is there.

    python -m benchmarks.mediation_calibration [STUDIES]

In every study, brain and rating follow the temperature along one bent curve. Each person has 24
trials and a pattern of their own over 10 regions. A high cue moves the rating directly, and a
second cue, which does nothing to the brain, comes with the hotter stimuli.
"""

import sys
from dataclasses import replace

import numpy as np

from benchmarks.common import heading, row, table_study
from bids_painpredict import Recipe, cross_validate
from bids_painpredict.evaluation.contrasts import Treatment
from bids_painpredict.evaluation.crossval import jackknifed
from bids_painpredict.evaluation.effects import Values
from bids_painpredict.evaluation.scores import Scores
from bids_painpredict.evaluation.statistic import Statistic
from bids_painpredict.questions.mediation_paths import PathModel, mediate
from bids_painpredict.questions.question import predicted_values
from bids_painpredict.settings import Execution
from bids_painpredict.workflows.significance import MAX_JACKKNIFE_UNITS
from tests.tables.builders import trial_table

# By the number of people, the share of the studies in which a model is also trained.
MODEL_SHARES = {7: 2 / 3, 16: 1 / 3, 40: 1 / 3}
REGIONS, CURVATURE, PATH_A, PATH_B = 10, 1.0, 0.5, 0.4
# By whether the brain moves the rating, and by the mediated column.
COLUMNS = {
    (False, "temperature"): "False: temperature, no b",
    (False, "cue"): "False: cue, no b",
    (True, "hot_cue"): "False: hotter cue, no a",
    (True, "temperature"): "Power: temperature",
    (True, "cue"): "Power: cue",
}


def simulate(people, seed, has_b):
    trials = trial_table(
        people, seed, a=PATH_A, b=PATH_B * has_b, curvature=CURVATURE, regions=REGIONS
    )
    chances = 0.2 * (trials["temperature"] - trials["temperature"].min() + 1)
    hot_cue = np.random.default_rng([seed, 1]).random(len(trials)) < chances
    trials = trials.assign(cue=trials["cue"] == "high", hot_cue=hot_cue)
    trials["rating"] += 5 * trials["hot_cue"]
    return table_study(trials)


def held_out_predictions(study, columns):
    """As the group level makes them by default, when these columns are mediated."""
    cues = study.as_given[[name for name in columns if name != "temperature"]]
    conditions = cues.groupby(list(cues)).ngroup().to_numpy()
    validation = cross_validate(study, Recipe("measures", conditions=conditions))
    statistic = Statistic(study, study.ratings, folds=validation.folds)
    if len(statistic.units) <= MAX_JACKKNIFE_UNITS:
        validation = jackknifed(validation, study.ratings, statistic.unit_of_row, Execution(1))
    return replace(predicted_values(Scores(statistic, validation), None, study), pattern=None)


def signature_responses(study, columns):
    return Values("signature", "nps", study.as_given["nps"].to_numpy())


def is_mediated(study, column, measured):
    samples, is_stimulus = study.as_given, column == "temperature"
    treatment = Treatment(column, column, samples[column].to_numpy(float), is_stimulus, is_stimulus)
    stimulus = None if is_stimulus else samples["temperature"].astype(float)
    # The cue moves both brain and rating, so it confounds b unless it is a covariate.
    covariates = samples[["cue"] if is_stimulus else []].astype(float)
    model = PathModel(study, treatment.values, stimulus, covariates)
    return next(path.passes for path in mediate(model, treatment, measured) if path.path == "ab")


def shares(people, count, measure):
    """For each of `COLUMNS`, the share of the studies that find a mediation."""
    found = {key: [] for key in COLUMNS}
    for seed in range(count):
        for has_b in (False, True):
            study = simulate(people, 2 * seed + has_b, has_b)
            columns = [column for with_b, column in COLUMNS if with_b == has_b]
            measured = measure(study, columns)
            for column in columns:
                found[has_b, column].append(is_mediated(study, column, measured))
    return [f"{np.mean(outcomes):.1%}" for outcomes in found.values()]


def main(studies=300):
    heading("Through", "People", "Studies", *COLUMNS.values())
    for people in MODEL_SHARES:
        count = studies if people < 40 else studies // 2
        row("a signature", people, count, *shares(people, count, signature_responses))
    for people, share in MODEL_SHARES.items():
        count = max(round(studies * share), 1)
        row("held-out predictions", people, count, *shares(people, count, held_out_predictions))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
