"""Three published treatment studies, each analysed by one command, with its report."""

import numpy as np
import pytest

from bids_painpredict.cli.main import main
from bids_painpredict.outputs.results import Results
from bids_painpredict.report.plots import plot
from tests.studies import table

pytestmark = pytest.mark.studies


@pytest.fixture
def analysed(public_data, tmp_path):
    """Runs the group level on a study's table, and gives the text of its report."""

    def run(name, options):
        folder = public_data / "treatments"
        command = [folder, tmp_path, "group", "--measures", folder / name, *options.split()]
        assert main([*map(str, command), "--n-permutations", "0"]) == 0
        return next(tmp_path.glob("group/*_report.html")).read_text()

    return run


def contrasts(output):
    rows = table(output, "contrasts")
    return rows.set_index(rows["machine"].fillna("rating"))


def test_mindfulness_lowers_the_ratings_and_the_nps(analysed, tmp_path):
    options = "--signature nps siips --contrast arm=mindfulness,control:ses=post,pre"
    report = analysed("mindfulness.tsv", options)
    rows, columns = contrasts(tmp_path), ["difference", "ci_low", "ci_high"]
    assert rows.loc["rating", columns].tolist() == pytest.approx([-2.35, -3.28, -1.42], abs=0.01)
    assert rows.loc["nps", columns].tolist() == pytest.approx([-1.45, -2.40, -0.51], abs=0.01)
    assert rows.loc["siips", "p_value"] == pytest.approx(0.11, abs=0.01)
    assert "\N{MINUS SIGN}1.45 [" in report and "Reliability between sessions" in report
    axes = plot(Results(tmp_path, "measures", "main"), "contrast1_ratings").axes[0]
    assert [tick.get_text() for tick in axes.get_xticklabels()] == ["pre", "post"]
    means = [line.get_ydata() for line in axes.lines[1::2]]  # of each arm
    assert np.diff(means[0]) - np.diff(means[1]) == pytest.approx(-2.35, abs=0.01)


def test_a_placebo_lowers_the_ratings_and_siips_but_not_the_nps(analysed, tmp_path):
    options = "--signature nps siips --contrast cream=placebo,control --stimulus-column intensity"
    report = analysed("placebo.tsv", options)
    rows = contrasts(tmp_path)
    assert rows.loc["rating", "difference"] == pytest.approx(-5.3, abs=0.05)
    assert rows.loc["nps", "p_value"] == pytest.approx(0.62, abs=0.01)
    assert rows.loc["siips", "difference"] == pytest.approx(-62, abs=0.5)
    assert rows.loc["siips", "p_value"] == pytest.approx(0.001, abs=0.0005)
    assert (rows.loc["nps", "n"], rows.loc["nps", "unit"]) == (125, "family")
    assert "No evidence that the response of the signature “nps” differs" in report


def test_the_nps_carries_part_of_a_cues_effect(analysed, tmp_path):
    options = "--signature nps --mediation cue=high,low --stimulus-column temperature"
    report = analysed("cues.tsv", options)
    paths = table(tmp_path, "mediation").set_index("path")
    assert paths["estimate"][["a", "b", "c"]].tolist() == pytest.approx(
        [6.76, 0.025, 8.77], rel=0.01
    )
    assert paths["p_value"][["a", "b"]].tolist() == pytest.approx([0.003, 0.002], abs=0.0005)
    assert "carries part of the effect of cue" in report and "Lower level mediation" in report
    assert len(list(tmp_path.glob("group/figures/*_mediation1_paths.*"))) == 3
