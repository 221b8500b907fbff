"""CIFTI input, against nibabel and NumPy."""

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from nibabel import cifti2

from bids_painpredict import load_model, load_study
from tests.participant.builders import LITERAL, write
from tests.studies import run, table

MESH = 30
AFFINE = np.diag([-2.0, 2, 2, 1])


def cortex(side, vertices, mesh=MESH):
    return cifti2.BrainModelAxis.from_surface(np.asarray(vertices), mesh, f"Cortex{side}")


THALAMUS = cifti2.BrainModelAxis.from_mask(np.ones((2, 2, 2)), "ThalamusLeft", AFFINE)
PLACES = cortex("Left", range(4, MESH)) + cortex("Right", range(2, 28)) + THALAMUS
KEYS = np.repeat([5, 2, 0, 9, 7], [13, 13, 6, 20, 8])
NAMES = {0: "???", 2: "insula", 5: "cingulate", 7: "thalamus", 8: "unused", 9: "right"}


def save(path, values, *axes):
    path.parent.mkdir(parents=True, exist_ok=True)
    cifti2.Cifti2Image(np.asarray(values, np.float32), axes).to_filename(path)
    return path


def dlabel(path, keys=KEYS, places=PLACES):
    labels = {key: (name, (1, 0, 0, 1)) for key, name in NAMES.items()}
    return save(path, keys[None], cifti2.LabelAxis(["atlas"], [labels]), places)


def add(study, person=1, ending="space-fsLR_den-91k_bold", events=None):
    """A run whose first 13 vertices follow the rating. Only its header gives the TR."""
    files = study._new_run(f"sub-0{person}_task-pain", 60, 2.0, events)
    files.data = 1000 + 5 * files.rng.standard_normal((60, len(PLACES)))
    files.data[:, :13] += 0.2 * files.rating[:, None]
    files.path = files.derived / f"{files.name}_{ending}.dtseries.nii"
    save(files.path, files.data, cifti2.SeriesAxis(0, 2.0, 60), PLACES)
    return files


@pytest.mark.parametrize(
    "ending", ["space-fsLR_den-91k_bold", "space-fsLR_den-91k_desc-denoised_bold", "Atlas_MSMAll"]
)
def test_parcel_means_equal_numpys(study, tmp_path, ending):
    files = add(study, ending=ending)
    assert study.run("--atlas", dlabel(tmp_path / "toy.dlabel.nii"), *LITERAL) == 0
    data = nib.load(files.path).get_fdata()
    means = {NAMES[key]: data[:, key == KEYS].mean(axis=1) for key in (2, 5, 7, 9)}
    pd.testing.assert_frame_equal(files.table("regions"), pd.DataFrame(means), rtol=1e-6)
    assert files.status["RepetitionTime"] == 2


def test_an_atlas_is_matched_by_vertex_and_not_by_row(study, tmp_path):
    files = add(study)
    with_medial_wall = cortex("Right", range(MESH)) + cortex("Left", range(MESH))
    keys = np.repeat([9, 0, 5], [10, 20, 30])
    assert study.run("--atlas", dlabel(tmp_path / "a.dlabel.nii", keys, with_medial_wall)) == 0
    (stored,) = load_study(study.out).runs
    assert stored.regions[:, 0] == pytest.approx(files.data[:, :26].mean(axis=1))
    assert stored.regions[:, 1] == pytest.approx(files.data[:, 26:34].mean(axis=1))


def test_without_an_atlas_the_structures_are_the_regions(study):
    files = add(study)
    assert study.run(*LITERAL) == 0
    regions = files.table("regions")
    assert list(regions) == ["CORTEX_LEFT", "CORTEX_RIGHT", "THALAMUS_LEFT"]
    assert regions["THALAMUS_LEFT"].to_numpy() == pytest.approx(files.data[:, -8:].mean(axis=1))


