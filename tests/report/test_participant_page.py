import base64
import io
import os
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread

from bids_painpredict.report import brains
from bids_painpredict.report.canvas import styled
from bids_painpredict.report.paper_figures import Bars, bars_figure
from tests.participant.builders import LABELS, TinyStudy, write, write_atlas
from tests.report.pages import HOSTILE, Report, run_with_report


@pytest.fixture
def study(tmp_path):
    return TinyStudy(tmp_path)


def words(study, *options):
    return [word for word in study.words(*options) if word != "--no-report"]


def report_of(study, *options, code=0):
    assert run_with_report(*words(study, *options)) == code
    return Report(study.out / "sub-01.html")


def test_a_run_is_shown_as_it_was_read_and_denoised(study):
    run = study.add()
    run.motion.loc[30:, "trans_x"] += 2
    write(run.confounds, run.motion)
    report = report_of(study, "--denoise", "scrubbing", "--lag", 6, "--smoothing-fwhm", 3)
    cells = dict(zip(report.row("Run"), report.row("task-pain"), strict=True))
    assert (cells["Censored"], cells["Samples"], cells["Rated"]) == ("1", "59", "56")
    share = run.status["RatingVarianceInNuisance"]
    assert cells["Rating explained by nuisance signals"] == f"{share:.0%}"
    assert {"censored", "3 volumes unrated", "FD (mm)"} <= set(report.words_in("ratings"))
    assert "in every run: 2 of 2" in report.text
    for phrase in ("3 mm FWHM", "6 s earlier", "no high-pass", "(1 of 60)", "Power JD"):
        assert phrase in report.text
    assert "--denoise scrubbing" in report.text and f"numpy {np.__version__}" in report.text
    for name, svg in report.figures.items():
        assert (study.out / name).read_bytes() == svg


def test_sessions_follow_acq_time_with_no_run_extracted_again(study, svg_only):
    runs = [study.add_parcels(f"sub-01_ses-{session}_task-pain") for session in "ab"]
    text = report_of(study).text
    assert text.index("ses-a") < text.index("ses-b")
    stored = [run.output("signals.npz").stat().st_mtime_ns for run in runs]
    times = {"session_id": ["ses-a", "ses-b"], "acq_time": ["2020-02-01", "2020-01-01"]}
    write(study.bids / "sub-01" / "sub-01_sessions.tsv", pd.DataFrame(times))
    text = report_of(study).text
    assert text.index("ses-b") < text.index("ses-a")
    assert [run.output("signals.npz").stat().st_mtime_ns for run in runs] == stored


