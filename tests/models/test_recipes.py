from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage, stats
from scipy.signal import detrend

from bids_painpredict import Analysis, Recipe, cross_validate
from bids_painpredict.models.baselines import MeanCurve, MeanRating, StimulusAlone
from bids_painpredict.models.combined import Combined
from bids_painpredict.signals.correlations import connectivity, unit_stretches
from bids_painpredict.signals.single_trials import default_window, window_weights
from bids_painpredict.simulation import SOURCES
from tests import literal
from tests.studies import SMALL, TRIALS, mean_r, study_of, with_ratings


def fit_on_everyone(study, recipe):
    return recipe.fit(study, np.arange(len(study.ratings)), study.ratings)


def held_out(study, *arguments, **options):
    return cross_validate(study, Recipe(*arguments, **options)).predictions


def test_clusters_are_found_where_each_run_has_only_two_trials():
    def extremes(samples):
        return samples.loc[sorted([samples["rating"].idxmin(), samples["rating"].idxmax()])]

    whole = study_of(TRIALS, people=6, runs=3)
    study = replace(whole, runs=[replace(r, samples=extremes(r.samples)) for r in whole.runs])
    predictions, first = held_out(study, "clusters"), study.person_of_row == 0
    assert mean_r(study, predictions) > 0.7
    changed = with_ratings(study, np.where(first, study.ratings[::-1], study.ratings))
    np.testing.assert_array_equal(held_out(changed, "clusters")[first], predictions[first])


def test_among_many_runs_a_prediction_stands_alone():
    study = study_of(TRIALS, people=6, runs=4)
    model = fit_on_everyone(study, Recipe("regions"))
    alone = model.predict(replace(study, runs=study.runs[5:6]))
    np.testing.assert_allclose(model.predict(study)[study.run_of_row == 5], alone, atol=1e-3)


def test_a_two_per_cent_signal_is_predicted_on_the_ratings_scale():
    study = study_of(people=7, volumes=100, tr=12.0, voxel_mm=6.0)
    predictions = held_out(study)
    assert mean_r(study, predictions) >= 0.88
    assert np.linalg.norm(predictions - study.ratings) / np.linalg.norm(study.ratings) < 0.5


def test_clusters_follow_a_literal_group_rule():
    study = study_of(people=5, voxel_mm=6.0)
    maps = [
        [np.arctanh(np.corrcoef(voxel, run.samples["rating"])[0, 1]) for voxel in run.voxels()]
        for run in study.runs
    ]
    t = study.atlas.to_volume(stats.ttest_1samp(maps, 0).statistic)
    expected = np.zeros(t.shape, int)
    for region in range(1, 41):
        for sign in (1, -1):
            parts, _ = ndimage.label((study.atlas.labels == region) & (sign * t >= 2))
            expected[(parts > 0) & (np.bincount(parts.ravel())[parts] * 6**3 >= 400)] = sign
    signs = fit_on_everyone(study, Recipe()).extractor.signs
    np.testing.assert_array_equal(study.atlas.to_volume(signs), expected)


def test_clusters_stay_useful_where_no_correlation_reaches_the_papers_threshold():
    study = study_of(people=6, volumes=150, tr=8.0, signal=1.0, noise=2.0, drift=0.1, voxel_mm=6.0)
    assert np.ptp(held_out(study, "own-clusters")[study.person_of_row == 0]) == 0
    assert mean_r(study, held_out(study)) > 0.5


def test_the_papers_preset_is_its_literal_tuning_on_its_signals():
    study, sigmas = study_of(), (2.0, 5.0, 12.0)
    recipe = Recipe("own-clusters", analysis=Analysis(preset="paper", sigmas=sigmas, max_iter=60))
    x = fit_on_everyone(study, recipe).extractor.extract(study, np.arange(len(study.ratings)))
    expected, _, _ = literal.nested(x.astype(float), study.ratings, study.person_of_row, sigmas, 60)
    np.testing.assert_allclose(cross_validate(study, recipe).predictions, expected, atol=1e-3)


@pytest.mark.parametrize("scenario", [SMALL, TRIALS], ids=["continuous", "trials"])
def test_a_scanners_gain_and_the_ratings_units_change_nothing(scenario):
    study = study_of(scenario)
    runs = [
        replace(run, regions=run.regions * (1 + i), scale=(3, 13))
        for i, run in enumerate(study.runs)
    ]
    other = with_ratings(replace(study, runs=runs), study.ratings / 10 + 3)
    expected = held_out(study, "regions")
    np.testing.assert_allclose(10 * (held_out(other, "regions") - 3), expected, atol=0.5)


@pytest.mark.parametrize("features", ["regions", "clusters", "voxels", "connectivity"])
def test_an_excluded_region_has_no_influence(features):
    study = study_of(TRIALS)
    left = np.char.startswith(study.atlas.regions, "L_")

    def spoil(run):
        voxels = np.where(
            left[study.atlas.voxel_regions, None], run.voxels()[:, ::-1], run.voxels()
        )
        regions = np.where(left, run.regions[::-1], run.regions)
        return replace(run, regions=regions, voxels=lambda: voxels)

    spoilt = replace(study, runs=[spoil(run) for run in study.runs])
    analysis = Analysis(exclude_regions=("L_*",))
    np.testing.assert_array_equal(
        *(held_out(s, features, analysis=analysis) for s in (study, spoilt))
    )


