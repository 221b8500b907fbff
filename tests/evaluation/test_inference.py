"""The tests and intervals, against literal refits, closed forms and counts."""

from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from benchmarks.null_studies import Plan, make_study
from bids_painpredict import Analysis, Recipe, analyse, cross_validate
from bids_painpredict.evaluation import inference
from bids_painpredict.evaluation.folds import fold_kind, make_folds
from bids_painpredict.evaluation.inference import PermutationTest
from bids_painpredict.evaluation.levels import level_scores
from bids_painpredict.evaluation.nulls import (
    BETWEEN_PEOPLE,
    FLIP,
    SHIFT,
    SWAP,
    ExchangeabilityBlocks,
    min_p,
    permutations,
)
from bids_painpredict.evaluation.scores import Scores
from bids_painpredict.evaluation.statistic import Statistic
from bids_painpredict.settings import Execution
from bids_painpredict.study import Study
from bids_painpredict.target_kinds import target_kind
from bids_painpredict.workflows import significance
from tests.studies import TRIALS, mean_r, study_of, with_ratings

IMAGES = Plan("images", people=7, signal=1.5)


def statistic_of(study, targets=None, classes=0, **options):
    targets = study.ratings if targets is None else targets
    return Statistic(study, targets, target_kind(classes), make_folds(study, Analysis(**options)))


def assessed(study, features="regions", targets=None, classes=0, machine=None, **options):
    recipe = Recipe(features, machine, Analysis(**options), classes=classes)
    statistic = statistic_of(study, targets, classes, **options)
    validation = cross_validate(study, recipe, statistic.folds, statistic.targets, Execution(1))
    return significance.Tester(statistic, Execution(1)).assess([validation])[recipe]


def refitted(study, features, count, nprocs=1, **options):
    recipe = Recipe(features, analysis=Analysis(n_permutations=count))
    test = PermutationTest(statistic_of(study), recipe, Execution(nprocs), **options)
    return test.run({FLIP: count, SWAP: count}, stops_early=False)


def with_families(study, labels):
    family = dict(zip(study.participants, labels, strict=True))
    return replace(study, runs=[replace(run, family=family[run.participant]) for run in study.runs])


def test_p_counts_the_observed_value_and_ties():
    assert inference.p_value(0.5, np.array([0.1, 0.5, 0.9, 0.2])) == 3 / 5


def test_the_cheaper_test_is_nadeau_and_bengios():
    study = make_study(replace(IMAGES, signal=0.7, people=12))
    scores = assessed(study, n_permutations=0)
    r = scores.per_person["pearson_r"]
    t = r.mean() / np.sqrt((1 / 12 + 1 / 11) * r.var())
    assert scores.test.p_value == pytest.approx(stats.t.sf(t, 11)) and not scores.test.refitted
    assert scores.interval_method == "Nadeau-Bengio" and "Nadeau" in scores.test.method


def test_each_persons_p_counts_every_shift_of_their_ratings():
    study = study_of()
    scores = assessed(study, n_permutations=0)
    y, f = study.ratings.reshape(4, -1), scores.validation.offset_free.reshape(4, -1)
    shifts = [
        [np.corrcoef(np.roll(a, k), b)[0, 1] for k in range(50)] for a, b in zip(y, f, strict=True)
    ]
    expected = (np.array(shifts) >= np.array(shifts)[:, :1]).mean(axis=1)
    np.testing.assert_allclose(scores.test.per_person, expected)


@pytest.mark.parametrize("n_permutations", [0, None])
def test_a_signal_is_significant_and_a_shared_time_course_is_not(n_permutations):
    signal, shared = (
        assessed(
            make_study(Plan("episode", people=7, sessions=1, **plan)), n_permutations=n_permutations
        ).test
        for plan in ({"signal": 2}, {"shared_clock": True})
    )
    assert signal.p_value < 0.05 < shared.p_values[SWAP] and signal.refitted == (
        n_permutations is None
    )


def test_refitting_gives_the_papers_inflated_score_an_honest_p():
    test = refitted(study_of(people=5, signal=0.0, drift=1.2, noise=0.3), "own-clusters", 9)
    assert test.observed > 0.6
    assert test.nulls["curve-swap"].mean() > 0.6
    assert test.p_value > 0.05


@pytest.mark.parametrize("features", ["clusters", "own-clusters", "regions", "multiscale"])
def test_a_permutation_is_the_whole_analysis_of_permuted_ratings(features):
    study = study_of(TRIALS, people=6, runs=1, volumes=150)
    study = replace(study, runs=[replace(run, scale=(-np.inf, np.inf)) for run in study.runs])
    null = refitted(study, features, 31 if features in ("regions", "multiscale") else 3).nulls[FLIP]
    for place, permuted in enumerate(islice(permutations(statistic_of(study), FLIP, 0), 2)):
        permuted = with_ratings(study, permuted)
        expected = mean_r(permuted, cross_validate(permuted, Recipe(features)).predictions)
        assert null[place] == pytest.approx(expected, abs=0.03)


