import json
import re
import shutil
import sys
import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.deployment.support import ROOT, assert_same_predictions, atlas_of, need, run

LOCK = ROOT / "requirements.lock"


def test_the_lock_pins_every_dependency_by_version_alone():
    lines = LOCK.read_text().splitlines()
    assert [line for line in lines if not re.fullmatch(r"[\w.-]+==[\w.!+]+( ; [^/]+)?", line)] == []
    pins = [line.split(" ;")[0].split("==") for line in lines]
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for texts in (project["dependencies"], *project["optional-dependencies"].values()):
        for wanted in map(Requirement, texts):
            versions = [pin for name, pin in pins if name == canonicalize_name(wanted.name)]
            pinned = versions and all(version in wanted.specifier for version in versions)
            assert pinned or wanted.name == project["name"], f"Run make lock to pin {wanted}."


@pytest.mark.install
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_runs_the_demo_offline(source, demo, tmp_path):
    unshare = need("unshare", "Run: apt-get install util-linux")
    package = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run(sys.executable, "-m", "build", "--outdir", tmp_path, ROOT)
        (package,) = tmp_path.glob("*.whl")
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    run(tmp_path / "venv/bin/pip", "install", "--constraint", LOCK, package)
    run(unshare, "--net", "--map-root-user", "venv/bin/bids_painpredict_demo", cwd=tmp_path)
    assert_same_predictions(tmp_path / "demo" / "output", demo / "output")


@pytest.mark.install
def test_brainlife_runs_from_a_fresh_clone(study, serial, tmp_path):
    clone = tmp_path / "a clone"
    run("git", "clone", "--quiet", ROOT, clone)
    shutil.copytree(study, clone / "bids")
    (clone / "config.json").write_text(json.dumps({"atlas": str(atlas_of(clone / "bids"))}))
    run("./main", cwd=clone, BIDS_PAINPREDICT_IMAGE="", PYTHONPATH="")
    assert_same_predictions(clone / "output", serial)
    assert not list(clone.glob("environment.*"))


def test_the_licences_cover_the_bundled_data():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    declared = {path for pattern in project["license-files"] for path in ROOT.glob(pattern)}
    assert declared == {ROOT / "LICENSE", *ROOT.glob("bids_painpredict/**/LICENSE*")}
    assert len(project["license"].split(" AND ")) == len(declared)
    assert f'licenses="{project["license"]}"' in (ROOT / "Dockerfile").read_text()
