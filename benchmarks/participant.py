"""Time and peak memory of the participant level, printed as Markdown rows.

    python -m benchmarks.participant [speed] [startup] [long] [betas] [comparability]

speed          the whole command, which stores the whole brain too, against a script that runs
               nilearn's NiftiLabelsMasker on the 40 regions alone
startup        one participant of a dataset of 1,000, against a dataset of one; and finding all
long           3,000 volumes against 300
betas          single-trial betas, against a NumPy script with one linear model for each trial
comparability  the check of units, outliers and masks, against a NumPy script

`startup` and `long` run only when they are named.
"""

import json
import os
import shutil
import sys
import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
from isal import igzip
from nibabel.processing import resample_from_to

from benchmarks.common import measure
from bids_painpredict.cli.main import parse
from bids_painpredict.inputs.scans.atlases import whole_brain_atlas
from bids_painpredict.outputs.cohort import cohort_without_scans
from bids_painpredict.signals.denoising import MOTION, drift_terms
from bids_painpredict.signals.single_trials import canonical_responses, estimators
from bids_painpredict.study import Study
from bids_painpredict.study.runs import EventKind
from bids_painpredict.study.spaces import DATA
from bids_painpredict.workflows.comparability import made_comparable

SPACE = "MNI152NLin2009cAsym"
ATLAS = DATA / f"tpl-{SPACE}_atlas-Pain40_dseg.nii.gz"
BRAIN = DATA / f"tpl-{SPACE}_atlas-brain_dseg.nii.gz"
MASKER = """
import sys, numpy
from nilearn.maskers import NiftiLabelsMasker
numpy.save(sys.argv[3], NiftiLabelsMasker(sys.argv[1], standardize=None).fit_transform(sys.argv[2]))
"""
FINDER = """
import sys
from bids_painpredict.cli.main import parse
from bids_painpredict.extraction.input_choice import find_input
from bids_painpredict.workflows.participant_level import run_options
_, settings = parse([sys.argv[1], sys.argv[1] + "-out", "participant"])
options = run_options(settings, None, for_model=False)
source = find_input(settings.bids_dir, settings.output_dir, settings.selection, options)
assert len(source.runs) == 1000
"""


def participant(bids, *options):
    out = bids.with_name("out")
    shutil.rmtree(out, ignore_errors=True)
    return measure("-m", "bids_painpredict", bids, out, "participant", "--no-report", *options)


def write_study(bids, count, step=1, masked=False):
    """One fMRIPrep run of float32 noise on the atlas's grid, or on every `step`-th voxel of it."""
    shutil.rmtree(bids, ignore_errors=True)
    raw, derived = bids / "sub-0001/func", bids / "derivatives/fmriprep/sub-0001/func"
    raw.mkdir(parents=True)
    derived.mkdir(parents=True)
    (bids / "dataset_description.json").write_text('{"Name": "Noise", "BIDSVersion": "1.10.0"}')
    (bids / "task-pain_bold.json").write_text(json.dumps({"RepetitionTime": 2}))
    rng, name = np.random.default_rng(0), "sub-0001_task-pain"
    rating = 50 + 50 * np.sin(np.arange(count) / 30)
    events = pd.DataFrame({"onset": 2 * np.arange(count), "duration": 2, "vas": rating})
    events.to_csv(raw / f"{name}_events.tsv", sep="\t", index=False)
    motion = pd.DataFrame(rng.normal(0, 0.01, (count, 6)), columns=list(MOTION))
    motion.to_csv(derived / f"{name}_desc-confounds_timeseries.tsv", sep="\t", index=False)
    atlas = nib.load(ATLAS).slicer[::step, ::step, ::step]
    brain = resample_from_to(nib.load(BRAIN), atlas, order=0)
    inside = (brain.get_fdata() + atlas.get_fdata() > 0).T | (not masked)
    header = nib.Nifti1Header()
    header.set_data_shape((*brain.shape, count))
    header.set_sform(brain.affine)
    header.set_data_offset(352)
    bold = derived / f"{name}_space-{SPACE}_desc-preproc_bold.nii.gz"
    with igzip.open(bold, "wb", compresslevel=1) as file:
        file.write(header.binaryblock + bytes(4))
        for value in rating.astype(np.float32):
            noise = 10 * rng.standard_normal(inside.shape, np.float32)
            file.write(np.ascontiguousarray((1000 + value / 5 + noise) * inside).tobytes())
    return bold


def with_cpu(command, *arguments):
    """The command's seconds and peak megabytes, and its CPU seconds over all threads."""
    before = sum(os.times()[2:4])
    return *command(*arguments), sum(os.times()[2:4]) - before


def speed(folder):
    for masked, data in ((False, "signal in every voxel"), (True, "zero outside the brain")):
        bold = write_study(folder / "bids", 300, masked=masked)
        wall, memory, cpu = with_cpu(measure, "-c", MASKER, ATLAS, bold, folder / "nilearn.npy")
        print(
            f"| NiftiLabelsMasker, 300 volumes at 2 mm, {data} | {wall:.1f} s, {cpu:.1f} s of CPU "
            f"| {memory:.0f} MB |"
        )
        for options in ("", "--smoothing-fwhm 6"):
            ours, peak, our_cpu = with_cpu(participant, folder / "bids", *options.split())
            assert any(folder.rglob("*_brain.npy"))
            print(
                f"| The participant command, with the whole brain{options and f', `{options}`'} | "
                f"{ours:.1f} s ({wall / ours:.1f}x faster), {our_cpu:.1f} s of CPU "
                f"({cpu / our_cpu:.1f}x) | {peak:.0f} MB (1/{memory / peak:.1f}) |"
            )
        participant(folder / "bids", "--denoise", "none")  # the masker's means are raw
        regions = pd.read_csv(next(folder.rglob("*desc-regions_timeseries.tsv")), sep="\t")
        np.testing.assert_allclose(regions, np.load(folder / "nilearn.npy"), rtol=1e-5)