def test_permutations_that_share_a_persons_map_select_as_they_would_alone():
    study, recipe = study_of(TRIALS, people=6, runs=1, volumes=150), Recipe("clusters")
    flipped = islice(permutations(statistic_of(study), FLIP, 0), 6)
    targets, rows = np.column_stack([study.ratings, *flipped]), np.arange(len(study.ratings))
    together = recipe.extractors(recipe.training(study, rows, targets))
    assert len({extractor.signs.tobytes() for extractor in together}) == 7
    for extractor, column in zip(together, targets.T, strict=True):
        (alone,) = recipe.extractors(recipe.training(study, rows, column[:, None]))
        np.testing.assert_array_equal(extractor.signs, alone.signs)


def test_permutations_resume_and_ignore_the_number_of_workers(monkeypatch):
    monkeypatch.setattr("bids_painpredict.evaluation.inference.MAX_SEPARATE", 2)
    study, finished, saves = study_of(TRIALS), {}, []
    whole = refitted(study, "clusters", 7)
    refitted(study, "clusters", 4, finished=finished)
    resumed = refitted(study, "clusters", 7, nprocs=2, finished=finished, save=saves.append)
    assert len(saves) == 2 and whole.min_p == 1 / 8
    np.testing.assert_array_equal(whole.nulls[FLIP], resumed.nulls[FLIP])


def test_a_large_p_stops_early_at_the_same_place_however_it_is_batched():
    study = make_study(replace(IMAGES, people=12, signal=0))
    test = PermutationTest(statistic_of(study), Recipe("regions"), Execution(1))
    few, many = (replace(test, finished={}).run({FLIP: 999}, True, hope) for hope in (False, True))
    null = few.nulls[FLIP]
    assert (null >= few.observed).sum() == 20 and few.p_value == 20 / len(null) == many.p_value


def test_the_jackknife_redoes_the_cross_validation_without_each_person():
    study = make_study(IMAGES)
    scores, without = assessed(study), []
    for person in study.participants:
        rest = Study([run for run in study.runs if run.participant != person])
        without.append(mean_r(rest, cross_validate(rest, Recipe("regions")).predictions))
    error = np.sqrt(6 * np.var(without))
    assert scores.contributions["pearson_r"].sem() == pytest.approx(error, rel=0.03)
    assert scores.interval_method == "jackknife with refits"
    assert scores.estimate("pearson_r").value == pytest.approx(
        mean_r(study, scores.validation.predictions)
    )


@given(st.integers(3, 8), st.integers(0, 99))
def test_sign_flips_are_all_distinct_and_never_the_observed_one(people, seed):
    statistic = statistic_of(make_study(replace(IMAGES, people=people, sessions=1)))
    centred = [
        np.reshape(y, (people, -1))
        for y in (statistic.targets, *permutations(statistic, FLIP, seed))
    ]
    centred = np.array([y - y.mean(axis=1, keepdims=True) for y in centred])
    signs = np.sign((centred * centred[0]).sum(axis=2))
    np.testing.assert_allclose(centred, signs[..., None] * centred[0], atol=1e-9)
    assert len(np.unique(signs * signs[:, :1], axis=0)) == len(signs) == 2 ** (people - 1)


def test_families_are_the_unit_however_few():
    study = with_families(make_study(replace(IMAGES, people=8, signal=4)), "aabbbcdd")
    scores = assessed(study)
    assert len(scores.validation.folds) == len(scores.contributions) == 4
    assert scores.test.p_value == scores.test.min_p == 2**-3
    assert assessed(study, n_permutations=0).test.p_value == 2**-3
    for fold in make_folds(study, Analysis(folds="2")):
        assert not set(study.family_of_row[fold.train]) & set(study.family_of_row[fold.test])


def test_twins_trade_their_scores_only_as_pairs():
    study = with_families(
        make_study(replace(IMAGES, sessions=1)), ["a", "a", "b", "b", "c", "c", None]
    ).by_run("mean-images")
    ages = np.array([20.0, 20, 30, 30, 40, 40, 50])
    permuted = np.array(list(permutations(statistic_of(study, ages), BETWEEN_PEOPLE, 0)))
    assert (
        len(permuted) == 5
        and (permuted[:, :6:2] == permuted[:, 1::2]).all()
        and (permuted[:, 6] == 50).all()
    )


