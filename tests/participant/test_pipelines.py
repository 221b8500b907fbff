"""Mock trees of XCP-D, giga_connectome, fMRIPrep and TemplateFlow, read at the right times."""

import shutil
import zipfile
from importlib import metadata

import numpy as np
import pandas as pd
import pytest
from nibabel.cifti2 import SeriesAxis

from bids_painpredict import load_study
from bids_painpredict.inputs.scans.atlases import read_atlas
from tests.images import test_cifti
from tests.participant.builders import (
    LITERAL,
    MOTION,
    SPACE,
    episode,
    region_means,
    rows,
    write,
    write_atlas,
    write_image,
)

DUMMIES = 5
FLAGGED = np.isin(np.arange(60), [20, 21])


def blank_scan(path, count=60):
    return write_image(path, np.ones((2, 2, 2, count), np.int16))


def as_xcp_d(study, run, dummies=0, remove=False, **sidecar):
    """Rewrite a run as XCP-D does, and return the volumes that are left."""
    write(study.derivative / "dataset_description.json", {"GeneratedBy": [{"Name": "XCP-D"}]})
    stem, left = f"{run.derived}/{run.name}", np.arange(60) >= dummies
    outliers = pd.DataFrame({"framewise_displacement": FLAGGED, "exact_30": np.arange(60) % 2})
    write(run.derived / f"{run.name}_outliers.tsv", outliers[left].astype(int))
    motion = pd.DataFrame(run.rng.normal(0, 0.01, (60, 6)), columns=MOTION)
    motion["framewise_displacement"] = np.where(left, 0.25, 9)
    write(run.derived / f"{run.name}_motion.tsv", motion[left])
    denoised = run.bold.with_name(run.bold.name.replace("preproc", "denoised"))
    write(
        run.derived / f"{stem}_space-{SPACE}_desc-denoised_bold.json",
        {"RepetitionTime": 2} | sidecar,
    )
    stored = left & ~FLAGGED if remove else left
    if run.series.exists():
        write(run.series, run.data[stored])
        write(run.sidecar, {"SamplingFrequency": "TR"})
    else:
        write_image(denoised, run.data[..., stored])
        for path in (run.bold, run.sidecar, run.confounds):
            path.unlink()
    return left & ~FLAGGED


def assert_on_the_clock(study, signals, left, start=0.0):
    (stored,) = load_study(study.out).runs
    np.testing.assert_allclose(stored.times[stored.kept], start + 2 * np.flatnonzero(left))
    np.testing.assert_allclose(stored.regions[stored.kept], np.asarray(signals)[left], 1e-6)
    onsets, ratings = stored.samples[["onset", "rating"]].to_numpy().T
    np.testing.assert_allclose(ratings, episode(onsets - start), atol=1e-3 + 4 * start)


@pytest.mark.parametrize("remove", [False, True])
@pytest.mark.parametrize("witness", ["raw", "fmriprep"])
@pytest.mark.parametrize("kind", ["series", "volumes"])
def test_xcp_d_dummy_scans_and_outliers(study, caplog, kind, witness, remove):
    run = study.add_parcels() if kind == "series" else study.add()
    left = as_xcp_d(study, run, DUMMIES, remove)
    if witness == "raw":
        blank_scan(run.raw / f"{run.name}_bold.nii.gz")
    else:
        table = study.bids / "derivatives/fmriprep/fmriprep/sub-01/func" / run.confounds.name
        write(table, pd.DataFrame({"csf": np.ones(60)}))
    assert study.run("--lag", "0") == 0
    assert_on_the_clock(study, run.data if kind == "series" else region_means(run.data), left)
    assert "first 5 volumes" in caplog.text
    assert run.status["MeanFramewiseDisplacement"] == 0.25
    assert run.status["Regressors"] == []


def test_xcp_d_dummy_scans_in_cifti(study):
    run = test_cifti.add(study, ending="space-fsLR_den-91k_desc-denoised_bold")
    axes = SeriesAxis(0, 2.0, 60 - DUMMIES), test_cifti.PLACES
    test_cifti.save(run.path, run.data[DUMMIES:], *axes)
    write(run.derived / f"{run.name}_outliers.tsv", pd.DataFrame({"fd": [0] * (60 - DUMMIES)}))
    blank_scan(run.raw / f"{run.name}_bold.nii.gz")
    assert study.run("--lag", "0") == 0
    means = np.column_stack([part.mean(axis=1) for part in np.split(run.data, [26, 52], axis=1)])
    assert_on_the_clock(study, means, np.arange(60) >= DUMMIES)


def test_xcp_d_confounds_stay_beside_their_volumes(study):
    run = study.add_parcels()
    left = as_xcp_d(study, run, DUMMIES)
    motion = pd.read_csv(run.derived / f"{run.name}_motion.tsv", sep="\t")
    write(run.series, run.data[DUMMIES:].assign(a=7 + 50 * motion["rot_z"].to_numpy()))
    blank_scan(run.raw / f"{run.name}_bold.nii.gz")
    assert study.run("--denoise", "motion") == 0
    assert np.ptp(run.table("regions")["a"][left]) < 1e-5


