"""The manual's commands run as they are printed."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from bids_painpredict.cli.parser import build_parser
from tests.studies import table

ROOT = Path(__file__).parents[1]


def blocks(page, language):
    text = (ROOT / "docs" / page).read_text()
    return "\n".join(re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL))


def test_the_tutorial(tmp_path):
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    script = blocks("tutorial.md", "bash")
    subprocess.run(["bash", "-ec", script], cwd=tmp_path, env=os.environ | path, check=True)
    out = tmp_path / "out"
    assert table(out, "summary", "permuted", features="clusters")["p_value"].item() == 1 / 20
    assert len(table(out, "summary", features="stimulus+clusters")) == 1
    assert (out / "sub-01.html").exists() and list(out.glob("group/figures/*"))
    assert list(tmp_path.glob("new/sub-06/func/*_desc-prediction_timeseries.tsv"))


def test_the_python_page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(blocks("python.md", "python"), names)
    assert names["predictions"].shape == (len(names["study"].samples),)


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda p: p.name
)
def test_every_option_in_a_command_exists(page):
    text = page.read_text().replace("\\\n", "")
    commands = re.findall(r"bids_painpredict \S+ \S+ (?:participant|group)(.*)", text)
    used = set(re.findall(r"--[a-z][\w-]+", " ".join(commands)))
    assert used <= set(build_parser()._option_string_actions)