@pytest.mark.parametrize("options", [{}, {"n_permutations": 99}, {"machine": "logistic"}])
def test_five_runs_of_two_images_allow_no_p_below_a_sixteenth(options):
    study = make_study(Plan("images", people=1, sessions=5))
    runs = [
        replace(
            run,
            samples=run.samples[:2],
            regions=run.regions[:2] + np.array([[0], [9]]),
            kept=run.kept[:2],
        )
        for run in study.runs
    ]
    scores = assessed(Study(runs), targets=np.tile([0.0, 1], 5), classes=2, folds="run", **options)
    assert scores.estimate("balanced_accuracy").value == 1 and scores.test.p_value == 1 / 16


@pytest.mark.parametrize("machine", ["nu-method", "svm", "gaussian-process"])
@pytest.mark.parametrize("features", [40, 2000])
def test_noise_with_one_class_in_each_run_scores_near_chance(machine, features):
    """Leaving a run out makes its class the smaller one in training, which must not betray it."""
    rng, accuracies = np.random.default_rng(0), []
    template = make_study(Plan("images", people=1, sessions=6))
    atlas = replace(template.atlas, regions=tuple(map(str, range(features))))
    for _ in range(12):
        runs = [
            replace(
                run, atlas=atlas, regions=rng.normal(size=(8, features)) + rng.normal(size=features)
            )
            for run in template.runs
        ]
        study, recipe = Study(runs), Recipe("regions", machine, Analysis(folds="run"), classes=2)
        classes = study.run_of_row % 2.0
        accuracies.append(
            np.mean(
                cross_validate(study, recipe, targets=classes, execution=Execution(1)).predictions
                == classes
            )
        )
    assert np.mean(accuracies) == pytest.approx(0.5, abs=0.12)


def test_noise_with_one_score_for_each_person_gives_r_near_zero():
    scores = []
    for seed in range(40):
        study = make_study(Plan("ongoing", "people", people=12, sessions=1, seed=seed))
        targets = np.array([run.samples["rating"][0] for run in study.runs])
        validation = cross_validate(
            study.by_run(), Recipe("connectivity"), targets=targets, execution=Execution(1)
        )
        scores.append(np.corrcoef(validation.offset_free[:, 0], targets)[0, 1])
    assert abs(np.mean(scores)) < 0.1


def test_one_patients_sessions_are_prewhitened_and_permuted_with_their_drift():
    study = make_study(Plan("images", "runs", people=1, sessions=40, drifting=0.8))
    statistic, means = statistic_of(study, folds="session"), study.ratings[::8]
    deviations = means - means.mean()
    slope = deviations[1:] @ deviations[:-1] / (deviations[:-1] @ deviations[:-1])
    rho = (40 * slope + 1) / 37
    white = statistic.adjusted(study.ratings)[::8] - means.mean()
    np.testing.assert_allclose(white[1:], deviations[1:] - rho * deviations[:-1])
    permuted = np.array(list(islice(permutations(statistic, SHIFT, 0), 200)))[:, ::8]
    assert np.mean([np.corrcoef(y[1:], y[:-1])[0, 1] for y in permuted]) == pytest.approx(
        slope, abs=0.1
    )


def test_drift_widens_one_patients_interval_by_bartletts_factor():
    study = make_study(Plan("images", "runs", people=1, sessions=16, drifting=0.8, signal=5))
    scores = assessed(study, folds="session", n_permutations=0)
    rho, values = scores.statistic.autocorrelation, scores.contributions["pearson_r"]
    r, low, high = scores.estimate("pearson_r")
    variance = values.var() * (1 / 16 + 1 / 15) * (1 + rho**2) / (1 - rho**2)
    margin = stats.t.ppf(0.975, 15) * variance**0.5 / (1 - r**2)
    assert rho > 0.3 and scores.interval_method == "Nadeau-Bengio, widened for AR(1) drift"
    np.testing.assert_allclose(np.arctanh([low, high]) - np.arctanh(r), [-margin, margin])


@pytest.mark.parametrize("seed", range(3))
def test_a_levels_p_and_interval_are_taken_on_one_scale(seed):
    scores = assessed(make_study(replace(IMAGES, signal=4, seed=seed)), n_permutations=0)
    levels = level_scores(scores)
    for name in ("between_run", "between_person"):
        z, low, _ = np.arctanh(levels[f"{name}_r"])
        p = stats.t.sf(z / (z - low) * stats.t.ppf(0.975, 6), 6)
        assert levels[f"{name}_p"].value == pytest.approx(max(p, 1 / 64))


