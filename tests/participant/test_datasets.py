"""Finding the input: layouts, versions of a run, selection, and faults of files."""

import gzip
import os
import shutil
import subprocess
import sys

import nibabel as nib
import numpy as np
import pytest

from bids_painpredict import load_study
from bids_painpredict.cli.main import main
from tests.participant.builders import LITERAL, SPACE, region_means, rows, write, write_image


def stored_runs(study):
    return sorted(path.name.removesuffix("_voxels.npy") for path in study.out.rglob("*_voxels.npy"))


NAMES = [
    "sub-01_ses-a_task-pain_run-1",
    "sub-01_ses-a_task-pain_acq-mb_run-2",
    "sub-01_ses-b_task-pain_run-1",
    "sub-02_ses-a_task-cold",
]


@pytest.mark.parametrize(
    ("options", "filters", "expected"),
    [
        ("", {}, [0, 1, 2, 3]),
        ("--participant_label sub-02", {}, [3]),
        ("--task pain --session-label ses-a", {}, [0, 1]),
        ("", {"bold": {"datatype": "func", "run": ["01"]}, "t1w": {"session": "x"}}, [0, 2]),
        ("", {"bold": {"acquisition": None, "session": "a"}}, [0, 3]),
        ("", {"bold": {"acquisition": "*"}}, [1]),
    ],
)
def test_selection(study, tmp_path, options, filters, expected):
    for name in NAMES:
        study.add(name, count=20)
    path = write(tmp_path / "filter.json", filters)
    assert study.run(*options.split(), "--bids-filter-file", path) == 0
    assert stored_runs(study) == sorted(NAMES[index] for index in expected)


@pytest.mark.parametrize(
    ("options", "code", "words"),
    [
        ("--participant-label 01 99", 18, "sub-99"),
        ("--task heat", 18, "tasks: pain"),
        ("--session-label 2", 18, "--session-label"),
        ("--space T1w", 18, SPACE),
        ("--derivatives absent", 66, "absent"),
        ("--bids-filter-file absent.json", 66, "absent.json"),
        ("--atlas absent_dseg.nii.gz", 66, "absent_dseg"),
    ],
)
def test_wrong_options_write_nothing(study, caplog, options, code, words):
    study.add()
    assert study.run(*options.split()) == code
    assert words in caplog.text
    assert not study.out.exists()


@pytest.mark.parametrize(
    "other",
    [
        "space-MNI152NLin6Asym_res-2_desc-preproc",
        "space-T1w_desc-preproc",
        f"space-{SPACE}_res-1_desc-preproc",
        f"space-{SPACE}_desc-smoothAROMAnonaggr",
        f"echo-1_space-{SPACE}_desc-preproc",
        f"part-phase_space-{SPACE}_desc-preproc",
    ],
)
def test_a_run_with_several_versions_counts_once(study, other):
    run = study.add()
    write_image(run.derived / f"{run.name}_{other}_bold.nii.gz", run.data + 100, tr=2)
    assert study.run(*LITERAL) == 0
    assert stored_runs(study) == [run.name]
    np.testing.assert_allclose(run.table("regions"), region_means(run.data), 1e-6)


def test_space_and_echo_are_chosen(study):
    run = study.add()
    for echo, seconds in enumerate((0.012, 0.028, 0.045), start=1):
        name = f"{run.name}_echo-{echo}_part-mag_space-T1w_desc-preproc_bold"
        write_image(run.derived / f"{name}.nii", run.data + echo)
        write(run.derived / f"{name}.json", {"EchoTime": seconds, "RepetitionTime": 2})
    assert study.run(*LITERAL, "--space", "T1w") == 0
    np.testing.assert_allclose(run.table("regions"), region_means(run.data) + 2, 1e-6)


def test_run_numbers_match_however_they_are_spelled(study):
    run, tenth = study.add("sub-01_task-pain_run-1"), study.add("sub-01_task-pain_run-10")
    run.events.unlink()
    write(
        run.raw / "sub-01_task-pain_run-01_events.tsv", rows("onset duration vas / 0 2 7 / 2 2 8")
    )
    assert study.run("--lag", "0") == 0
    assert (run.ratings(), len(tenth.ratings())) == ({0: 7, 2: 8}, 60)


def test_events_and_sidecars_are_inherited(study):
    inheriting, own = study.add(events=False), study.add("sub-02_task-pain")
    inheriting.sidecar.unlink()
    write(study.bids / "task-pain_events.tsv", rows("onset duration vas / 0 3 7 / 3 3 8"))
    write(study.bids / "task-pain_bold.json", {"RepetitionTime": 9})
    write(study.bids / "sub-01/sub-01_task-pain_bold.json", {"RepetitionTime": 3})
    assert study.run("--lag", "0") == 0
    assert (inheriting.ratings(), len(own.ratings())) == ({0: 7, 3: 8}, 60)


def test_the_sidecars_tr_beats_the_headers(study, caplog):
    run = study.add()
    write_image(run.bold, run.data, tr=2.5)
    assert study.run() == 0
    assert run.status["RepetitionTime"] == 2
    assert "header's TR of 2.5" in caplog.text
    run.sidecar.unlink()
    assert study.run() == 0
    assert run.status["RepetitionTime"] == 2.5


def break_link(path):
    path.unlink()
    path.symlink_to("../../.git/annex/objects/absent")