@pytest.mark.parametrize("where", ["own", "fmriprep"])
def test_start_time_adds_to_the_dummy_scans(study, where):
    run = study.add_parcels()
    left = as_xcp_d(study, run, DUMMIES, **({"StartTime": 0.95} if where == "own" else {}))
    fmriprep = study.bids / "derivatives/fmriprep/sub-01/func" / run.bold.name
    write(blank_scan(fmriprep).with_suffix("").with_suffix(".json"), {"StartTime": 0.95})
    if where == "own":
        fmriprep.with_suffix("").with_suffix(".json").unlink()
    assert study.run("--lag", "0", "--derivatives", study.derivative) == 0
    assert_on_the_clock(study, run.data, left, start=0.95)


def test_a_start_time_that_allows_for_dummy_scans_is_not_added_to(study):
    run = study.add_parcels()
    left = as_xcp_d(study, run, DUMMIES, StartTime=2 * DUMMIES)
    blank_scan(run.raw / f"{run.name}_bold.nii.gz")
    assert study.run("--lag", "0") == 0
    assert_on_the_clock(study, run.data, left)


def test_with_no_scan_to_compare_nothing_is_assumed_dropped(study, caplog):
    run = study.add_parcels()
    left = as_xcp_d(study, run)
    assert study.run("--lag", "0") == 0
    assert_on_the_clock(study, run.data, left)
    assert "no scan to compare" in caplog.text


@pytest.mark.parametrize("fault", ["no tables", "rows lost", "longer", "preprocessed"])
def test_lengths_that_nothing_explains_are_refused(study, caplog, fault):
    run = study.add() if fault == "preprocessed" else study.add_parcels()
    blank_scan(
        run.raw / f"{run.name}_bold.nii.gz", {"longer": 50, "preprocessed": 64}.get(fault, 60)
    )
    if fault != "preprocessed":
        as_xcp_d(study, run, DUMMIES, remove=True, StartTime=1)
    if fault == "no tables":
        (run.derived / f"{run.name}_outliers.tsv").unlink()
    if fault == "rows lost":
        write(run.series, run.data[:40])
    assert study.run() == 65
    assert "times are unknown" in caplog.text


def test_xcp_d_old_filter_key(study, caplog):
    run = study.add_parcels()
    as_xcp_d(study, run, **{"Freq Band": [0.02, 0.08]})
    assert study.run() == 65
    assert "at 0.02 Hz" in caplog.text


def test_joined_runs_do_not_count_again(study, caplog):
    runs = [study.add_parcels(f"sub-01_task-pain_run-{index}") for index in (1, 2)]
    joined = runs[0].series.with_name(runs[0].series.name.replace("_run-1", ""))
    write(joined, pd.concat([run.data for run in runs]))
    write(joined.with_suffix(".json"), {"RepetitionTime": 2})
    shutil.copy(runs[0].events, study.bids / "task-pain_events.tsv")
    assert study.run() == 0
    assert [path.name for path in sorted(study.out.rglob("*status.json"))] == [
        f"{run.name}_status.json" for run in runs
    ]
    for run in runs:
        run.series.unlink()
    assert study.run() == 65
    assert "all of them joined" in caplog.text


def test_events_that_name_no_run_do_not_make_joined_runs_a_run(study):
    runs = [study.add_parcels(f"sub-01_task-pain{run}") for run in ("", "_run-1", "_run-2")]
    for run in runs[1:]:
        run.events.unlink()
    assert study.run() == 0
    assert [run.entities["run"] for run in load_study(study.out).runs] == ["1", "2"]


def test_signatures_stay_on_the_clock_too(study, tmp_path):
    run = study.add()
    left = as_xcp_d(study, run, DUMMIES, remove=True)
    blank_scan(run.raw / f"{run.name}_bold.nii.gz")
    weights = run.rng.normal(size=run.data.shape[:3]).astype("f4")
    assert study.run("--signature", write_image(tmp_path / "map.nii.gz", weights)) == 0
    dots = load_study(study.out).runs[0].projections.dots[left, 0]
    expected = np.tensordot(weights, run.data.astype(float), 3)[left]
    np.testing.assert_allclose(dots - dots.mean(), expected - expected.mean(), atol=0.05)


def test_an_atlas_file_chooses_xcp_d_volumes_over_its_series(study):
    run = study.add()
    left = as_xcp_d(study, run)
    write(run.series, pd.DataFrame(run.rng.normal(size=(60, 2)), columns=["x", "y"]))
    write_image(
        run.derived / f"{run.name}_space-{SPACE}_desc-denoisedSmoothed_bold.nii", 2 * run.data
    )
    assert study.run("--lag", "0") == 0
    assert_on_the_clock(study, region_means(run.data), left)