def test_a_ptseries_gives_its_parcels(study):
    files = study._new_run("sub-01_task-pain", 60, 2.0, None)
    parcels = cifti2.ParcelsAxis.from_brain_models([("a", PLACES[:9]), ("b", PLACES[9:20])])
    values = files.rng.standard_normal((60, 2)).astype(np.float32)
    path = files.derived / f"{files.name}_space-fsLR_seg-toy_stat-mean_timeseries.ptseries.nii"
    save(path, values, cifti2.SeriesAxis(0, 2.0, 60), parcels)
    assert study.run() == 0
    pd.testing.assert_frame_equal(
        files.table("regions"), pd.DataFrame(values, columns=["a", "b"], dtype=float)
    )


def test_models_maps_and_a_dscalar_signature(study, tmp_path):
    runs = [add(study, person) for person in range(1, 5)]
    weights = np.where(np.arange(52) < 13, 1.0, -0.1)
    signature = save(
        tmp_path / "map.dscalar.nii", weights[None], cifti2.ScalarAxis(["w"]), PLACES[:52]
    )
    options = "--atlas", dlabel(tmp_path / "toy.dlabel.nii"), "--signature", signature, *LITERAL
    assert study.run(*options) == 0
    features = "--features", "regions", "voxels", "connectivity", "--maps", "weights", "glm"
    assert run(study.bids, study.out, "group", *options, *features) == 0
    scores = table(study.out, "summary").drop_duplicates("features").set_index("features")
    assert (scores.loc[["regions", "voxels", "signature"], "pearson_r"] > 0.9).all()
    assert np.isfinite(scores.loc["connectivity", "pearson_r"])
    dots = np.concatenate([files.data[:, :52] @ weights for files in runs])
    assert table(study.out, "responses")["dot"].to_numpy() == pytest.approx(dots, rel=1e-5)
    (path,) = study.out.glob("group/*features-voxels*stat-pattern_statmap.dscalar.nii")
    image = nib.load(path)
    assert image.header.get_axis(1) == PLACES
    assert set(np.argsort(image.get_fdata()[0])[-13:]) == set(range(13))


def test_a_linear_model_of_scans_is_exported_as_a_dscalar(study):
    runs = [add(study, person) for person in range(1, 4)]
    assert study.run(*LITERAL) == 0
    assert run(study.bids, study.out, "group", "--features", "voxels", "--kernel", "linear") == 0
    model = load_model(next(study.out.glob("group/*_model.npz"))).model
    values = model.decide(load_study(study.out), np.arange(60)).ravel()
    (weights,) = nib.load(next(study.out.glob("group/*_signature.dscalar.nii"))).get_fdata()
    per_cent = 100 * runs[0].data / np.median(runs[0].table("regions").mean())
    unclipped = values > values.min()
    assert unclipped.sum() > 30
    assert np.ptp((values - per_cent @ weights)[unclipped]) < 1e-3 * values.std()


@pytest.mark.parametrize(
    ("level", "options"),
    [
        ("participant", ["--smoothing-fwhm", "4"]),
        ("group", ["--features", "clusters"]),
        ("group", ["--features", "own-clusters"]),
        ("group", ["--features", "voxels", "--machine", "graph-net"]),
        ("group", ["--maps", "searchlight"]),
    ],
)
def test_what_needs_a_mesh_is_refused_by_name(study, capsys, level, options):
    for person in (1, 2, 3):
        add(study, person)
    if level == "group":
        assert study.run() == 0
    assert run(study.bids, study.out, level, *options) == 64
    message = capsys.readouterr().err
    assert options[-2] in message and "needs a surface mesh" in message


def test_faulty_files_are_named(study, tmp_path, capsys):
    files = add(study)
    finer = dlabel(tmp_path / "fine.dlabel.nii", np.full(40, 2), cortex("Left", range(40), 40))
    assert study.run("--atlas", finer) == 65
    assert "30 vertices on CORTEX_LEFT" in capsys.readouterr().err
    assert study.run("--atlas", write(tmp_path / "text.dlabel.nii", "no image")) == 65
    files.path.write_bytes(files.path.read_bytes()[:-100])
    assert study.run() == 65
    assert "truncated" in capsys.readouterr().err
