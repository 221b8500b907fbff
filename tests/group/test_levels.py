"""Whether a treatment changed the pain: levels are kept, and questions with no answer refused."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from bids_painpredict import Analysis, Recipe, analyse, cross_validate, load_model
from bids_painpredict.errors import UserError
from bids_painpredict.simulation import Scenario
from bids_painpredict.study import Study
from tests.studies import SMALL, TRIALS, study_of, with_ratings

DRUG = replace(TRIALS, people=16, runs=1, sessions=2, volumes=150, relief=0.4, drift=0.2)
EPISODES = replace(SMALL, people=6, sessions=2, relief=0.4, drift=0.2, voxel_mm=8.0)
PATIENT = Scenario(
    people=1, sessions=10, volumes=100, tr=3.0, voxel_mm=12.0, ongoing=True, session_spread=0.6
)
PATIENT = replace(PATIENT, signal=0.0, coupling=1.5, drift=0.2)
QUICK = {"folds": 4, "kernel": "linear", "nprocs": 1}
NO_REFITS = QUICK | {"n_permutations": 0}


def row(table, features):
    return table[table["features"] == features].iloc[0]


def with_column(study, name, values):
    runs = [
        replace(run, samples=run.samples.assign(**{name: values[study.run_of_row == index]}))
        for index, run in enumerate(study.runs)
    ]
    return replace(study, runs=runs)


@pytest.fixture(scope="module")
def drug():
    return analyse(study_of(DRUG), contrast="ses=1,2", stimulus_column="temperature", **NO_REFITS)


def test_a_drugs_relief_is_predicted(drug):
    rated, predicted = row(drug.contrasts, "rating"), row(drug.contrasts, "clusters")
    assert predicted["difference"] >= 0.5 * rated["difference"] > 7
    assert predicted["forced_choice"] >= 14 / 16 and predicted["p_value"] < 0.01
    assert predicted["slope_ci_low"] < predicted["slope"] < 1
    assert row(drug.summary, "clusters")["between_run_r"] > 0.9


def test_a_contrast_is_a_paired_t_test_of_each_persons_means():
    drug = analyse(study_of(DRUG), contrast="ses=1,2", features="clusters", **NO_REFITS)
    table = drug.predictions.query("features == 'clusters'")
    means = table.groupby(["participant_id", "ses"])[["rating", "prediction"]].mean().unstack()
    test = stats.ttest_rel(means["rating", "1"], means["rating", "2"])
    rated, gaps = row(drug.contrasts, "rating"), means["rating", "1"] - means["rating", "2"]
    assert (rated["n"], rated["paired"]) == (16, True)
    assert rated["p_value"] == pytest.approx(test.pvalue)
    assert (rated["ci_low"], rated["ci_high"]) == pytest.approx(tuple(test.confidence_interval()))
    assert rated["effect_size"] == pytest.approx(gaps.mean() / gaps.std())
    predicted = (means["prediction", "1"] - means["prediction", "2"]).mean()
    assert row(drug.contrasts, "clusters")["difference"] == pytest.approx(predicted)


def test_each_intensity_has_its_mean_and_each_pair_its_forced_choice(drug):
    table = drug.predictions.query("features == 'clusters'")
    means = table.groupby(["temperature", "participant_id"])["prediction"].mean()
    found = drug.table("intensities").query("features == 'clusters'")
    np.testing.assert_allclose(found["mean"], means.groupby("temperature").mean())
    pairs = drug.table("discrimination").query("features == 'clusters'").set_index("contrast")
    expected = ((means[48] - means[45]).dropna() > 0).mean()
    assert pairs.loc["temperature=48,45", "forced_choice"] == pytest.approx(expected)


def test_no_relief_is_predicted_where_only_the_ratings_change():
    study = study_of(DRUG, relief=0.0, reported_relief=0.4)
    found = analyse(study, contrast="ses=1,2", **NO_REFITS).contrasts
    assert row(found, "rating")["p_value"] < 1e-4
    assert abs(row(found, "clusters")["difference"]) < 0.15 * row(found, "rating")["difference"]
    assert row(found, "clusters")["p_value"] > 0.05


def test_groups_are_compared_by_welchs_test_and_keep_their_levels(tmp_path):
    both = study_of(DRUG)
    study = Study(both.runs[0:16:2] + both.runs[17::2])
    people = pd.DataFrame(
        {"participant_id": study.participants, "arm": ["Sham"] * 8 + ["drug"] * 8}
    )
    people.to_csv(tmp_path / "participants.tsv", sep="\t", index=False)
    found = analyse(study, bids_dir=tmp_path, contrast="arm=sham,drug", **NO_REFITS).contrasts
    means = study.samples.groupby("participant_id")["rating"].mean().to_numpy()
    rated, predicted = row(found, "rating"), row(found, "clusters")
    test = stats.ttest_ind(means[:8], means[8:], equal_var=False)
    assert not rated["paired"] and rated["p_value"] == pytest.approx(test.pvalue)
    assert rated["forced_choice"] == stats.mannwhitneyu(means[:8], means[8:]).statistic / 64
    assert predicted["difference"] > 0.4 * rated["difference"] and predicted["p_value"] < 0.05


@pytest.mark.parametrize(
    "features", ["multiscale", "clusters", "regions", "voxels", "connectivity"]
)
def test_a_trial_stands_alone(features):
    training, study = study_of(TRIALS), study_of(TRIALS, tones=True, seed=3)
    model = Recipe(features).fit(training, np.arange(len(training.ratings)), training.ratings)
    run, is_tone = study.runs[3], (study.samples["trial_type"] == "tone").to_numpy()
    alone = Study([replace(run, samples=run.samples.query("trial_type == 'tone'"))])
    beside = model.predict(study)[is_tone & (study.run_of_row == 3)]
    np.testing.assert_allclose(model.predict(alone), beside, atol=0.01)


def test_continuous_runs_are_anchored_before_the_pain():
    study = study_of(EPISODES)
    found = analyse(study, contrast="ses=1,2", nprocs=1, n_permutations=0)
    assert row(found.contrasts, "clusters")["difference"] > 0.5 * found.contrasts["difference"][0]
    assert found.predictions["prediction"].between(0, 100).all()
    first = found.predictions.query("features == 'clusters' and onset < 60")
    assert first["prediction"].mean() < 4


def test_runs_with_no_pain_free_stretch_are_not_compared():
    study = study_of(EPISODES, ongoing=True)
    with pytest.raises(UserError, match=r"compares runs.*--pain-free"):
        analyse(study, contrast="ses=1,2", **NO_REFITS)
    with pytest.raises(UserError, match="already there"):
        analyse(study, contrast="ses=1,2", pain_free=(0, 100), **NO_REFITS)
    found = analyse(study, contrast="ses=1,2", features=("regions", "connectivity"), **NO_REFITS)
    assert np.isnan(row(found.contrasts, "regions")["difference"])
    assert np.isnan(row(found.summary, "regions")["between_run_r"])
    assert np.isfinite(row(found.contrasts, "connectivity")["p_value"])


def test_a_target_that_only_runs_differ_in_is_refused_without_a_level():
    study = study_of(EPISODES, ongoing=True)
    with pytest.raises(UserError, match="varies only between runs"):
        analyse(with_ratings(study, 30.0 + study.run_of_row % 2 * 20))


@pytest.mark.studies
def test_one_patients_sessions_are_followed(tmp_path):
    study = study_of(PATIENT)
    found = analyse(study, tmp_path, features="connectivity", folds="session", no_report=True)
    table = found.predictions.query("features == 'connectivity'")
    means = table.groupby("ses")[["rating", "prediction"]].mean()
    summary = row(found.summary, "connectivity")
    assert means["rating"].corr(means["prediction"]) >= 0.9 and summary["between_session_r"] >= 0.9
    assert 0 < summary["pearson_r_ci_low"] < summary["pearson_r"] and summary["p_value"] < 0.05
    assert np.isnan(found.summary.query("machine == 'mean-rating'")["pearson_r"].item())
    clock = row(found.summary, "clock")
    assert np.isnan(clock["pearson_r"]) and np.isnan(clock["p_value"])
    both = row(found.summary, "clock+connectivity")
    assert both["gain_pearson_r_ci_low"] == pytest.approx(both["pearson_r_ci_low"])
    own = load_model(tmp_path / "group" / "task-pain_desc-main_sub-001_model.npz")
    assert own.personal and np.corrcoef(own.predict(study), study.ratings)[0, 1] > 0.9


def test_a_class_that_is_fixed_within_each_run_is_tested_between_runs():
    study = study_of(DRUG)
    study = with_column(study, "arm", np.where(study.run_of_row % 2, "drug", "sham").astype(object))
    found = analyse(
        study, target_column="arm", features="regions", contrast="arm=drug,sham", **QUICK
    )
    scores = row(found.summary, "regions")
    assert scores["balanced_accuracy"] > 0.6 and scores["p_value"] < 0.05
    assert row(found.contrasts, "regions")["difference"] > 0 > found.contrasts["difference"][0]


def test_the_gain_is_over_the_best_clock(drug):
    summary = drug.summary.set_index(["features", "machine"])
    curve, clock = (
        summary.loc[key]["pearson_r"] for key in (("none", "mean-curve"), ("clock", "linear"))
    )
    both = summary.loc["clock+clusters", "nu-method"]
    assert clock > curve - 0.03 > 0.3
    assert both["gain_pearson_r"] == pytest.approx(both["pearson_r"] - max(curve, clock))


@pytest.mark.parametrize("options", [{}, {"rating_threshold": 48, "machine": "logistic"}])
def test_a_brain_with_no_signal_does_the_stimulus_no_harm(options):
    study = study_of(TRIALS, people=8, signal=0.0)
    found = analyse(study, stimulus_column="temperature", **options, **NO_REFITS).summary
    metric = "balanced_accuracy" if options else "pearson_r"
    assert abs(row(found, "stimulus+clusters")[f"gain_{metric}"]) < 0.03


def test_noise_scores_near_zero_on_one_score_per_person(tmp_path):
    found, rng = [], np.random.default_rng(0)
    study = study_of(people=14, volumes=20, voxel_mm=16.0, signal=0.0)
    for _ in range(6):
        people = pd.DataFrame({"participant_id": study.participants, "score": rng.normal(size=14)})
        people.to_csv(tmp_path / "participants.tsv", sep="\t", index=False)
        result = analyse(
            study, bids_dir=tmp_path, target_participants="score", kernel="linear", n_permutations=0
        )
        lead = result.table("comparisons").query("other_machine == 'mean-rating'").iloc[0]
        found.append([result.summary["pearson_r"][0], lead["difference"], lead["ci_low"] > 0])
    r, lead, beats = np.transpose(found)
    assert abs(r.mean()) < 0.25 and beats.sum() <= 1
    np.testing.assert_allclose(lead, r)


def test_slow_ratings_and_drift_are_not_found_by_refitting():
    slow = replace(TRIALS, runs=1, volumes=200, voxel_mm=16.0, slow_ratings=True, signal=0.0)
    options = {"features": "regions", "kernel": "linear", "n_permutations": 19, "nprocs": 1}
    p = [
        analyse(study_of(slow, drift=2.0, seed=seed), **options).summary["p_value"][0]
        for seed in range(8)
    ]
    assert np.mean(p) > 0.35 and np.sum(np.less_equal(p, 0.05)) <= 1


@pytest.mark.parametrize("folds", ["session", "run"])
@pytest.mark.parametrize("features", ["clusters", "connectivity"])
@pytest.mark.parametrize("scenario", [DRUG, EPISODES], ids=["trials", "continuous"])
def test_a_held_out_sessions_ratings_do_not_reach_it(scenario, features, folds):
    study = study_of(scenario, people=1, sessions=3, runs=2)
    own = (study.session_of_row if folds == "session" else study.run_of_row) == 0
    recipe = Recipe(features, analysis=Analysis(folds=folds, kernel="linear"))
    before, after = (
        cross_validate(with_ratings(study, ratings), recipe).predictions[own]
        for ratings in (study.ratings, np.where(own, 100 - study.ratings, study.ratings))
    )
    np.testing.assert_array_equal(before, after)


def on_ten_points(study, declared):
    scale = (0.0, 10.0) if declared else (-np.inf, np.inf)
    halved = [
        replace(run, samples=run.samples.assign(rating=run.samples["rating"] / 10), scale=scale)
        for run in study.runs[:2]
    ]
    return Study([*halved, *study.runs[2:]])


def test_declared_scales_are_joined_and_undeclared_ones_refused():
    study = study_of(TRIALS)
    expected = cross_validate(study, Recipe()).predictions / np.where(study.person_of_row, 1, 10)
    found = cross_validate(on_ten_points(study, declared=True), Recipe()).predictions
    np.testing.assert_allclose(found, expected, atol=0.05)
    with pytest.raises(UserError, match=r"different scales.*sub-001"):
        analyse(on_ten_points(study, declared=False))


@pytest.mark.parametrize("column, values", [("Score", [3, 1, 4, 1]), ("z", [-0.5, -0.2, 0.1, 0.7])])
def test_a_target_is_no_measure(column, values, tmp_path):
    study = study_of()
    people = pd.DataFrame({"participant_id": study.participants})
    people.assign(score=[10, 20, 30, 50]).to_csv(
        tmp_path / "participants.tsv", sep="\t", index=False
    )
    people.assign(**{column: values}).to_csv(tmp_path / "measures.tsv", sep="\t", index=False)
    with pytest.raises(UserError, match=f'"{column}".*is the target'):
        analyse(
            study,
            bids_dir=tmp_path,
            target_participants="score",
            measures=tmp_path / "measures.tsv",
        )


@pytest.mark.parametrize(
    "contrast, words",
    [("ses=1", "two of its values"), ("sess=1,2", "Did you mean ses"), ("ses=1,3", "have: 1, 2")],
)
def test_a_contrast_that_names_nothing_is_refused(contrast, words):
    with pytest.raises(UserError, match=words):
        analyse(study_of(EPISODES), contrast=contrast)