def startup(folder):
    bids = folder / "bids"
    write_study(bids, 30, step=4)
    alone = min(participant(bids, "--participant-label", "0001") for _ in range(3))
    for path in [path for path in bids.rglob("sub-0001_*") if path.is_file()]:
        for index in range(2, 1001):
            twin = bids / str(path.relative_to(bids)).replace("sub-0001", f"sub-{index:04}")
            twin.parent.mkdir(parents=True, exist_ok=True)
            twin.hardlink_to(path)
    among = min(participant(bids, "--participant-label", "0777") for _ in range(3))
    print(f"| One participant of one | {alone[0]:.2f} s | {alone[1]:.0f} MB |")
    print(
        f"| One participant of 1,000 | {among[0]:.2f} s ({among[0] - alone[0]:+.2f} s) | "
        f"{among[1]:.0f} MB |"
    )
    seconds, memory = measure("-c", FINDER, bids)
    print(f"| Finding the runs of all 1,000 | {seconds:.1f} s | {memory:.0f} MB |")


def long(folder):
    voxels = np.count_nonzero(nib.load(ATLAS).dataobj)
    for count in (300, 3000):
        write_study(folder / "bids", count, step=2, masked=True)
        seconds, memory = participant(folder / "bids")
        print(
            f"| {count:,} volumes at 4 mm | {seconds:.1f} s | {memory:.0f} MB, of which the "
            f"atlas's {voxels:,} voxels take {4e-6 * voxels * count:.0f} MB |"
        )


def cpu_seconds(function, *arguments):
    """The least of three calls, and the result."""
    seconds = []
    for _ in range(3):
        start = time.process_time()
        result = function(*arguments)
        seconds.append(time.process_time() - start)
    return min(seconds), result


def against_script(case, ours, script):
    print(f"| {case} | {ours:.3f} s of CPU; a script {script:.3f} s ({script / ours:.1f}x) | |")


def bare_run(name, volumes, **fields):
    blank = cohort_without_scans([name]).study.runs[0]
    return replace(blank, kept=np.ones(volumes, bool), **fields)


def betas_by_hand(run, voxels):
    """Least squares separate, with one pseudo-inverse for each trial and one product for all."""
    responses = canonical_responses(run.times, *run.events.T[:2])
    trials, ratings = responses[:, ::2], responses[:, 1::2]
    slow = np.column_stack([np.ones(len(run.kept)), drift_terms(len(run.kept), run.tr)])
    weights = []
    for trial, rating in zip(trials.T, ratings.T, strict=True):
        others = trials.sum(axis=1) - trial, ratings.sum(axis=1) - rating
        weights.append(np.linalg.pinv(np.column_stack([trial, rating, *others, slow]))[0])
    return np.array(weights, np.float32) @ voxels


def our_betas(run, voxels):
    return estimators(replace(run)).trials.astype(np.float32) @ voxels  # a copy is not cached


def betas(_):
    rng = np.random.default_rng(0)
    for trials in (40, 400):
        onsets = 8 * np.arange(trials) + rng.uniform(0, 2, trials)
        pairs = [[(t, 0.5, EventKind.TRIAL), (t + 3, 2, EventKind.RATING)] for t in onsets]
        samples, volumes = pd.DataFrame({"onset": onsets, "duration": 0.5}), 4 * trials + 15
        run = bare_run("sub-1", volumes, tr=2.0, samples=samples, events=np.vstack(pairs))
        voxels = rng.standard_normal((volumes, 30_000), np.float32)
        ours, result = cpu_seconds(our_betas, run, voxels)
        script, expected = cpu_seconds(betas_by_hand, run, voxels)
        np.testing.assert_allclose(result, expected, atol=1e-3)
        against_script(f"Betas of {trials} trials and 30,000 voxels", ours, script)


def comparability_by_hand(paths):
    """Each image's size, and the voxels that all people have."""
    sizes, masks = [], []
    for voxels in map(np.load, paths):
        present = voxels != 0
        sizes.append(np.sqrt(np.einsum("ij,ij->j", voxels, voxels) / present.sum(axis=0)))
        masks.append(present.all(axis=1))
    return np.concatenate(sizes) / np.median(sizes), np.all(masks, axis=0)


def comparability(folder):
    rng, atlas = np.random.default_rng(0), whole_brain_atlas(SPACE)
    settings, runs, paths = parse([str(folder), str(folder), "group"])[1], [], []
    for people in (20, 200):
        for person in range(len(runs), people):
            paths.append(folder / f"{person}.npy")
            np.save(paths[-1], rng.standard_normal((len(atlas.voxel_regions), 12), np.float32))
            voxels = partial(np.load, paths[-1], mmap_mode="r")
            fields = {"design": "images", "tr": None, "atlas": atlas, "voxels": voxels}
            runs.append(bare_run(f"sub-{person}", 12, **fields))
        cohort = replace(cohort_without_scans(["sub-1"]), study=Study(runs))
        ours = cpu_seconds(made_comparable, cohort, settings)[0]
        script = cpu_seconds(comparability_by_hand, paths)[0]
        against_script(f"Comparing {people} people of 12 images", ours, script)


if __name__ == "__main__":
    parts = {"speed": speed, "startup": startup, "long": long}
    parts |= {"betas": betas, "comparability": comparability}
    print("| Case | Time | Peak memory |\n|---|---|---|")
    for name in sys.argv[1:] or ["speed", "betas", "comparability"]:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](Path(scratch))
