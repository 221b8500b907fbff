import numpy as np
import pandas as pd
import pytest

from bids_painpredict.simulation import Scenario, write_study
from tests.studies import own_atlas, run, table


def test_a_threshold_gives_two_classes_and_their_tables(continuous):
    bids, out = continuous
    assert run(bids, out, "group", "--rating-threshold", 30) == 0
    predictions = table(out, "predictions", features="clusters")
    counts = table(out, "confusion", features="clusters").set_index(["class", "predicted_class"])
    assert (
        counts["n_samples"].to_dict()
        == predictions.value_counts(["rating", "prediction"]).to_dict()
    )
    (row,) = table(out, "summary", features="clusters").itertuples()
    assert row.balanced_accuracy > 0.8 and row.auc > 0.9
    assert table(out, "summary", machine="mean-rating")["balanced_accuracy"].item() == 0.5


def test_an_events_column_gives_several_classes_within_each_person(trials):
    bids, out = trials
    options = ["--target-column", "Temperature", "--features", "regions", "--folds", "run"]
    assert run(bids, out, "group", *options) == 0
    assert table(out, "classes", features="regions")["class"].tolist() == [45, 46, 47, 48]
    assert len(table(out, "metrics", features="regions", split="test")) == 6


@pytest.fixture(scope="module")
def clinic(tmp_path_factory):
    """Sixteen people at two sites, whose thickness tells their group and their score."""
    folder = tmp_path_factory.mktemp("clinic")
    bids = write_study(folder / "bids", Scenario(people=16, volumes=20, voxel_mm=16.0))
    rng = np.random.default_rng(0)
    people = pd.read_csv(bids / "participants.tsv", sep="\t")
    thickness = 2.5 + 0.6 * (people.index % 2) + rng.normal(0, 0.08, 16)
    measures = people.assign(thickness=thickness, volume=rng.normal(9000, 500, 16), remark="ok")
    measures.to_csv(folder / "measures.tsv", sep="\t", index=False, decimal=",")
    people["group"] = ["control", "Patient", "CONTROL ", "patient."] * 4
    people["site"] = ["a"] * 8 + ["b"] * 8
    people["score"] = [*(10 * thickness[:15] + rng.normal(0, 0.3, 15)), "n/a"]
    people.to_csv(bids / "participants.tsv", sep="\t", index=False)
    options = ["--target-participants", "group", *own_atlas(bids)]
    assert run(bids, folder / "out", "participant", *options) == 0
    return bids, folder / "out", folder / "measures.tsv"


def test_patients_are_told_from_controls_across_sites(clinic):
    bids, out, measures = clinic
    options = ["--target-participants", "group", "--measures", measures, "--folds", "site"]
    assert run(bids, out, "group", *options, "--n-permutations", 39) == 0
    (row,) = table(out, "summary", features="measures").itertuples()
    assert row.balanced_accuracy > 0.9 and row.p_value <= 0.05 and "person-exchange" in row.p_method
    assert len(table(out, "predictions", features="measures")) == 16


def test_a_score_is_predicted_and_people_without_one_are_named(clinic, capsys):
    bids, out, measures = clinic
    options = ["--target-participants", "score", "--measures", measures]
    assert run(bids, out, "group", *options, "--features", "measures", "connectivity") == 0
    assert "sub-16" in capsys.readouterr().err
    summary = table(out, "summary").set_index("features")
    rows = table(out, "predictions", features="measures")
    training_means = (rows["rating"].sum() - rows["rating"]) / (len(rows) - 1)
    assert summary.loc["measures", "pearson_r"] == pytest.approx(
        rows["rating"].corr(rows["prediction"] - training_means)
    )
    assert summary.loc["measures", "p_value"] < 0.05 < summary.loc["connectivity", "p_value"]


def test_measures_need_no_scans(clinic, tmp_path):
    bids, _, measures = clinic
    assert (
        run(bids, tmp_path, "group", "--target-participants", "group", "--measures", measures) == 0
    )
    assert table(tmp_path, "summary", features="measures")["balanced_accuracy"].item() > 0.9


def test_a_misspelt_class_is_named(clinic, tmp_path, capsys):
    bids, out, _ = clinic
    text = (bids / "participants.tsv").read_text()
    (tmp_path / "participants.tsv").write_text(text.replace("Patient", "Pateint", 1))
    assert run(tmp_path, out, "group", "--target-participants", "group") == 65
    assert 'only one person is "Pateint"' in capsys.readouterr().err
