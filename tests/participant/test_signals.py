"""Signals against independent versions: literal code, nilearn and SciPy."""

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from bids_painpredict import load_study
from bids_painpredict.signals.resampling import Resampler
from bids_painpredict.study import GridAtlas
from tests.participant.builders import (
    AFFINE,
    LABELS,
    LITERAL,
    MOTION,
    region_means,
    rows,
    write,
    write_image,
)

TRIALS = rows("onset duration trial_type vas / 10 4 a 1 / 40 4 a 9 / 70 4 a 4 / 100 4 a 2")


def residuals(signals, regressors):
    design = np.column_stack([np.ones(len(signals)), regressors])
    return signals - design @ np.linalg.lstsq(design, signals)[0] + signals.mean(axis=0)


def test_cluster_signals_follow_the_papers_rule(study):
    run = study.add()
    # One cluster is too small, and one is large enough only across a border or by its corners.
    run.data[1:3, 5, 3:5] -= 0.3 * run.rating
    run.data[4:6, 4:6, 3:5] += 0.3 * run.rating
    run.data[6:8, 3, 4] += 0.3 * run.rating
    write_image(run.bold, run.data)
    assert study.run(*LITERAL) == 0
    r = np.apply_along_axis(lambda series: np.corrcoef(series, run.rating)[0, 1], 3, run.data)
    expected, painted = {}, np.zeros(LABELS.shape)
    for label, name in ((3, "left"), (7, "right")):
        for sign, suffix in ((1, "pos"), (-1, "neg")):
            parts, count = ndimage.label((sign * r >= 0.6) & (label == LABELS))
            large = [part for part in range(1, count + 1) if (parts == part).sum() * 64 >= 400]
            members = np.isin(parts, large)
            expected[f"{name}_{suffix}"] = run.data[members].mean(axis=0) if large else np.nan
            painted[members] = len(expected)
    table = run.table("clusters")
    pd.testing.assert_frame_equal(table, pd.DataFrame(expected), check_dtype=False, rtol=1e-6)
    assert table.notna().all().tolist() == [True, False, False, True]
    stored = nib.load(run.output("desc-correlation_statmap.nii.gz")).get_fdata()
    np.testing.assert_allclose(stored, r * (LABELS > 0), atol=1e-5)
    np.testing.assert_equal(nib.load(run.output("desc-clusters_dseg.nii.gz")).get_fdata(), painted)
    mean = nib.load(run.output("desc-mean_boldref.nii.gz")).get_fdata()
    np.testing.assert_allclose(mean, run.data.mean(axis=3), rtol=1e-5)


def test_trial_clusters_correlate_the_window_mean(study):
    run = study.add(events=TRIALS)
    assert study.run("--denoise", "none", "--trial-window", "3", "9") == 0
    means = [run.data[2, 2, 2, first : first + 3].mean() for first in (7, 22, 37, 52)]
    stored = nib.load(run.output("desc-correlation_statmap.nii.gz")).get_fdata()
    assert stored[2, 2, 2] == pytest.approx(np.corrcoef(means, [1, 9, 4, 2])[0, 1], abs=1e-4)


@pytest.mark.parametrize("fwhm", [0, 7])
@pytest.mark.parametrize("nprocs", [1, 2])
def test_scaled_integers_and_smoothing_equal_nilearn(study, fwhm, nprocs):
    from nilearn.image import smooth_img

    run = study.add()
    image = nib.Nifti1Image(run.data, AFFINE, nib.Nifti1Header(endianness=">"))
    image.set_data_dtype(np.int16)
    image.to_filename(run.bold)
    assert study.run(*LITERAL, "--smoothing-fwhm", fwhm, "--nprocs", nprocs) == 0
    expected = smooth_img(run.bold, fwhm or None).get_fdata()
    np.testing.assert_allclose(load_study(study.out).runs[0].voxels(), expected[LABELS > 0], 1e-6)
    np.testing.assert_allclose(run.table("regions"), region_means(expected), 1e-6)