def flip_byte(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 0x10
    path.write_bytes(data)


@pytest.mark.parametrize(
    ("spoil", "code", "words"),
    [
        (lambda run: run.bold.write_bytes(run.bold.read_bytes()[:30_000]), 65, "truncated"),
        (lambda run: run.bold.write_bytes(run.bold.read_bytes()[:60]), 65, "truncated"),
        (lambda run: run.bold.write_bytes(b""), 65, "empty"),
        (lambda run: flip_byte(run.bold), 65, "damaged"),
        (lambda run: write_image(run.bold, run.data[..., 0]), 65, "1 volume"),
        (lambda run: write_image(run.bold, run.data * np.nan), 65, "no region"),
        (lambda run: write_image(run.bold, run.data * 0), 65, "no region"),
        (lambda run: write(run.sidecar, "{"), 65, "JSON"),
        (lambda run: write(run.sidecar, {}), 65, "RepetitionTime"),
        (lambda run: write(run.sidecar, {"RepetitionTime": 2000}), 65, "seconds"),
        (lambda run: write(run.sidecar, {"VolumeTiming": [0, 2, 7]}), 65, "evenly"),
    ],
)
def test_a_spoilt_run_is_kept_but_unused_and_costs_no_other(study, caplog, spoil, code, words):
    bad, good = study.add("sub-01_task-pain_run-1"), study.add("sub-01_task-pain_run-2")
    assert study.run() == 0
    before = bad.left_files
    spoil(bad)
    assert study.run() == code
    assert words in bad.status["Reason"]
    assert words in caplog.text
    assert (bad.status["Status"], bad.left_files) == ("outdated", before)
    assert good.status["Status"] == "done"
    assert [run.entities["run"] for run in load_study(study.out).runs] == ["2"]


@pytest.mark.parametrize("name", ["bold", "events", "confounds"])
def test_unfetched_content_is_named_and_costs_no_result(study, caplog, name):
    run = study.add()
    assert study.run() == 0
    break_link(getattr(run, name))
    assert study.run() == 66
    assert "datalad get" in caplog.text
    assert len(load_study(study.out).runs) == 1


def test_runs_without_ratings_or_scan_are_named(study, caplog):
    rest = study.add("sub-01_task-rest", events=False)
    assert study.run() == 66
    lost = study.add("sub-01_task-pain_run-1")
    study.add("sub-01_task-pain_run-2")
    lost.bold.unlink()
    assert study.run() == 0
    assert rest.status["Status"] == lost.status["Status"] == "skipped"
    assert f"{lost.name}: skipped" in caplog.text


def test_the_derivative_is_found_beside_our_own_output(study, caplog):
    study.add_parcels()
    study.out = study.bids / "derivatives" / "ours"
    write(study.bids / "derivatives/mriqc/sub-01/func/sub-01_task-pain_bold.json", {})
    assert (study.run(), study.run()) == (0, 0)
    shutil.copytree(study.derivative, study.derivative.with_name("other"))
    assert study.run() == 64
    assert "other, prep" in caplog.text
    assert study.run("--derivatives", study.derivative) == 0


def test_a_derivative_as_bids_dir_gets_the_right_command(study, caplog):
    study.add()
    assert main([study.derivative, *study.words()[1:]]) == 66
    assert f"--derivatives {study.derivative}" in caplog.text


@pytest.mark.parametrize("inside", ["", "sub-01", "new", "derivatives", "derivatives/prep"])
def test_the_input_is_never_written_to(study, inside):
    study.add()
    before = sorted(study.bids.rglob("*"))
    study.out = study.bids / inside
    assert study.run() == 64
    assert sorted(study.bids.rglob("*")) == before


def test_an_output_that_cannot_be_created(study):
    study.add()
    study.out.write_text("a file")
    assert study.run() == 73


def test_one_participant_lists_no_other_participants_folder(study, monkeypatch):
    for label in ("01", "02", "03", "04"):
        study.add_parcels(f"sub-{label}_task-pain")
    seen, listdir, scandir = [], os.listdir, os.scandir
    monkeypatch.setattr(os, "listdir", lambda path: seen.append(str(path)) or listdir(path))
    monkeypatch.setattr(os, "scandir", lambda path: seen.append(str(path)) or scandir(path))
    assert study.run("--participant-label", "04") == 0
    assert str(study.derivative / "sub-04" / "func") in seen
    assert not [folder for folder in seen if "sub-02" in folder or "sub-03" in folder]


def test_limits_refuse_under_a_memory_cap_and_nothing_but_the_output_is_written(study, tmp_path):
    runs = [study.add(f"sub-01_task-pain_run-{index}") for index in range(4)]
    for run, shape in zip(runs, [(9, 9, 9, 30_000), (2000, 2000, 2000, 60)], strict=False):
        header = nib.Nifti1Header()
        header.set_data_shape(shape)
        run.bold.write_bytes(gzip.compress(header.binaryblock + bytes(4)))
    os.truncate(runs[2].events, 5 * 2**30)
    before = {path: path.stat().st_mtime_ns for path in study.bids.rglob("*")}
    capped = ["sh", "-c", 'ulimit -v 2000000 && exec "$@"', "sh", sys.executable, "-m"]
    environment = {"HOME": str(tmp_path / "home"), "OPENBLAS_NUM_THREADS": "1", "PATH": os.defpath}
    command = [*capped, "bids_painpredict", *study.words()]
    assert subprocess.run(command, env=environment, check=False).returncode == 65
    assert all("limit" in run.status["Reason"] for run in runs[:3])
    assert runs[3].status["Status"] == "done"
    assert before == {path: path.stat().st_mtime_ns for path in study.bids.rglob("*")}
    assert not (tmp_path / "home").exists()
