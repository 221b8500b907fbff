"""The participant level on a dataset with no derivative."""

import json
import shutil
from unittest import mock

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk

from bids_painpredict.cli.main import main
from bids_painpredict.extraction import raw
from bids_painpredict.notes import collected_notes
from bids_painpredict.parallel import usable_cpus
from bids_painpredict.preprocessing.volume import Volume
from tests.preprocessing import heads

IN_T1W = heads.move((8, -12, 20), (12, -5, 6), (0.9, 0.94, 0.9))
IN_BOLD = heads.move((-5, 6, 4), (-4, 3, 2)) @ IN_T1W
RATINGS = np.tile([0, 0, 50, 50], 4)
WALK = heads.wander(len(RATINGS), np.random.default_rng(0))
RUN = "sub-01/func/sub-01_task-pain_run-{}_{}"
ACTIVE = 34  # R_insula_anterior


def run(bids, output, *options):
    return main([bids, output, "participant", "--no-report", "--lag", "0", *options])


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Run 1 shows a brain whose right anterior insula follows the rating, and run 2 only noise."""
    bids, output = tmp_path_factory.mktemp("raw"), tmp_path_factory.mktemp("output")
    rng, view = np.random.default_rng(0), heads.slab(IN_BOLD)
    region = Volume((heads.atlas().data == ACTIVE).astype("f4"), heads.atlas().affine)
    volumes = []
    for row, rating in zip(WALK, RATINGS, strict=True):
        pose = heads.move(row[:3], row[3:]) @ IN_BOLD
        volumes.append(heads.scan(heads.brain("bold"), pose, view, 5, rng))
        volumes[-1].data[:] += rating * heads.scan(region, pose, view).data
    heads.write_run(bids, "sub-01_task-pain_run-1", volumes, RATINGS)
    noise = [Volume(rng.normal(500, 50, (30, 36, 24)), np.diag([6, 6, 6, 1])) for _ in range(4)]
    heads.write_run(bids, "sub-01_task-pain_run-2", noise, RATINGS[:4])
    t1w = heads.t1w(IN_T1W)
    heads.save(bids / "sub-01/anat/sub-01_T1w.nii.gz", t1w.data, t1w.affine)
    with mock.patch.object(raw, "register_anatomy", wraps=raw.register_anatomy) as spy:
        code = run(bids, output, "--denoise", "none")
    return bids, output, code, spy.call_count


def read_transform(path):
    """As ITK understands the file, in RAS."""
    transform, flip = sitk.ReadTransform(path), np.array([-1, -1, 1])
    origin, *axes = (flip * transform.TransformPoint(flip * p) for p in np.eye(4, 3, -1))
    return nib.affines.from_matvec((axes - origin).T, origin)


def test_the_signal_lands_in_its_region(study):
    regions = pd.read_table(study[1] / RUN.format(1, "desc-regions_timeseries.tsv"))
    change = regions[RATINGS > 0].mean() - regions[RATINGS == 0].mean()
    assert change["R_insula_anterior"] > 35
    assert change.drop("R_insula_anterior").abs().max() < 8


def test_saved_transforms_recover_the_misalignment(study):
    to_template = f"to-{heads.SPACE}_mode-image_xfm.txt"
    t1w = read_transform(study[1] / f"sub-01/anat/sub-01_from-T1w_{to_template}")
    rigid = read_transform(study[1] / RUN.format(1, "from-boldref_to-T1w_mode-image_xfm.txt"))
    both = read_transform(study[1] / RUN.format(1, f"from-boldref_{to_template}"))
    assert heads.error_mm(t1w, IN_T1W).max() < 2
    assert heads.error_mm(both, IN_BOLD).max() < 2
    np.testing.assert_allclose(rigid @ t1w, both, atol=1e-5)


def test_itk_takes_the_saved_warp_there_and_back(study):
    stem, flip = study[1] / "sub-01/anat/sub-01", np.array([-1, -1, 1])
    there = sitk.ReadTransform(f"{stem}_from-T1w_to-{heads.SPACE}_mode-image_xfm.h5")
    back = sitk.ReadTransform(f"{stem}_from-{heads.SPACE}_to-T1w_mode-image_xfm.h5")
    points = heads.atlas().points(heads.atlas().data > 0)[::20] * flip
    returned = [back.TransformPoint(there.TransformPoint(point)) for point in points]
    assert np.linalg.norm(returned - points, axis=1).max() < 0.5
    saved = sitk.ReadImage(f"{stem}_space-{heads.SPACE}_desc-preproc_T1w.nii.gz")
    t1w = sitk.ReadImage(study[0] / "sub-01/anat/sub-01_T1w.nii.gz", sitk.sitkFloat32)
    difference = sitk.GetArrayFromImage(sitk.Resample(t1w, saved, there) - saved)
    assert np.percentile(np.abs(difference), 99) < 5  # of 1000


def test_the_transforms_start_from_a_saved_reference(study):
    reference = nib.load(study[1] / RUN.format(1, "desc-coreg_boldref.nii.gz"))
    bold = nib.load(next(study[0].rglob("*run-1_bold.nii*")))
    np.testing.assert_allclose(reference.affine, bold.affine, atol=1e-4)
    assert np.corrcoef(reference.get_fdata().ravel(), bold.dataobj[..., 0].ravel())[0, 1] > 0.95


def test_the_saved_warp_covers_the_templates_grid(study):
    path = study[1] / f"sub-01/anat/sub-01_from-T1w_to-{heads.SPACE}_mode-image_xfm.h5"
    warp = sitk.CompositeTransform(sitk.ReadTransform(path)).GetNthTransform(1)
    assert warp.GetFixedParameters()[:3] == heads.atlas().data.shape


def test_a_second_t1w_stands_in_for_an_unusable_first(study, tmp_path):
    blank, good = tmp_path / "sub-01_run-1_T1w.nii.gz", study[0] / "sub-01/anat/sub-01_T1w.nii.gz"
    heads.save(blank, np.zeros((40, 40, 40)), np.diag([4, 4, 4, 1]))
    reference = heads.scan(heads.brain("bold"), IN_BOLD, heads.slab(IN_BOLD), 5)
    with collected_notes() as notes:
        found, t1w = raw.register_run(
            tmp_path / "bold.nii", reference, [blank, good], usable_cpus(None)
        )
    assert t1w.path == good
    assert heads.error_mm(found.from_template, IN_BOLD).max() < 2
    assert "in place of sub-01_run-1_T1w.nii.gz" in notes[0]
    assert "it is blank" in notes[0]


@pytest.mark.parametrize("has_t1w", [True, False])
def test_affine_and_warped_runs_never_mix_in_silence(study, tmp_path, caplog, has_t1w):
    output = shutil.copytree(study[1], tmp_path / "out", ignore=shutil.ignore_patterns("*run-2*"))
    for path in list(output.glob("sub-01/func/*")):
        copy = output / str(path.relative_to(output)).replace("sub-01", "sub-02")
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, copy)
    path = output / "sub-02/func/sub-02_task-pain_run-1_status.json"
    record = json.loads(path.read_text()) | {"ScanDigest": None, "Checksum": None}
    # As format 1 has it.
    kept = ("Template", "BoldFit", "T1w", "T1wFit") if has_t1w else ("Template", "BoldFit")
    record["Registration"] = {key: record["Registration"][key] for key in kept}
    path.write_text(json.dumps(record))
    code = main([study[0], output, "group", "--no-report"])
    if has_t1w:
        assert code == 65
        assert "registration differs: nonlinear for sub-01; affine for sub-02" in caplog.text
    else:
        assert "only affine for sub-02" in caplog.text


def test_motion_and_fit_are_recorded(study):
    confounds = pd.read_table(study[1] / RUN.format(1, "desc-confounds_timeseries.tsv"))
    np.testing.assert_allclose(np.degrees(confounds.filter(like="rot_")), WALK[:, 3:], atol=0.1)
    entry = json.loads((study[1] / RUN.format(1, "status.json")).read_text())["Registration"]
    assert min(entry["BoldFit"]["interior"], entry["T1wFit"]["interior"]) > 0.8
    assert (entry["Method"], entry["Doubtful"]) == ("nonlinear", [])
    assert entry["SmallestJacobian"] >= 0.1
    for path in (entry["T1w"], RUN.format(1, f"space-{heads.SPACE}_desc-mean_boldref.nii.gz")):
        np.testing.assert_array_equal(nib.load(study[1] / path).affine, heads.atlas().affine)


def test_a_failed_registration_stops_only_its_run(study):
    _, output, code, t1w_registrations = study
    assert (code, t1w_registrations) == (65, 1)
    (record,) = output.glob(RUN.format(2, "*"))
    reason = json.loads(record.read_text())["Reason"]
    assert "run-2_bold.nii.gz: its registration to the T1w failed" in reason


def test_regions_may_be_drawn_on_the_t1w(study, tmp_path):
    (tmp_path / "filter.json").write_text('{"bold": {"run": 1}}')
    t1w = heads.t1w(IN_T1W)
    region = Volume((heads.atlas().data == ACTIVE).astype("f4"), heads.atlas().affine)
    drawn = heads.scan(region, IN_T1W, (t1w.data.shape, t1w.affine))
    heads.save(tmp_path / "rois/sub-01_dseg.nii.gz", drawn.data, drawn.affine)
    (tmp_path / "rois/sub-01_dseg.tsv").write_text("index\tname\n1\tinsula\n")
    options = ("--atlas", tmp_path / "rois", "--bids-filter-file", tmp_path / "filter.json")
    assert run(study[0], tmp_path / "out", "--denoise", "none", *options) == 0
    signal = pd.read_table(tmp_path / "out" / RUN.format(1, "desc-regions_timeseries.tsv"))[
        "insula"
    ]
    assert signal[RATINGS > 0].mean() - signal[RATINGS == 0].mean() > 35


def test_an_atlas_in_an_unreachable_space_is_refused(study, tmp_path, caplog):
    path = tmp_path / "space-Talairach_dseg.nii.gz"
    heads.save(path, np.ones((4, 4, 4)), np.eye(4))
    (tmp_path / "space-Talairach_dseg.tsv").write_text("index\tname\n1\tcube\n")
    assert run(study[0], tmp_path / "out", "--atlas", path) == 65
    assert "is in space Talairach, to which the raw" in caplog.text
