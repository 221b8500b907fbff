"""The examples, on a real SLURM."""

import os
import re
import shutil
import sys

import pytest

from tests.deployment.support import (
    BIN,
    ROOT,
    SIF,
    assert_same_predictions,
    atlas_of,
    on_slurm,
    predictions,
    tables,
)

pytestmark = pytest.mark.slurm
EXAMPLES = ROOT / "examples" / "slurm"


def job_states(folder):
    return re.findall(r"JobState=(\w+)", (folder / "slurm" / "jobs.txt").read_text())


def test_an_array_and_its_group_job_equal_a_serial_run(study, serial, tmp_path):
    on_slurm(tmp_path, EXAMPLES / "submit.sh", study, "my output", "--atlas", atlas_of(study))
    assert job_states(tmp_path) == ["COMPLETED"] * 5
    assert tables(tmp_path / "my output") == tables(serial)


def test_the_jobs_run_in_the_image(study, serial, tmp_path):
    if not SIF.is_file():
        pytest.skip(f"there is no {SIF}; make image builds it")
    command = EXAMPLES / "submit.sh", study, "output", "--atlas", atlas_of(study)
    # With no bids_painpredict on PATH, only the image can do the work.
    on_slurm(
        tmp_path,
        *command,
        BIDS_PAINPREDICT_IMAGE=SIF,
        PATH=os.environ["PATH"].replace(str(BIN), ""),
    )
    assert job_states(tmp_path) == ["COMPLETED"] * 5
    assert_same_predictions(tmp_path / "output", serial)


def test_templateflow_home_reaches_the_image(study, tmp_path):
    if not SIF.is_file():
        pytest.skip(f"there is no {SIF}; make image builds it")
    command = EXAMPLES / "submit.sh", study, "output", "--atlas", "NoSuchAtlas"
    variables = {"BIDS_PAINPREDICT_IMAGE": SIF, "TEMPLATEFLOW_HOME": "my atlases"}
    on_slurm(tmp_path, *command, PARTICIPANTS="01", **variables)
    assert (tmp_path / "my atlases" / "tpl-MNI152NLin2009cAsym").is_dir()


def test_a_person_with_no_usable_run_is_named_by_the_group_job(study, tmp_path):
    study = shutil.copytree(study, tmp_path / "study")
    for events in study.glob("sub-02/func/*_events.tsv"):
        events.write_text("onset\tduration\n")
    on_slurm(tmp_path, EXAMPLES / "submit.sh", study, "output", "--atlas", atlas_of(study))
    assert sorted(job_states(tmp_path)) == ["COMPLETED"] * 4 + ["FAILED"]
    assert set(predictions(tmp_path / "output")["participant_id"]) == {"sub-01", "sub-03", "sub-04"}
    assert "sub-02" in next(tmp_path.glob("logs/group-*.log")).read_text()


def test_dask_workers_from_the_queue_equal_a_serial_run(study, serial, tmp_path):
    output = shutil.copytree(serial, tmp_path / "output", ignore=shutil.ignore_patterns("group"))
    script = sys.executable, EXAMPLES / "dask_group.py", "--workers=2", "--interface=lo"
    on_slurm(tmp_path, *script, study, output, "group")
    assert len(job_states(tmp_path)) == 2
    assert tables(output) == tables(serial)
    logs = "".join(path.read_text() for path in tmp_path.glob("logs/dask-worker-*"))
    assert "tls://" in logs
    assert "tcp://" not in logs
    assert not list(tmp_path.glob("logs/.*"))  # the keys