def as_giga(study, name):
    run = study.add_parcels(name)
    shutil.rmtree(run.derived)
    stem = "sub-01_task-pain_run-1"
    write(run.derived / f"{stem}_seg-toy_desc-denoiseSimple_timeseries.tsv", run.data[2:])
    sidecar = {
        "SamplingFrequency": 0.5,
        "MeanFramewiseDisplacement": 0.4,
        "NumberOfVolumesDiscardedByMotionScrubbing": 0,
        "NumberOfVolumesDiscardedByNonsteadyStatesDetector": 2,
    }
    write(run.derived / f"{stem}_desc-denoiseSimple_timeseries.json", sidecar)
    return run


def test_giga_connectome_names_and_motion(study, tmp_path, caplog):
    run = as_giga(study, "sub-01_task-pain_acq-mb_rec-norm_dir-AP_run-1")
    filters = write(tmp_path / "filter.json", {"bold": {"direction": "AP"}})
    assert study.run("--lag", "0", "--bids-filter-file", filters) == 0
    assert_on_the_clock(study, run.data, np.arange(60) >= 2)
    assert run.status["MeanFramewiseDisplacement"] == 0.4
    assert study.run("--max-fd", "0.3") == 18
    assert "0.4 mm exceeds" in caplog.text


def test_a_giga_connectome_name_that_fits_two_runs_is_refused(study, caplog):
    for direction in ("AP", "PA"):
        as_giga(study, f"sub-01_task-pain_dir-{direction}_run-1")
    assert study.run() == 65
    assert "sub-01_task-pain_dir-AP_run-1, sub-01_task-pain_dir-PA_run-1" in caplog.text


def test_acompcor_takes_the_combined_mask_of_release_20_2(study):
    run = study.add(events=rows("onset duration trial_type vas / 10 4 heat 1 / 40 4 heat 2"))
    names = [f"a_comp_cor_{index:02}" for index in range(96, 114)]
    names = ["a_comp_cor_00", *names[1:]]
    components = pd.DataFrame(run.rng.normal(size=(60, 18)), columns=names)
    masks = np.repeat(["CSF", "WM", "combined"], 6)
    write(run.confounds, run.motion.join(components))
    write(
        run.confounds.with_suffix(".json"),
        {n: {"Mask": m} for n, m in zip(names, masks, strict=True)},
    )
    write_image(run.bold, run.data + 20 * components[names[12:17]].sum(axis=1).to_numpy("f4"))
    assert study.run("--denoise", "acompcor") == 0
    regions = run.table("regions").to_numpy()
    slopes = np.corrcoef(regions[:, 0], components.T)[0, 1:]
    assert np.abs(slopes[12:17]).max() < 1e-3 < np.abs(slopes[:12]).max()


def test_aroma_images_are_read_only_when_asked_for_and_not_denoised_again(study, caplog):
    run = study.add()
    aroma = run.derived / f"{run.name}_space-MNI152NLin6Asym_desc-smoothAROMAnonaggr_bold.nii.gz"
    write_image(aroma, run.data + 50, tr=2)
    study.options = [
        "--atlas",
        write_atlas(study.atlas.with_name("space-MNI152NLin6Asym_dseg.nii.gz")),
    ]
    assert study.run(*LITERAL) == 0
    assert run.status["Source"] == run.bold.name
    assert study.run("--space", "MNI152NLin6Asym") == 0
    np.testing.assert_allclose(run.table("regions"), region_means(run.data) + 50, 1e-6)
    assert "already denoised" in caplog.text


def test_templateflows_hocpal_table_keeps_the_hemispheres(tmp_path):
    stem = "tpl-MNI152NLin6Asym_atlas-HOCPAL_dseg"
    skeleton = metadata.distribution("templateflow").locate_file(
        "templateflow/conf/templateflow-skel.zip"
    )
    with zipfile.ZipFile(skeleton) as files:
        write(tmp_path / f"{stem}.tsv", files.read(f"tpl-MNI152NLin6Asym/{stem}.tsv").decode())
    # Harvard-Oxford's odd labels are on the left, which here is the first plane.
    labels = np.arange(1, 97, dtype=np.int16).reshape(48, 2).T[..., None]
    atlas = read_atlas(write_image(tmp_path / f"{stem}.nii.gz", labels), "HOCPAL")
    left, right = ([atlas.regions[n - 1] for n in side.ravel() if n] for side in atlas.labels)
    assert left[:2] == ["Left Frontal Pole", "Left Insular Cortex"]
    assert [name.replace("Left", "Right") for name in left] == right


@pytest.mark.parametrize(
    ("table", "code"),
    [("0 Background / 3 a / 6 b", 0), ("0 Luft / 3 a / 7 b", 0), ("0 a / 2 b / 3 c / 9 d", 65)],
)
def test_a_region_at_index_0_is_never_dropped_on_a_guess(study, table, code):
    study.add()
    write_atlas(study.atlas, names=f"index name / {table}")
    assert study.run() == code