def test_the_mean_curve_is_the_other_peoples_mean_where_they_rated():
    curves = study_of().ratings.reshape(4, -1).copy()
    curves[1, 10:30] = np.nan
    study = with_ratings(study_of(), curves.ravel())
    predicted = cross_validate(study, MeanCurve()).predictions.reshape(4, -1)
    np.testing.assert_allclose(predicted[0], np.nanmean(curves[1:], axis=0))
    np.testing.assert_allclose(
        cross_validate(study, MeanRating()).predictions[0], np.nanmean(curves[1:])
    )


def test_runs_with_their_own_schedules_get_their_own_mean_curves():
    study = study_of(runs=2)
    schedules = np.tile(np.r_[np.arange(50.0), np.arange(50.0)[::-1]], 4)
    predicted = cross_validate(with_ratings(study, schedules), MeanCurve()).predictions
    np.testing.assert_allclose(predicted, schedules)


def test_the_brain_adds_to_the_stimulus_only_where_it_has_a_signal():
    stimulus = StimulusAlone(analysis=Analysis(stimulus_column="temperature"))
    gains = []
    for signal in (2.0, 0.0):
        study = study_of(TRIALS, people=6, signal=signal, drift=0.2)
        both, alone = (
            cross_validate(study, each).predictions
            for each in (Combined.of(stimulus, Recipe()), stimulus)
        )
        gains.append(mean_r(study, both) - mean_r(study, alone))
    assert gains[0] > 0.05 > gains[1]


def test_ratings_that_vary_only_between_runs_are_still_learnt():
    study = study_of(TRIALS, people=5, runs=3)
    levels = np.random.default_rng(0).uniform(20, 80, len(study.runs))
    source = study.atlas.regions.index(next(iter(SOURCES)))
    runs = []
    for run, level in zip(study.runs, levels, strict=True):
        regions = run.regions.copy()
        response = np.exp(
            -0.5 * ((run.times[:, None] - run.samples["onset"].to_numpy() - 9) / 3) ** 2
        )
        regions[:, : source + 1] += response.sum(axis=1, keepdims=True) * (level - 50) / 5
        runs.append(replace(run, regions=regions))
    study = with_ratings(replace(study, runs=runs), levels[study.run_of_row])
    assert mean_r(study, held_out(study, "regions")) > 0.7


def test_the_default_window_ends_before_the_response_to_the_hand():
    onsets = np.array([10.0, 50.0, 90.0])
    window = default_window(onsets, np.full(3, 9.0), onsets + np.array([10.5, 10.5, np.nan]))
    assert window == (2.0, 12.5)
    times = np.arange(0, 120, 2.0)
    weights = window_weights(onsets, window, 3, times, times != 54)
    np.testing.assert_allclose(weights.sum(axis=-1), 1)
    assert not weights[:, times > onsets[:, None] + 12.5].any()
    assert not weights[..., times == 54].any()


def test_connectivity_is_fishers_z_within_the_window():
    series = np.random.default_rng(0).normal(size=(40, 4))
    weights = (np.arange(40) < 25)[None] / 25
    expected = np.arctanh(np.corrcoef(series[:25].T)[np.triu_indices(4, 1)])
    np.testing.assert_allclose(connectivity(unit_stretches(series, weights))[0], expected, 1e-6)


@pytest.mark.parametrize("scenario", [SMALL, TRIALS], ids=["continuous", "trials"])
def test_the_clusters_of_many_permutations_are_those_of_each_alone(scenario):
    study, recipe = study_of(scenario), Recipe(analysis=Analysis(exclude_regions=("L_*",)))
    rows = np.arange(len(study.ratings))
    targets = np.column_stack([np.roll(study.ratings, shift) for shift in (0, 7, 19)])
    together = recipe.extractors(recipe.training(study, rows, targets))
    for column, extractor in zip(targets.T, together, strict=True):
        (alone,) = recipe.extractors(recipe.training(study, rows, column[:, None]))
        expected = alone.extract(study, rows)
        np.testing.assert_allclose(extractor.extract(study, rows), expected, atol=1e-5)


def test_a_continuous_windows_connectivity_ignores_its_drift():
    series = np.random.default_rng(0).normal(size=(30, 3))
    weights = np.where(np.arange(30) >= 10, 1 / 20, 0)[None]
    drifting = series + np.outer(np.arange(30), [1, 2, -1])
    r = np.corrcoef(detrend(series[10:], axis=0).T)[np.triu_indices(3, 1)]
    found = connectivity(unit_stretches(drifting, weights, detrend=True))[0]
    np.testing.assert_allclose(found, np.arctanh(r), 1e-5)
