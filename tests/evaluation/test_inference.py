from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest

from bids_painpredict import Analysis, Recipe, cross_validate
from bids_painpredict.evaluation.folds import fold_kind, make_folds
from bids_painpredict.evaluation.inference import Test, fixed_prediction_test, p_value
from bids_painpredict.evaluation.nulls import NULLS
from bids_painpredict.evaluation.permutation import Refits, permutation_test
from bids_painpredict.evaluation.statistic import Statistic
from bids_painpredict.settings import Execution
from tests.studies import TRIALS, mean_r, study_of, with_ratings


def cheap(study):
    validation = cross_validate(study, Recipe())
    statistic = Statistic(study, study.ratings, folds=validation.folds)
    return fixed_prediction_test(statistic, validation.levelled, seed=0)


def refitted(study, features, count, nprocs=1, **options):
    recipe = Recipe(features, analysis=Analysis(n_permutations=count))
    refits = Refits(
        Statistic(study, study.ratings, folds=make_folds(study, recipe.analysis)), recipe
    )
    return permutation_test(refits, Execution(nprocs), **options)


def test_p_counts_the_observed_value_and_ties():
    assert p_value(0.5, np.array([0.1, 0.5, 0.9, 0.2])) == 3 / 5


def test_the_cheap_nulls_equal_literal_shifts_and_swaps():
    study = study_of()
    y = study.ratings.reshape(4, -1)
    f = y + np.random.default_rng(0).normal(0, 150, y.shape)
    test = fixed_prediction_test(Statistic(study, y.ravel()), f.reshape(-1, 1), 0)
    shifts = np.array(
        [
            [np.corrcoef(np.roll(a, k), b)[0, 1] for k in range(50)]
            for a, b in zip(y, f, strict=True)
        ]
    )
    np.testing.assert_allclose(test.per_person, (shifts >= shifts[:, :1]).mean(axis=1), atol=0.025)
    assert test.nulls["circular-shift"].std() == pytest.approx(
        np.sqrt(shifts.var(1).sum()) / 4, 0.05
    )
    r = np.corrcoef(f, y)[:4, 4:]
    swaps = [r[range(4), order].mean() for order in permutations(range(4))]
    np.testing.assert_allclose(np.unique(test.nulls["curve-swap"]), np.sort(swaps))
    assert test.p_value == max(test.p_values.values())


def test_dependent_folds_widen_the_swaps():
    draws = {"curve-swap": np.random.default_rng(0).normal(size=50_000)}
    assert Test(1.645, draws).p_value == pytest.approx(0.05, abs=0.003)
    assert Test(1.645 * 2**0.5, draws, None, 2).p_value == pytest.approx(0.05, abs=0.003)


def test_a_signal_is_significant_and_a_shared_clock_is_not():
    assert cheap(study_of(people=7, voxel_mm=8.0)).p_value < 0.05
    clock = cheap(study_of(people=7, signal=0.0, drift=1.2, shared_clock=True))
    assert clock.p_values["circular-shift"] < 0.05 < clock.p_value


def test_refitting_gives_the_papers_inflated_score_an_honest_p():
    test = refitted(study_of(people=5, signal=0.0, drift=1.2, noise=0.3), "own-clusters", 19)
    assert test.observed > 0.6
    assert test.nulls["curve-swap"].mean() > 0.6
    assert test.p_value > 0.05


@pytest.mark.parametrize("features", ["clusters", "own-clusters", "regions"])
def test_a_permutation_is_the_whole_analysis_of_permuted_ratings(features):
    study = study_of()
    drawn = NULLS["circular-shift"](
        Statistic(study, study.ratings), np.random.default_rng([0, 0, 2])
    )
    permuted = with_ratings(study, drawn)
    expected = mean_r(permuted, cross_validate(permuted, Recipe(features)).predictions)
    assert refitted(study, features, 3).nulls["circular-shift"][2] == pytest.approx(
        expected, abs=0.01
    )


def test_permutations_resume_and_ignore_the_number_of_workers():
    study, finished = study_of(TRIALS), {}
    whole = refitted(study, "regions", 45)
    assert whole.p_value == 1 / 46
    refitted(study, "regions", 20, finished=finished)
    saves = []
    resumed = refitted(study, "regions", 45, nprocs=2, finished=finished, save=saves.append)
    assert len(saves) == 2
    np.testing.assert_array_equal(*(test.nulls["circular-shift"] for test in (whole, resumed)))


def test_runs_trade_their_ratings_whole_within_a_person_and_gaps_stay_in_place():
    study = study_of(TRIALS, runs=3)
    place = np.arange(len(study.ratings)) - np.searchsorted(study.run_of_row, study.run_of_row)
    ratings = np.where(place % 5, study.ratings, np.nan)
    drawn = NULLS["circular-shift"](Statistic(study, ratings), np.random.default_rng(0))
    np.testing.assert_array_equal(np.isnan(drawn), np.isnan(ratings))
    before, after = (np.nansum(y.reshape(4, 3, -1), axis=2) for y in (ratings, drawn))
    np.testing.assert_allclose(np.sort(before), np.sort(after))
    assert not np.allclose(before, after)
    assert not np.array_equal(drawn, ratings, equal_nan=True)


def test_swapped_curves_keep_the_clock_across_repetition_times():
    fast = replace(study_of(volumes=100, tr=10.0).runs[0], participant="sub-009")
    study = replace(study_of(), runs=[*study_of().runs, fast])
    clock = study.samples["onset"].to_numpy()
    drawn = NULLS["curve-swap"](
        Statistic(study, clock + 1e4 * study.person_of_row), np.random.default_rng(1)
    )
    assert (drawn // 1e4 != study.person_of_row).any()
    np.testing.assert_allclose(drawn % 1e4, clock, atol=10)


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
