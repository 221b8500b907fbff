"""Accuracy and speed of the built-in preprocessing, as Markdown rows.

python -m benchmarks.preprocessing
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import ndimage

from bids_painpredict.preprocessing.anatomy import register_anatomy
from bids_painpredict.preprocessing.motion import PARAMETERS, estimate_motion
from bids_painpredict.preprocessing.normalization import register_bold
from bids_painpredict.preprocessing.volume import Volume
from tests.preprocessing import heads

PEOPLE, VOLUMES = 7, 300
ACTIVE_REGIONS = [14, 18, 21, 30, 32, 34, 36, 38]
SIGNAL, DRIFT, NOISE = 0.02, 0.006, 7.0  # the brain's intensity is about 700


def random_pose(rng):
    return heads.move(rng.uniform(-30, 30, 3), rng.uniform(-15, 15, 3), rng.uniform(0.85, 1, 3))


def nudged(pose, rng):
    """Where the head lies in a later scan."""
    return heads.move(rng.uniform(-5, 5, 3), rng.uniform(-5, 5, 3)) @ pose


def row(what, target, measured):
    print(f"| {what} | {target} | {measured} |", flush=True)


def motion_error(rng):
    poses = [heads.move(step[:3], step[3:]) for step in heads.wander(100, rng, 3, 3)]
    view = heads.slab(np.eye(4))
    volumes = (heads.scan(heads.brain("bold"), pose, view, NOISE, rng).data for pose in poses)
    found = estimate_motion(volumes, view[1]).transforms
    return np.array([heads.error_mm(*pair) for pair in zip(found, poses, strict=True)])


def registration_errors(rng):
    """The errors through a T1w, and without one."""
    in_t1w = random_pose(rng)
    pose = nudged(in_t1w, rng)
    bold = heads.scan(heads.brain("bold"), pose, heads.slab(pose), NOISE, rng)
    routes = (register_anatomy(heads.t1w(in_t1w)), None)
    return [heads.error_mm(register_bold(bold, route).from_template, pose) for route in routes]


def episode(rng):
    onset, rise, fall = rng.uniform([30, 15, 60], [110, 40, 140])
    return np.interp(np.arange(VOLUMES), np.cumsum([onset, rise, fall]), [0, 1, 0])


def brain_over_time(pain, rng):
    """Yield the brain at each volume, with its response to pain and a smooth, slow drift."""
    brain = heads.brain("bold")
    regions = Volume(np.isin(heads.atlas().data, ACTIVE_REGIONS).astype("f4"), heads.atlas().affine)
    active = heads.scan(regions, np.eye(4), (brain.data.shape, brain.affine)).data
    fields = ndimage.gaussian_filter(rng.standard_normal((3, *active.shape), "f4"), (0, 6, 6, 6))
    maps = brain.data * np.array([SIGNAL * active, *(DRIFT * fields / fields.std())])
    drifts = np.cos(np.outer(np.linspace(0, np.pi, VOLUMES), [1, 2, 3])) * np.sqrt(2 / 3)
    for weights in np.column_stack([pain, drifts]).astype("f4"):
        yield Volume(brain.data + np.tensordot(weights, maps, 1), brain.affine)


def write_twins(root: Path, person: str, rng):
    """One person's raw scans, and a derivative of the same brain held still in the template."""
    in_t1w, pain, walk = random_pose(rng), episode(rng), heads.wander(VOLUMES, rng)
    pose, still = nudged(in_t1w, rng), np.eye(4)
    raw, aligned = [], []
    for brain, step in zip(brain_over_time(pain, rng), walk, strict=True):
        moved = heads.move(step[:3], step[3:]) @ pose
        raw.append(heads.scan(brain, moved, heads.slab(pose), NOISE, rng))
        aligned.append(heads.scan(brain, still, heads.slab(still), NOISE, rng).data)
    heads.write_run(root / "raw", f"{person}_task-pain", raw, 100 * pain)
    t1w = heads.t1w(in_t1w, mm=1)
    heads.save(root / "raw" / person / "anat" / f"{person}_T1w.nii.gz", t1w.data, t1w.affine)
    prefix = root / "aligned" / person / "func" / f"{person}_task-pain"
    bold = Path(f"{prefix}_space-{heads.SPACE}_desc-preproc_bold.nii.gz")
    heads.save(bold, np.stack(aligned, -1), heads.slab(still)[1])
    confounds = pd.DataFrame(np.hstack([walk[:, :3], np.radians(walk[:, 3:])]), columns=PARAMETERS)
    confounds.to_csv(f"{prefix}_desc-confounds_timeseries.tsv", sep="\t", index=False)


def analyse(root: Path, name: str, *options) -> tuple[float, float]:
    """The participant level's seconds per person, and the mean held-out r."""
    command = [sys.executable, "-m", "bids_painpredict", root / "raw", root / name]
    options = (*options, "--no-report", "--nprocs", "2")
    start = time.perf_counter()
    subprocess.run([*command, "participant", *options], check=True, capture_output=True)
    seconds = (time.perf_counter() - start) / PEOPLE
    subprocess.run([*command, "group", *options], check=True, capture_output=True)
    metrics = pd.read_table(root / name / "group" / "task-pain_desc-main_metrics.tsv")
    held_out = metrics.query(
        "split == 'test' and features == 'clusters' and machine == 'nu-method'"
    )
    return seconds, held_out["pearson_r"].mean()


def compare_twins(root: Path):
    # With no regression, the comparison is of the resampling alone.
    for strategy in ("motion-whitened", "motion", "none"):
        options = ("--denoise", strategy)
        seconds, raw_r = analyse(root, f"raw-{strategy}", *options)
        _, twin_r = analyse(root, f"twin-{strategy}", *options, "--derivatives", root / "aligned")
        what = f"Held-out r, raw against aligned, `--denoise {strategy}`"
        row(what, "within 0.05", f"{raw_r:.3f} against {twin_r:.3f}")
    row("300 raw volumes of 64 x 64 x 24 with a 1 mm T1w", "< 120 s", f"{seconds:.1f} s")


def main():
    rng = np.random.default_rng(0)
    print("| What | Target | Measured |\n|---|---|---|")
    through_t1w, direct = np.swapaxes([registration_errors(rng) for _ in range(5)], 0, 1)
    for what, target, errors in (
        ("Motion of up to 3 mm and 3 degrees", 0.2, motion_error(rng)),
        ("Misalignment, through a T1w", 2, through_t1w),
        ("Misalignment, with no T1w", 2, direct),
    ):
        measured = f"mean {errors.mean():.2f} mm, worst {errors.max():.2f} mm"
        row(f"{what}: error inside the atlas", f"<= {target} mm", measured)
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        for person in range(1, PEOPLE + 1):
            write_twins(root, f"sub-{person:02}", rng)
        compare_twins(root)


if __name__ == "__main__":
    main()
