"""The ICC against Shrout and Fleiss's (1979) worked example, and what it is taken between."""

import numpy as np
import pytest

from bids_painpredict import analyse
from bids_painpredict.questions.reliability import intraclass_correlation
from tests.tables.builders import trial_table

JUDGES = np.array(
    [[9, 2, 5, 8], [6, 1, 3, 2], [8, 4, 6, 8], [7, 1, 2, 6], [10, 5, 6, 9], [6, 2, 4, 7]], float
)


def icc_of(values):
    people, occasions = np.nonzero(np.isfinite(values))
    return intraclass_correlation(values[people, occasions], people, occasions)


def test_the_worked_example():
    assert icc_of(JUDGES) == pytest.approx((0.715, 0.342, 0.946), abs=0.001)
    # With one name for all occasions, it is their one-way ICC(1,1).
    one_way = intraclass_correlation(JUDGES.ravel(), np.arange(24) // 4, np.zeros(24, int))
    assert one_way == pytest.approx((0.166, -0.133, 0.723), abs=0.001)


def test_missing_occasions_leave_the_estimate_unbiased():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(3000, 1)) + rng.normal(size=(3000, 4)) + np.array([0, 5, 10, 20])
    values[:, 2:][rng.random((3000, 2)) < 0.5] = np.nan
    assert icc_of(values).value == pytest.approx(0.5, abs=0.025)


def test_sessions_come_before_runs_and_a_personal_model_gets_none():
    trials = trial_table(people=5)
    trials["ses"] = np.where(trials["cue"] == "high", "b", "a")
    options = {"signature": "nps", "measure_columns": "roi_*", "n_permutations": 0}
    rows = analyse(trials, folds="session", **options).table("reliability").set_index("features")
    assert set(rows["between"]) == {"session"} and np.isnan(rows.loc["measures", "icc"])
    for features, column in (("rating", "rating"), ("signature", "nps")):
        means = trials.pivot_table(column, "participant_id", "ses")
        # With two sessions, the ICC(3,1) is their covariance over their mean variance.
        expected = means["a"].cov(means["b"]) / means.var().mean()
        assert rows.loc[features, "icc"] == pytest.approx(expected, rel=1e-4)
