"""The manual's commands run as they are printed."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from bids_painpredict.cli.main import main
from bids_painpredict.cli.parser import build_parser
from bids_painpredict.machines.tuning import Problem
from tests.studies import table

ROOT = Path(__file__).parents[1]


def blocks(page, language):
    text = (ROOT / "docs" / page).read_text()
    return "\n".join(re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL))


def follow(page, folder):
    """Run a page's commands in a folder. What the page quotes must be what they print."""
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(
        ["bash", "-ec", blocks(page, "bash")],
        cwd=folder,
        env=os.environ | path,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stdout
    printed = " ".join(done.stdout.split())
    for quote in re.findall(r"^> (.*)", (ROOT / "docs" / page).read_text(), re.MULTILINE):
        assert quote in printed
    return printed


@pytest.mark.studies
def test_predicting_comparing_and_applying_a_signature(tmp_path):
    """The third page uses the studies of the first two."""
    printed = follow("predict.md", tmp_path)
    for name in ("Voxel clusters", "Stimulus alone", "Clock alone", "brain adds"):
        assert name in printed
    assert (tmp_path / printed.split()[-1]).suffix == ".html"
    assert (tmp_path / printed.split()[-1]).exists()
    brain = table(tmp_path / "out", "summary", features="clusters")
    assert brain["pearson_r"].item() == pytest.approx(0.9, abs=0.05)

    follow("compare.md", tmp_path)
    falls = table(tmp_path / "relief", "contrasts").set_index("features")["difference"]
    assert (falls["rating"], falls["multiscale"]) == pytest.approx((20, 10), abs=1)
    assert table(tmp_path / "relief", "contrasts")["forced_choice"].min() == 1

    printed = follow("signature.md", tmp_path)
    (contrast,) = table(tmp_path / "scored", "contrasts", features="signature").itertuples()
    assert (contrast.n, contrast.forced_choice) == (6, 1)
    assert re.search(rf"Signature, \S+ {contrast.difference:.3g} \[.*?\] [<\d. ]+ 100%", printed)
    assert {"signature", "dot", "cosine", "coverage"} <= set(
        table(tmp_path / "scored", "responses")
    )


@pytest.mark.studies
def test_following_one_patient(tmp_path, capsys):
    follow("patient.md", tmp_path)
    model = table(tmp_path / "course", "summary", features="connectivity")
    assert model["between_session_r"].item() > 0.9
    assert (tmp_path / "course/group/task-pain_desc-main_sub-01_model.npz").exists()

    folders = [str(tmp_path / name) for name in ("patient", "course")]
    assert main([*folders, "group", "--folds", "session", "--kernel", "linear", "--no-report"]) == 0
    printed = " ".join(capsys.readouterr().out.split())
    assert "predicts within-run changes in pain ratings" in printed
    assert "between runs were not tested" in printed and "--features connectivity" in printed


def test_the_python_page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(blocks("python.md", "python"), names)
    assert names["predictions"].shape == (len(names["study"].samples),)


def test_the_example_of_a_new_machine_ignores_outliers():
    machine = runpy.run_path(str(ROOT / "examples" / "huber.py"))["HUBER"]
    rng = np.random.default_rng(0)
    x = rng.normal(size=(90, 3)).astype(np.float32)
    y = x[:, 0] + 0.1 * rng.normal(size=90)
    y[::15] += 5
    fit = machine.fit(Problem(x, y[:, None, None], np.arange(90) // 30))
    assert np.abs(fit.predictor.predict(x)[:, 0] - x[:, 0]).mean() < 0.15


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda p: p.name
)
def test_every_option_in_a_command_exists(page):
    text = page.read_text().replace("\\\n", "")
    commands = re.findall(r"bids_painpredict \S+ \S+ (?:participant|group)(.*)", text)
    used = set(re.findall(r"--[a-z][\w-]+", " ".join(commands)))
    assert used <= set(build_parser()._option_string_actions)