@given(st.floats(1, 7), st.floats(-0.5, 0.5), st.floats(-6, 6), st.sampled_from([0, 5]))
def test_resampling_is_trilinear_interpolation(size, angle, shift, fwhm):
    volume = np.random.default_rng(0).random((24, 20, 22), np.float32)
    affine = np.eye(4)
    affine[:3, :3] = nib.eulerangles.euler2mat(angle, angle / 2) * size
    affine[:3, 3] = shift - 10 * size
    values = Resampler(GridAtlas("toy", ("a",), LABELS, AFFINE), volume.shape, affine, fwhm)(volume)
    places = nib.affines.apply_affine(np.linalg.inv(affine) @ AFFINE, np.argwhere(LABELS))
    smooth = ndimage.gaussian_filter(volume, fwhm / 2.35482 / size)
    expected = ndimage.map_coordinates(smooth, places.T, order=1, mode="nearest")
    margin = np.minimum(places + 0.5, np.array(volume.shape) - 0.5 - places).min(axis=1)
    np.testing.assert_allclose(values[margin > 0.01], expected[margin > 0.01], atol=3e-3)
    assert np.isnan(values[margin < -0.01]).all()


@pytest.mark.parametrize("fwhm", [0, 6])
def test_nan_voxels_are_left_out_and_do_not_spread(study, fwhm):
    run = study.add()
    run.data[:] = 1000 + run.rating
    run.data[2, 2, 2], run.data[6, 3, 3, 17] = np.nan, np.inf
    write_image(run.bold, run.data)
    assert study.run(*LITERAL, "--smoothing-fwhm", fwhm) == 0
    np.testing.assert_allclose(run.table("regions").T - 1000, [run.rating] * 2, atol=0.01)
    assert run.status["Coverage"] == {"left": 79 / 80, "right": 79 / 80}


@pytest.mark.parametrize(
    ("options", "removed"),
    [
        ("--denoise motion", []),
        ("--denoise wm-csf", ["csf", "white_matter"]),
        ("--denoise scrubbing", []),
    ],
)
def test_strategies_are_least_squares_that_keep_the_mean(study, options, removed):
    run = study.add()
    extra = ["csf", "white_matter", "global_signal", "trans_x_derivative1", "cosine00"]
    confounds = run.motion.assign(**{name: run.rng.random(60) for name in extra})
    confounds["framewise_displacement"] = 0.1
    confounds.loc[0, ["framewise_displacement", "trans_x_derivative1"]] = np.nan
    write(run.confounds, confounds)
    assert study.run(*options.split(), "--lag", "0") == 0
    expected = residuals(region_means(run.data), confounds[MOTION + removed])
    np.testing.assert_allclose(run.table("regions"), expected, atol=1e-3)
    available = load_study(study.out).runs[0].confounds
    assert list(available) == [*MOTION, "white_matter", "csf", "framewise_displacement"]
    unexplained = residuals(run.rating, confounds[MOTION + removed]).var() / run.rating.var()
    assert run.status["RatingVarianceInRegressors"] == pytest.approx(1 - unexplained)


def test_the_default_keeps_a_slow_episode(study):
    run = study.add(count=300, tr=4)
    rating = 100 * np.exp(-(((run.times - 500) / 250) ** 2))
    write(run.events, pd.DataFrame({"onset": run.times, "duration": 4, "vas": rating}))
    write_image(run.bold, run.data + rating.astype(np.float32))
    assert study.run() == 0
    assert np.corrcoef(run.table("regions")["left"], rating)[0, 1] > 0.97


def test_the_default_removes_a_slow_heads_artefact_but_not_the_episode(study):
    run = study.add(count=300, tr=4)
    rating = 100 * np.exp(-(((run.times - 500) / 250) ** 2))
    walk = pd.DataFrame(run.rng.normal(0, 0.02, (300, 6)).cumsum(axis=0), columns=MOTION)
    write(run.events, pd.DataFrame({"onset": run.times, "duration": 4, "vas": rating}))
    write(run.confounds, walk)
    data = run.data + (rating + 300 * walk["trans_z"].to_numpy()).astype(np.float32)
    write_image(run.bold, data)
    assert study.run() == 0
    signal, found = region_means(data)[:, 0], run.table("regions")["left"]
    assert np.corrcoef(found, rating)[0, 1] > 0.97
    assert np.corrcoef(residuals(signal, walk), rating)[0, 1] < 0.8
    artefact = 300 * walk["trans_z"]
    assert np.std(found - (signal - artefact)) < 0.1 * artefact.std()


