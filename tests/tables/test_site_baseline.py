"""The site, the study and the covariates as a baseline."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from bids_painpredict import analyse
from bids_painpredict.errors import UserError
from tests.tables.builders import trial_table

OPTIONS = {"target_participants": "group", "measure_columns": "roi_*", "n_permutations": 0}


def clinic(illness=0.0):
    """Four in five patients come from site B, whose scanner shifts one of two measures."""
    rng, place = np.random.default_rng(0), np.arange(40)
    is_b = place % 2 == 1
    is_patient = is_b ^ (place % 10 < 2)
    people = pd.DataFrame(
        {
            "participant_id": [f"sub-{number:02d}" for number in place],
            "site": np.where(is_b, "B", "A"),
            "group": np.where(is_patient, "patient", "control"),
            "age": rng.normal(40, 10, 40),
        }
    )
    rows = people.loc[place.repeat(2)]
    shifts = np.column_stack([5 * is_b, illness * is_patient]).repeat(2, axis=0)
    rows[["roi_0", "roi_1"]] = shifts + rng.normal(size=(80, 2))
    return rows


def words(result):
    return " ".join(repr(result).split())


def test_a_brain_that_shows_only_the_scanner_adds_nothing_to_the_site():
    result = analyse(clinic(), folds=5, **OPTIONS)
    rows = result.summary.set_index("features")
    assert rows.loc["site", "balanced_accuracy"] == pytest.approx(0.8)
    assert rows.loc["measures", "p_value"] < 0.05 < rows.loc["site+measures", "gain_p_value"]
    assert "add to the site" in words(result) and "It adds" not in words(result)


def test_an_illness_adds_to_the_site_and_the_covariates():
    result = analyse(clinic(illness=5), folds=5, covariates="age", **OPTIONS)
    rows = result.summary.set_index("features")
    assert rows.loc["covariates", "balanced_accuracy"] == pytest.approx(0.8, abs=0.06)
    assert rows.loc["covariates+measures", "gain_p_value"] < 0.05
    assert "adds to the covariates" in words(result)


def test_a_held_out_site_is_no_part_of_the_baseline():
    rows = analyse(clinic(), folds="site", covariates=["age", "site"], **OPTIONS).summary
    assert rows.set_index("features").loc["covariates", "balanced_accuracy"] < 0.65


def partial_r(rows):
    given = np.column_stack([np.ones(len(rows)), rows["temperature"], rows["cue"] == "high"])
    both = rows[["nps", "rating"]].to_numpy()
    return np.corrcoef((both - given @ np.linalg.lstsq(given, both)[0]).T)[0, 1]


def test_within_people_only_what_varies_there_counts():
    trials = trial_table(people=8, b=0.1).drop(columns="run")
    trials["site"] = trials["participant_id"] < "sub-03"
    options = {"signature": "nps", "n_permutations": 0}
    assert "site" not in set(analyse(trials, **options).summary["features"])
    rows = analyse(trials, covariates=["temperature", "cue"], **options).summary
    partial = trials.groupby("participant_id").apply(partial_r)
    expected = stats.ttest_1samp(partial, 0, alternative="greater").pvalue
    assert rows["gain_p_value"].dropna().item() == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize("name", ["group", "diagnosis"])
def test_the_target_is_refused_as_a_covariate(name):
    rows = clinic().assign(diagnosis=lambda rows: (rows["group"] == "patient").astype(int))
    with pytest.raises(UserError, match=f"--covariates {name} is the target itself"):
        analyse(rows, covariates=name, **OPTIONS)
