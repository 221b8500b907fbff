"""The outputs of both levels are a valid BIDS derivative, whose images name their space."""

import json
import os
import subprocess
import sys
from pathlib import Path

import nibabel as nib

from bids_painpredict.cli.main import main
from tests.participant.builders import SPACE, rows, write

MNI_CODE = 4


def test_the_validator_has_nothing_to_say(study):
    description = {"Name": "Toy", "BIDSVersion": "1.10.0", "Authors": ["A", "B"]}
    write(study.bids / "dataset_description.json", description)
    for person in (1, 2, 3):
        study.add(f"sub-0{person}_ses-a_task-pain_run-1")
    study.add("sub-01_ses-a_task-rest", events=False)
    study.add("sub-02_ses-a_task-heat", events=rows("onset duration trial_type vas / 9 4 a 1"))
    assert study.run() == 0
    assert main(study.words("--task", "pain", level="group")) == 0
    command = [Path(sys.executable).with_name("bids-validator-deno"), study.out, "--format", "json"]
    environment = os.environ | {"DENO_NO_UPDATE_CHECK": "1"}
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert json.loads(result.stdout)["issues"]["issues"] == []

    images = list(study.out.glob("sub-*/**/*.nii.gz"))
    assert len(images) >= 9
    for path in images:
        sidecar = json.loads(Path(str(path).replace(".nii.gz", ".json")).read_text())
        assert (sidecar["Space"], nib.load(path).header["sform_code"]) == (SPACE, MNI_CODE)
