"""A --measures table with a row for each sample."""

import json

import numpy as np
import pandas as pd
import pytest

from bids_painpredict import analyse
from bids_painpredict.errors import UserError
from tests.studies import run, table
from tests.tables.builders import trial_table

TRIALS = trial_table(people=4)
MODEL = {"measure_columns": "roi_*", "n_permutations": 0}


def predictions_of(result, features="measures"):
    return result.predictions[result.predictions["features"] == features]


def test_a_file_is_selected_and_scaled_like_a_table_of_images(tmp_path):
    trials = TRIALS.rename(columns={"rating": "felt", "run": "session"}).assign(task="heat")
    trials.loc[trials["temperature"] == 45, "task"] = "warmth"
    trials.loc[6, "felt"] = 500
    trials.to_csv(tmp_path / "trials.csv", sep=";", decimal=",", index=False)
    (tmp_path / "trials.json").write_text(json.dumps({"felt": {"Minimum": 0, "Maximum": 150}}))
    options = ["--measures", tmp_path / "trials.csv", "--signature", "NPS", "--task", "heat"]
    options += ["--rating-column", "felt", "--stimulus-events", "cue=high", "--session-label", 1, 2]
    options += ["--participant-label", "00", "01", "03"]
    assert run(tmp_path, tmp_path / "out", "participant", *options) == 0
    assert run(tmp_path, tmp_path / "out", "group", *options) == 0

    wanted = trials.query("task == 'heat' and cue == 'high' and session < 3")
    wanted = wanted[wanted["participant_id"] != "sub-02"].sort_values(["participant_id", "session"])
    responses = table(tmp_path / "out", "responses")
    np.testing.assert_allclose(responses["dot"], wanted["nps"], rtol=1e-5)
    np.testing.assert_allclose(responses["rating"], wanted["felt"].replace(500, np.nan), rtol=1e-5)
    assert "model" not in set(table(tmp_path / "out", "summary")["kind"])


def test_a_model_learns_from_the_named_columns_and_no_held_out_rating():
    result = analyse(TRIALS.set_index("participant_id"), **MODEL)
    assert result.summary["pearson_r"][0] > 0.6
    assert result.model.extractor.columns == ("roi_0", "roi_1", "roi_2", "roi_3")

    is_first = TRIALS["participant_id"] == "sub-00"
    changed = analyse(
        TRIALS.assign(rating=TRIALS["rating"].mask(is_first, TRIALS["rating"].to_numpy()[::-1])),
        **MODEL,
    )
    before, after = (
        predictions_of(each).query("participant_id == 'sub-00'")["prediction"]
        for each in (result, changed)
    )
    np.testing.assert_array_equal(before, after)


def test_a_gap_costs_a_feature_its_row_and_a_signature_its_value(tmp_path):
    trials = TRIALS.copy()
    trials.loc[0, "nps"] = trials.loc[1, "roi_2"] = np.nan
    options = {"signature": "nps", "contrast": "cue=high,low", **MODEL}
    result = analyse(tmp_path, measures=trials, **options)
    means = trials.drop(1).groupby(["participant_id", "cue"])[["rating", "nps"]].mean()
    expected = (means.xs("high", level="cue") - means.xs("low", level="cue")).mean()
    differences = result.contrasts.set_index("features")["difference"]
    assert differences[["rating", "signature"]].tolist() == pytest.approx(expected.tolist())
    assert result.summary.set_index("features").loc["signature", "pearson_r"] > 0.6


def test_classes_sites_and_people_come_from_the_columns():
    trials = trial_table(people=8, a=3)
    number = trials["participant_id"].str[-1].astype(int)
    trials = trials.assign(site=number % 2, group=np.where(number < 4, "patient", "control"))
    trials["roi_0"] += 20 * (trials["group"] == "patient")
    by_cue = analyse(trials, target_column="cue", folds="site", **MODEL)
    assert by_cue.summary["auc"][0] > 0.7
    by_person = analyse(trials, target_participants="group", **MODEL)
    assert len(predictions_of(by_person)) == 8 and by_person.summary["auc"][0] > 0.9


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({}, {"measure_columns": "r[ao]*"}, '"rating" .* is the rating itself'),
        ({"roi_9": 2 * TRIALS["rating"]}, MODEL, '"roi_9" .* is the rating itself'),
        ({}, {"signature": "temperature", "stimulus_column": "temperature"}, "stimulus itself"),
        ({}, {"signature": "npss"}, 'no column "npss"'),
        ({}, {"measure_columns": "parcel*"}, "matches no column"),
        ({}, {"measure_columns": "cue"}, 'line 2 .* "high" .* is no number'),
        ({"nps": TRIALS["nps"].mask(TRIALS.index == 3, -999)}, {"signature": "nps"}, "line 5"),
        ({}, {"features": "measures", "signature": "nps"}, "--measure-columns"),
        ({}, {}, "--measure-columns"),
        ({"participant_id": [*TRIALS["participant_id"][:-1], "Total"]}, MODEL, "Line 97"),
        ({}, {"folds": "cue", **MODEL}, "one value for each person"),
    ],
)
def test_faults_name_their_fix(changes, options, message):
    with pytest.raises(UserError, match=message):
        analyse(TRIALS.assign(**changes), **options)


def test_measures_of_people_need_a_target_and_may_be_chosen(tmp_path):
    people = TRIALS.groupby("participant_id")[["nps", "roi_0", "roi_1"]].mean()
    pd.DataFrame({"age": [20, 31, 45, 60]}, people.index).to_csv(tmp_path / "participants.tsv")
    with pytest.raises(UserError, match="needs --target-participants"):
        analyse(people, bids_dir=tmp_path, features="measures")
    result = analyse(people, bids_dir=tmp_path, target_participants="age", **MODEL)
    assert result.model.extractor.columns == ("roi_0", "roi_1")
