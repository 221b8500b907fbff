"""`--maps` from the command line: its files, and its refusals."""

import json
import shutil
from dataclasses import replace

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

from bids_painpredict.option_rules import MAPS
from bids_painpredict.simulation import SOURCES, write_study
from tests.studies import TRIALS, own_atlas, run, table


@pytest.fixture(scope="module")
def extracted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("maps")
    bids = write_study(folder / "bids", replace(TRIALS, people=6, drift=0.2, noise=0.3))
    people = pd.read_csv(bids / "participants.tsv", sep="\t")
    people.assign(score=np.arange(6.0)).to_csv(bids / "participants.tsv", sep="\t", index=False)
    assert run(bids, folder / "out", "participant", *own_atlas(bids)) == 0
    return bids, folder / "out"


@pytest.fixture
def folders(extracted, tmp_path):
    return extracted[0], shutil.copytree(extracted[1], tmp_path / "out")


def image(output, name):
    (path,) = (output / "group").glob(f"*{name}_statmap.nii.gz")
    sidecar = path.with_name(path.name.replace(".nii.gz", ".json"))
    return nib.load(path), json.loads(sidecar.read_text())


def test_maps_lie_on_the_atlas_and_leave_with_their_analysis(folders):
    bids, output = folders
    options = "--features", "regions", "--machine", "mkl", "--exclude-regions", "L_insula*"
    assert run(bids, output, "group", *options, "--maps", *MAPS) == 0
    atlas = nib.load(own_atlas(bids)[1])
    weights = table(output, "weights").set_index("signal")
    names = pd.read_csv(bids / "code" / "simulated_dseg.tsv", sep="\t").set_index("name")["index"]
    painted, about = image(output, "features-regions_machine-mkl_stat-weight")
    np.testing.assert_allclose(painted.affine, atlas.affine)
    assert "no local inference" in about["Note"]
    for name, index in names.items():
        expected = weights["model_weight"].get(name, 0)
        np.testing.assert_allclose(painted.get_fdata()[atlas.get_fdata() == index], expected, 1e-5)
    for name in ("searchlight", "glm"):
        scores, about = image(output, f"stat-{name}")
        past = np.abs(scores.get_fdata()) if name == "glm" else scores.get_fdata()
        assert (past > about["Threshold"]).sum() == about["SignificantVoxels"] > 0
        assert not scores.get_fdata()[atlas.get_fdata() == names["L_insula_anterior"]].any()
    kernels = table(output, "kernelweights")
    assert kernels["kernel_weight"].sum() == pytest.approx(1)
    assert kernels["kernel_weight"][kernels["region"].isin(SOURCES)].sum() > 0.5
    assert set(table(output, "ranking")["region"]) == set(weights.index)

    assert run(bids, output, "group") == 0
    assert not [*output.glob("group/*searchlight*"), *output.glob("group/*ranking*")]


@pytest.mark.parametrize("folds", ["person", "run"])
def test_each_of_several_classes_has_a_volume(folders, folds):
    bids, output = folders
    options = "--target-column", "temperature", "--machine", "ridge", "--folds", folds
    assert run(bids, output, "group", *options, "--maps", *MAPS) == 0
    pattern, about = image(output, "stat-pattern")
    slopes, _ = image(output, "stat-glmslope")
    assert pattern.shape[3] == slopes.shape[3] == len(about["Volumes"]) == 4
    # The coolest and the hottest stimulus move the sources in opposite ways.
    inside = slopes.get_fdata().any(axis=3)
    assert np.corrcoef(slopes.get_fdata()[inside].T)[0, 3] < -0.2
    assert image(output, "stat-searchlight")[1]["Statistic"] == "balanced_accuracy"
    assert 0 <= table(output, "sufficient")["balanced_accuracy"].item() <= 1


def test_a_target_per_person_gets_weights_and_a_ranking(folders):
    bids, output = folders
    options = "--target-participants", "score", "--features", "regions", "connectivity"
    assert run(bids, output, "group", *options, "--maps", "weights", "regions") == 0
    assert image(output, "stat-weight")[1]["Volumes"] == ["level", "fluctuation"]
    assert table(output, "weights", features="connectivity")["signal"].nunique() == 40 * 39 / 2
    assert table(output, "ranking")["loss_increase"].notna().sum() == 40


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--maps", "glm", "--target-participants", "score"), "varies within a run"),
        (("--maps", "regions", "--features", "connectivity"), "needs one of --features"),
    ],
)
def test_impossible_maps_are_refused_before_any_work(folders, capsys, options, message):
    assert run(*folders, "group", *options) == 64
    assert message in capsys.readouterr().err
    assert not (folders[1] / "group").exists()


def test_parcel_series_get_tables_but_no_images(public_data, tmp_path, capsys):
    bids = public_data / "ds000140"
    people = sorted(path.name for path in bids.glob("sub-*"))[:4]
    options = "--stimulus-events", "temperature", "--participant-label", *people
    assert run(bids, tmp_path, "participant", *options) == 0
    assert run(bids, tmp_path, "group", "--maps", "searchlight") == 64
    assert "the input was parcel series" in capsys.readouterr().err
    assert run(bids, tmp_path, "group", *options, "--maps", "weights", "regions") == 0
    assert len(table(tmp_path, "weights")) == len(table(tmp_path, "ranking")) == 122
    assert not list(tmp_path.glob("group/*.nii.gz"))


def test_real_heat_against_warmth_gives_a_map_to_publish(public_data, tmp_path):
    bids = public_data / "contrast-images"
    options = "--images", bids / "images.tsv", "--target-column", "condition"
    options += "--stimulus-events", "condition=heat,warmth"
    assert run(bids, tmp_path, "participant", *options) == 0
    assert run(bids, tmp_path, "group", *options, "--folds", 5, "--maps", "weights") == 0
    for kind in ("pattern", "weight"):
        stable, about = image(tmp_path, f"stat-{kind}stable")
        assert (about["PositiveClass"], about["NegativeClass"]) == ("heat", "warmth")
        hotter, cooler = ((sign * stable.get_fdata() > 0).sum() for sign in (1, -1))
        assert hotter > max(200, 10 * cooler)