def test_trials_lose_drift_and_confounds_in_one_regression(study):
    from nilearn.signal import create_cosine_drift

    run = study.add(count=150, events=TRIALS)
    compcor = {f"a_comp_cor_{index:02}": run.rng.random(150) for index in range(5)}
    write(run.confounds, run.motion.assign(**compcor))
    assert study.run("--denoise", "acompcor") == 0
    design = np.column_stack(
        [run.motion, *compcor.values(), create_cosine_drift(1 / 128, run.times)]
    )
    np.testing.assert_allclose(
        run.table("regions"), residuals(region_means(run.data), design), 1e-6
    )


def test_old_confounds_names_give_the_same_signals(study):
    run = study.add()
    run.confounds.unlink()
    old = run.motion.set_axis(["X", "Y", "Z", "RotX", "RotY", "RotZ"], axis=1)
    write(run.derived / f"{run.name}_desc-confounds_regressors.tsv", old)
    assert study.run("--denoise", "motion") == 0
    np.testing.assert_allclose(run.table("regions"), residuals(region_means(run.data), old), 1e-6)


def test_censored_volumes_are_no_samples_and_touch_no_other(study):
    run = study.add()
    run.data[..., [0, 1, 30]] *= 2
    write_image(run.bold, run.data)
    flags = {f"non_steady_state_outlier0{i}": np.eye(60)[i] for i in range(2)}
    write(run.confounds, run.motion.assign(**flags, framewise_displacement=np.eye(60)[30]))
    assert study.run("--denoise", "scrubbing", "--lag", "0") == 0
    kept = ~np.isin(np.arange(60), [0, 1, 30])
    regions = run.table("regions").to_numpy()
    expected = residuals(region_means(run.data)[kept], run.motion[kept])
    np.testing.assert_allclose(regions[kept], expected, 1e-6)
    np.testing.assert_allclose(regions[30], regions[[29, 31]].mean(axis=0), 1e-6)
    assert list(run.ratings()) == list(run.times[kept])


def test_missing_confounds_are_a_fault_only_when_asked_for(study, caplog):
    run = study.add()
    run.confounds.unlink()
    assert study.run() == 0
    assert run.status["Regressors"] == []
    assert "not removed" in caplog.text
    assert study.run("--denoise", "motion") == 66


@pytest.mark.parametrize(
    ("change", "options", "words"),
    [
        (lambda table: table[:-1], "--denoise none", "59 rows"),
        (lambda table: table.mask(np.eye(60, 6, -7) > 0), "", "volume 8"),
        (lambda table: table, "--denoise wm-csf", "white_matter"),
        (lambda table: table * 1000, "--denoise scrubbing", "keeps 1 of 60 volumes"),
    ],
)
def test_faulty_confounds_are_refused(study, caplog, change, options, words):
    run = study.add()
    write(run.confounds, change(run.motion))
    assert study.run(*options.split()) == 65
    assert words in caplog.text
    assert run.left_files == ["_status.json"]


def test_acompcor_is_refused_where_its_filter_removes_the_rating(study, caplog):
    study.add(count=150)
    assert study.run("--denoise", "acompcor") == 65
    assert "high-pass" in caplog.text


def test_stored_signals_do_not_depend_on_ratings(study):
    run = study.add()
    assert study.run() == 0
    before = run.output("voxels.npy").read_bytes(), run.table("regions")
    write(run.events, rows("onset duration vas / 0 20 5 / 20 20 1 / 40 20 n/a"))
    assert study.run() == 0
    assert set(run.ratings().values()) == {5, 1}
    assert before[0] == run.output("voxels.npy").read_bytes()
    assert before[1].equals(run.table("regions"))