def test_positive_clusters_are_yellow_and_negative_ones_blue(study, svg_only):
    study.add()
    report = report_of(study)
    assert "CIRCULAR" in report.words_in("clusters")
    link = report.figure("clusters").find(".//{*}image").get("{http://www.w3.org/1999/xlink}href")
    red, green, blue, _ = imread(io.BytesIO(base64.b64decode(link.partition(",")[2]))).T
    yellow, blues = np.argwhere(green - blue > 0.5), np.argwhere(blue - red > 0.5)
    # The positive source lies on the left, where the first slice must show it.
    assert len(yellow) and len(blues) and yellow[:, 0].min() < blues[:, 0].min()


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1)])
@pytest.mark.parametrize("flip", [1, -1])
def test_left_is_on_the_left_however_voxels_are_stored(order, flip):
    affine = np.diag([4.0 * flip, 4, 4, 1])[:, [*order, 3]]
    labels = LABELS[::flip].transpose(order)
    sides = [brains.coloured((labels // 3, affine), ["red", "blue"])]
    cuts = brains.cuts_through((labels, affine), axial=2)
    picture = brains.slices((cuts[0], cuts[1][:1]), (labels + 1, affine), sides, 2).astype(int)
    redness = (picture[..., 0] - picture[..., 2]).sum(axis=0)
    assert np.flatnonzero(redness > 0).max() < np.flatnonzero(redness < 0).min()


def test_unusable_runs_are_listed_with_their_reasons(study, svg_only):
    study.add("sub-01_task-pain_run-1")
    study.add("sub-01_task-pain_run-2", events=False)
    broken = study.add("sub-01_task-pain_run-3")
    write(broken.confounds, broken.motion[:10])
    report = report_of(study, code=65)
    assert "1 usable run of 3" in report.text
    assert report.row("run-2")[1] == "skipped"
    assert report.row("run-3")[1] == "failed" and "has 10 rows" in report.row("run-3")[2]


def test_an_unanswered_trial_is_marked(study, svg_only):
    events = {"onset": [4, 30, 56, 82], "duration": 6, "trial_type": "heat"}
    study.add_parcels(events=pd.DataFrame(events | {"vas": [10, np.nan, 70, 40]}))
    report = report_of(study, "--stimulus-events", "trial_type=heat")
    assert {"stimulus", "1 trial unrated"} <= set(report.words_in("ratings"))
    assert "No nuisance regression" in report.text and "no motion estimates" in report.text


def test_users_names_stay_text(study, svg_only):
    run = study.add()
    write_atlas(study.atlas)
    write(study.atlas.with_name("toy_dseg.tsv"), "index\tname\n3\t$\\frac{$<b>\n7\tright\n")
    write(run.events, pd.DataFrame({"onset": run.times, "duration": 2, HOSTILE: run.rating}))
    report = report_of(study, "--rating-column", HOSTILE)
    assert not {"script", "b"} & report.tags and f'Column "{HOSTILE}"' in report.text
    names = ["$\\frac{$<b>", HOSTILE]
    with styled():
        figure = bars_figure((HOSTILE, ""), names, [Bars("", np.ones(2))])
        words = [node.text for node in ElementTree.fromstring(figure.to_bytes("svg")).iter()]
    assert names[0] in words


def test_no_report_keeps_a_current_page_and_removes_a_stale_one(study):
    study.add_parcels()
    page = report_of(study).path
    assert study.run() == 0 and page.is_file()
    assert study.run("--lag", "2") == 0
    assert not page.exists() and not list(study.out.rglob("*.svg"))


def test_figures_of_a_vanished_run_go_too_but_not_the_users(study):
    study.add_parcels("sub-01_task-pain_run-1")
    gone = study.add_parcels("sub-01_task-pain_run-2")
    assert len(report_of(study).figures) == 2
    gone.events.unlink()
    own = write(study.out / "sub-01/figures/sub-01_annotated.png", "the user's")
    assert len(report_of(study).figures) == len(list(study.out.rglob("*.svg"))) == 1
    assert len(list(study.out.rglob("*.pdf"))) == 1 and own.is_file()


def test_jobs_with_no_home_share_a_page_quietly(study, tmp_path):
    for task in ("cold", "heat"):
        study.add_parcels(f"sub-01_task-{task}")
    settings = write(tmp_path / "matplotlibrc", "text.usetex: True\nnonsense\n")
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("XDG_", "MPL"))}
    environment |= {"HOME": str(settings / "home"), "MATPLOTLIBRC": str(settings)}
    jobs = [
        subprocess.Popen(
            [sys.executable, "-m", "bids_painpredict", *words(study, "--task", task)],
            env=environment,
            stderr=subprocess.PIPE,
            text=True,
        )
        for task in ("cold", "heat")
    ]
    messages = [job.communicate()[1] for job in jobs]
    assert [job.returncode for job in jobs] == [0, 0]
    assert "matplotlib" not in "".join(messages).lower()
    assert "2 usable runs of 2" in Report(study.out / "sub-01.html").text


@pytest.mark.studies
def test_a_raw_scan_shows_its_registration(public_data, tmp_path, svg_only):
    bids = shutil.copytree(
        public_data / "raw-scan", tmp_path / "bids", copy_function=shutil.copyfile
    )
    (bids / "sub-001/func").chmod(0o755)
    events = pd.DataFrame({"onset": np.arange(50), "duration": 1, "vas": np.arange(50) % 17})
    write(bids / "sub-001/func/sub-001_task-rest_events.tsv", events)
    assert run_with_report(bids, tmp_path / "out", "participant") == 0
    report = Report(tmp_path / "out" / "sub-001.html")
    assert "The template itself" in report.words_in("registration1")
    assert "Mean BOLD, task-rest" in report.words_in("registration3")
    assert "rigidly to the T1-weighted image" in report.text and "SimpleITK" in report.text
