"""The verdict for each outcome, on a real analysis whose summary is edited to have it."""

import numpy as np
import pytest

from bids_painpredict.outputs.results import Results
from bids_painpredict.report import words
from bids_painpredict.report.saved_analysis import SavedAnalysis
from bids_painpredict.report.verdict import verdict_on

STRONG = {"pearson_r": 0.8, "p_value": 0.01, "p_circular_shift": 0.001, "p_curve_swap": 0.01}


@pytest.fixture
def saved(continuous, main_report):
    saved = SavedAnalysis(Results(continuous[1], "pain", "main"))
    saved.primary.update(STRONG)
    saved.find("clock+clusters", "nu-method")["gain_pearson_r_ci_low"] = 0.1
    return saved


def test_a_model_that_passes_everything(saved):
    verdict = verdict_on(saved)
    assert verdict.tone == "supported"
    assert verdict.headline.endswith("chance. It adds to timing and beats nuisance signals.")


def test_a_gain_whose_interval_holds_zero_is_not_claimed(saved):
    combined = saved.find("clock+clusters", "nu-method")
    combined.update(gain_pearson_r_ci_low=-0.001, gain_mse_ci_low=5)
    assert verdict_on(saved).headline.endswith("add to timing in r (only in squared error).")
    combined.update(gain_mse_ci_low=-5)
    verdict = verdict_on(saved)
    assert verdict.tone == "qualified"
    assert verdict.headline.endswith("but is not shown to add to timing.")
    assert "[\N{MINUS SIGN}0.0010, " in verdict.answers["Adds to timing?"][0]


def test_both_nulls_must_be_beaten_whatever_a_circular_row_scores(saved):
    saved.primary.update(p_value=0.3, p_curve_swap=0.3)
    saved.find("own-clusters", "nu-method").update(STRONG, pearson_r=0.99)
    verdict = verdict_on(saved)
    assert verdict.tone == "unsupported" and verdict.headline.startswith("No evidence")
    answer = " ".join(verdict.answers["Better than chance?"])
    assert "beats targets shifted in time (p = 0.001) and does not beat curves swapped" in answer
    assert "0.99" not in verdict.answers["How well?"][0].partition("[")[0]


def test_circular_rows_alone_give_no_verdict(continuous, main_report):
    saved = SavedAnalysis(Results(continuous[1], "pain", "main"))
    saved.rows[:] = [row | STRONG for row in saved.rows if row["features"] != "clusters"]
    verdict = verdict_on(saved)
    assert verdict.headline.startswith("No verdict") and "0.8" not in str(verdict)


@pytest.mark.parametrize(
    ("change", "start"),
    [({"pearson_r": -0.2}, "No useful prediction"), ({"p_value": np.nan}, "No verdict")],
)
def test_no_claim_without_a_positive_and_tested_score(saved, change, start):
    saved.primary.update(change)
    verdict = verdict_on(saved)
    assert verdict.tone == "unsupported" and verdict.headline.startswith(start)


def test_trials_without_a_stimulus_baseline_say_so_in_the_headline(saved):
    saved.record["Design"] = "trials"
    verdict = verdict_on(saved)
    assert verdict.tone == "qualified"
    assert verdict.headline.endswith("Whether it can add to the stimulus is untested.")


def test_rounding_never_carries_a_p_value_across_the_level():
    assert [words.p_value(p) for p in (0.0504, 0.0498, 0.0002)] == ["0.0504", "0.0498", "0.0002"]
