"""The machines learn: ratings in a simulation, and objects in Haxby's scans."""

import pytest

from bids_painpredict.evaluation.crossval import cross_validate
from bids_painpredict.machines.registry import MACHINES, load_machine
from bids_painpredict.models.recipe import Recipe
from tests.studies import mean_r, run, study_of, table


@pytest.mark.parametrize("name", [name for name in MACHINES if load_machine(name).regresses])
def test_each_regression_machine_predicts_simulated_people(name):
    study = study_of(drift=0.3)
    recipe = Recipe("voxels" if load_machine(name).needs_voxels else "clusters", name)
    assert mean_r(study, cross_validate(study, recipe).predictions) >= 0.6


@pytest.mark.parametrize(
    ("events", "machines", "least"),
    [
        ("trial_type=face,house", ("nu-method", "svm"), 0.95),
        ("trial_type", ("nu-method", "kernel-fisher"), 0.70),
    ],
)
@pytest.mark.studies
def test_haxbys_objects_are_told_apart(public_data, tmp_path, events, machines, least):
    bids = public_data / "haxby"
    options = "--atlas", bids / "code" / "slice_dseg.nii.gz", "--target-column", "trial_type"
    options += "--stimulus-events", events, "--folds", "run", "--machine", *machines
    assert run(bids, tmp_path, "participant", *options) == 0
    assert run(bids, tmp_path, "group", *options) == 0
    accuracy = table(tmp_path, "summary", features="multiscale")["balanced_accuracy"]
    assert len(accuracy) == 2
    assert accuracy.min() >= least
