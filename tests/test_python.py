"""Python shares the command line's checks, never guesses, and gets whole analyses as tables."""

import inspect
import subprocess
import sys

import numpy as np
import pytest
from sklearn.linear_model import Ridge

import bids_painpredict
from bids_painpredict import Analysis, Recipe, analyse, cross_validate, load_model, load_study
from bids_painpredict.errors import UserError
from bids_painpredict.simulation import write_study
from tests.studies import TRIALS, own_atlas, run, study_of, table


@pytest.mark.parametrize(
    "make, words",
    [
        (lambda: Recipe("voxel"), "Did you mean voxels"),
        (lambda: Recipe("regions", "rigde"), "Did you mean ridge"),
        (lambda: Analysis(kernel="rbf"), "Did you mean gaussian"),
        (lambda: Analysis(nu=-1), "--nu cannot be -1"),
        (lambda: Analysis(max_iter=2.5), "whole number"),
        (lambda: Analysis(folds=1), "holds nothing out"),
        (lambda: Analysis(preset="paper", kernel="linear"), "fixes --kernel"),
        (lambda: Recipe("clusters", analysis=Analysis(preset="paper")), "own-clusters"),
        (lambda: Recipe("regions", analysis=Analysis(features="voxels")), "Leave out one"),
        (lambda: Recipe(analysis=Analysis(features=["regions", "voxels"])), "several features"),
        (lambda: Recipe("regions", "svm"), "only classifies"),
        (lambda: Recipe("regions", "tv"), "--features voxels"),
        (lambda: cross_validate(study_of(), Recipe(analysis=Analysis(folds="persons"))), "none of"),
        (lambda: cross_validate(study_of(), Recipe("measures")), "--target-participants"),
        (lambda: cross_validate(study_of(), Recipe(), targets=[1, 2]), "one target for each"),
        (lambda: Recipe().fit(study_of(), study_of().ratings > 9, []), "no mask"),
        (lambda: analyse(study_of(), kernal="linear"), "Did you mean kernel"),
        (lambda: analyse(study_of(), task="pain"), "analysed whole"),
        (lambda: load_study("out", tasks="pain"), "Did you mean task"),
        (lambda: load_study("out", pool=["other"]), "cannot be 'pool'"),
        (lambda: load_study("out", participant_label=[1, 2]), "label as text"),
        (lambda: analyse("study", task="../pain"), "no BIDS label"),
    ],
)
def test_a_wrong_call_is_refused_with_the_near_match(make, words):
    with pytest.raises(UserError, match=words):
        make()


def test_a_recipe_follows_its_analysis():
    assert Recipe(analysis=Analysis(features="voxels", machine="ridge")).label == (
        "voxels",
        "ridge",
    )
    assert Recipe(analysis=Analysis(preset="paper")).label == ("own-clusters", "nu-method")
    assert Recipe().label == ("clusters", "nu-method")


def test_classes_that_do_not_count_from_zero_are_refused():
    study = study_of()
    with pytest.raises(UserError, match="numbered 0 to 1"):
        cross_validate(study, Recipe("regions", classes=2), targets=1.0 + (study.ratings > 30))


@pytest.mark.parametrize("name", bids_painpredict.__all__)
def test_each_public_name_describes_its_parameters(name):
    assert "Parameters\n----------" in inspect.getdoc(getattr(bids_painpredict, name))


def test_help_needs_no_numpy():
    code = "import sys, bids_painpredict.cli.main; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_one_call_gives_what_the_command_line_gives(tmp_path):
    bids, out = write_study(tmp_path / "bids", TRIALS), tmp_path / "out"
    options = {
        "atlas": str(own_atlas(bids)[1]),
        "contrast": "temperature=48,45",
        "kernel": "linear",
    }
    result = analyse(bids, out, no_report=True, **options)
    words = ["--contrast", "temperature=48,45", "--kernel", "linear", "--analysis-label", "typed"]
    assert run(bids, out, "group", *words) == 0
    np.testing.assert_allclose(result.summary["mse"], table(out, "summary", "typed")["mse"])
    typed = table(out, "contrasts", "typed")
    np.testing.assert_allclose(result.contrasts["difference"], typed["difference"])
    assert "better than chance" in repr(result) and result.plot("scores").axes

    study = load_study(out)
    assert (
        repr(study)
        == "Study(4 people, 8 runs, 56 samples, design trials, 40 regions of simulated_dseg)"
    )
    first = study.samples.iloc[0]
    assert (first["participant_id"], first["run"], first["trial_type"]) == ("sub-01", "1", "heat")
    assert study.samples["temperature"].between(45, 48).all()
    analyse(study, kernel="linear", contrast="temperature=48,45").model.save(tmp_path / "model.npz")
    saved = load_model(tmp_path / "model.npz")
    np.testing.assert_array_equal(saved.predict(study), result.model.predict(study))
    assert saved.signals == result.model.signals


def test_any_estimator_gets_the_same_folds_baselines_and_tests(tmp_path):
    study = study_of(TRIALS, people=6, drift=0.2)
    result = analyse(study, machine=Ridge(10.0), stimulus_column="temperature")
    summary = result.summary.set_index("features")
    assert (
        summary.loc["clusters", "machine"] == "Ridge"
        and summary.loc["clusters", "p_value"] == 2**-5
    )
    assert summary.loc["stimulus+clusters", "gain_pearson_r"] > 0
    assert np.corrcoef(result.model.predict(study), study.ratings)[0, 1] > 0.7
    with pytest.raises(UserError, match="scikit-learn estimator"):
        result.model.save(tmp_path / "model.npz")