@pytest.mark.parametrize(("only_stimulus", "is_found"), [(True, False), (False, True)])
def test_the_brain_adds_only_what_a_curved_stimulus_leaves(only_stimulus, is_found):
    study = make_study(replace(IMAGES, people=8, signal=4, only_stimulus=only_stimulus))
    rows = analyse(study, stimulus_column="intensity", nprocs=1).summary.set_index("features")
    assert rows.loc["regions", "p_value"] < 0.02 and rows["refitted"].sum() == 1
    assert (rows.loc["stimulus+regions", "gain_p_value"] <= 0.05) == is_found
    assert rows.loc["stimulus+regions", "gain_p_method"].startswith("refitted")


@pytest.mark.parametrize("folds", ["person", "session"])
def test_the_order_of_images_changes_no_result(folds):
    study = make_study(replace(IMAGES, people=5 if folds == "person" else 2, signal=0.5))
    order = np.random.default_rng(0).permutation(8)
    runs = [
        replace(
            run, samples=run.samples.iloc[order].reset_index(drop=True), regions=run.regions[order]
        )
        for run in study.runs
    ]
    first, second = (assessed(each, folds=folds) for each in (study, Study(runs)))
    assert first.test.p_value == second.test.p_value
    np.testing.assert_allclose(first.test.per_person, second.test.per_person)
    np.testing.assert_allclose(first.estimate("pearson_r"), second.estimate("pearson_r"), atol=1e-3)


def test_a_small_study_is_told_its_least_p():
    result = analyse(make_study(replace(IMAGES, people=4, signal=4)), nprocs=1)
    assert "too small to reach p <= 0.05" in " ".join(repr(result).split()) and "0.125" in repr(
        result
    )
    assert min_p(statistic_of(make_study(replace(IMAGES, people=12)))) == 0.001


def test_a_saved_models_test_of_one_person_permutes_fixed_predictions():
    study = Study(make_study(IMAGES).runs[:2])
    validation = cross_validate(study, Recipe("regions", analysis=Analysis(folds="session")))
    frozen = replace(validation, folds=(), results=(), decisions=study.ratings[:, None])
    test = inference.test_without_refits(Scores(Statistic(study, study.ratings), frozen))
    assert test.p_value == 0.001 and abs(test.nulls[SHIFT].mean()) < 0.05


def test_runs_trade_their_ratings_whole_within_a_person_and_gaps_stay_in_place():
    study = study_of(TRIALS, runs=3)
    place = np.arange(len(study.ratings)) - np.searchsorted(study.run_of_row, study.run_of_row)
    ratings = np.where(place % 5, study.ratings, np.nan)
    permuted = next(permutations(Statistic(study, ratings), SHIFT, 0))
    np.testing.assert_array_equal(np.isnan(permuted), np.isnan(ratings))
    before, after = (np.nansum(y.reshape(4, 3, -1), axis=2) for y in (ratings, permuted))
    np.testing.assert_allclose(np.sort(before), np.sort(after))
    assert not np.allclose(before, after)


def test_blocks_trade_places_only_with_blocks_of_their_size():
    blocks = np.array([0, 0, 1, 2, 2, 3])
    runs = ExchangeabilityBlocks.of(np.arange(6), np.arange(6), blocks).permuted_runs(
        np.random.default_rng(0), 300
    )
    assert len(np.unique(runs, axis=0)) == 16
    assert (np.bincount(blocks)[blocks[runs]] == np.bincount(blocks)[blocks]).all()


def test_swapped_curves_keep_the_clock_across_repetition_times():
    fast = replace(study_of(volumes=100, tr=10.0).runs[0], participant="sub-009")
    study = replace(study_of(), runs=[*study_of().runs, fast])
    clock = study.samples["onset"].to_numpy()
    permuted = next(permutations(Statistic(study, clock + 1e4 * study.person_of_row), SWAP, 1))
    assert (permuted // 1e4 != study.person_of_row).any()
    np.testing.assert_allclose(permuted % 1e4, clock, atol=10)


@pytest.mark.parametrize("kind, count", [("person", 6), ("3", 3), ("site", 2), ("run", 12)])
def test_folds_hold_each_row_out_once(kind, count):
    study = study_of(TRIALS, people=6)
    folds = make_folds(study, Analysis(folds=kind), list("ababbb"))
    assert len(folds) == count
    assert sorted(np.concatenate([fold.test for fold in folds])) == list(range(len(study.ratings)))
    unit = study.run_of_row if kind == "run" else study.person_of_row
    assert not any(set(unit[fold.train]) & set(unit[fold.test]) for fold in folds)


def test_a_large_cohort_is_held_out_in_groups_unless_exact():
    run = study_of().runs[0]
    large = replace(study_of(), runs=[replace(run, participant=f"sub-{i:03}") for i in range(90)])
    assert fold_kind(large, Analysis()) == "10"
    assert fold_kind(large, Analysis(exact=True)) == fold_kind(study_of(), Analysis()) == "person"
