"""Store a tiny simulated study with all that this release makes of it, as a test's fixture.

python scripts/freeze_format.py tests/storage/format-N/study.zip
"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd

VOLUMES, TR = 80, 3.0
AFFINE = np.diag([8.0, 8.0, 8.0, 1.0])
MOTION = ["trans_x", "trans_y", "trans_z", "rot_x", "rot_y", "rot_z"]


def write_table(path, table):
    path.parent.mkdir(parents=True, exist_ok=True)
    pd.DataFrame(table).round(3).to_csv(path, sep="\t", index=False)


def tonic(rng, times):
    pain = 70 * np.exp(-(((times - rng.uniform(110, 170)) / 35) ** 2))
    return {"onset": times, "duration": TR, "rating": pain}, pain


def phasic(rng, times):
    onsets = np.arange(6, times[-1] - 20, 27.0)
    pain = rng.uniform(10, 90, len(onsets))
    response = np.exp(-0.5 * ((times[:, None] - onsets - 8) / 3) ** 2) @ pain
    return {"onset": onsets, "duration": 6.0, "trial_type": "heat", "rating": pain}, response


def write_dataset(root):
    rng, times = np.random.default_rng(0), TR * np.arange(VOLUMES)
    labels = np.repeat([1, 2], 4).astype(np.int16).reshape(2, 2, 2)
    write_table(root / "code" / "toy_dseg.tsv", {"index": [1, 2], "name": ["a", "b"]})
    nib.Nifti1Image(labels, AFFINE).to_filename(root / "code" / "toy_dseg.nii.gz")
    derivative = root / "derivatives" / "fmriprep"
    for person, protocol in ((p, each) for p in "1234" for each in (tonic, phasic)):
        stem = f"sub-0{person}/func/sub-0{person}_task-{protocol.__name__}"
        events, response = protocol(rng, times)
        write_table(root / f"{stem}_events.tsv", events)
        motion = rng.normal(0, 0.02, (VOLUMES, 6)).cumsum(axis=0) * np.repeat([1, 0.1], 3)
        confounds = dict(zip(MOTION, motion.T, strict=True))
        write_table(derivative / f"{stem}_desc-confounds_timeseries.tsv", confounds)
        scan = 1000 + rng.normal(0, 3, (*labels.shape, VOLUMES)) + 30 * motion[:, 2]
        scan[labels == 1] += response / 4
        bold = derivative / f"{stem}_space-MNI152NLin2009cAsym_desc-preproc_bold"
        nib.Nifti1Image(scan.round().astype(np.int16), AFFINE).to_filename(f"{bold}.nii.gz")
        Path(f"{bold}.json").write_text(json.dumps({"RepetitionTime": TR}))
    description = {"Name": "Simulated", "BIDSVersion": "1.9.0"}
    (root / "dataset_description.json").write_text(json.dumps(description))
    description |= {"DatasetType": "derivative", "GeneratedBy": [{"Name": "fMRIPrep"}]}
    (derivative / "dataset_description.json").write_text(json.dumps(description))


def main(archive):
    with tempfile.TemporaryDirectory(prefix="study") as folder:

        def run(*words):
            command = [sys.executable, "-m", "bids_painpredict", "bids", *words, "--no-report"]
            subprocess.run(command, cwd=folder, check=True)

        write_dataset(Path(folder) / "bids")
        for task, design in (("tonic", "continuous"), ("phasic", "trials")):
            atlas = "--atlas", "bids/code/toy_dseg.nii.gz"
            run("out", "participant", "--task", task, "--design", design, *atlas)
            run("out", "group", "--task", task)
            model = f"out/group/task-{task}_desc-main_model.npz"
            run("applied", "participant", "--task", task, "--apply-model", model)
        shutil.make_archive(str(Path(archive).with_suffix("")), "zip", folder)


if __name__ == "__main__":
    main(sys.argv[1])
