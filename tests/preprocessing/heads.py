"""Simulated raw scans with known motion and misalignment.

The anatomy is nilearn's symmetric ICBM 2009a, so it is near the bundled template but not the same.
"""

import json
from functools import cache
from importlib.resources import files

import nibabel as nib
import numpy as np
import pandas as pd
from nibabel.affines import apply_affine, from_matvec
from nibabel.eulerangles import euler2mat
from scipy import ndimage

from bids_painpredict.preprocessing.volume import Volume

SPACE = "MNI152NLin2009cAsym"
SLAB_CENTRE = np.array([0, -18, 26])
TR = 4.0


@cache
def atlas():
    image = nib.load(files("bids_painpredict") / "data" / f"tpl-{SPACE}_atlas-Pain40_dseg.nii.gz")
    return Volume(np.asarray(image.dataobj), image.affine)


@cache
def brain(contrast):
    """At 2 mm, with room for a scalp: "t1" has one, "bold" is inverted and "flat" is uniform."""
    image = nib.load(
        files("nilearn.datasets") / "data" / "mni_icbm152_t1_tal_nlin_sym_09a_converted.nii.gz"
    )
    t1 = np.pad(image.get_fdata(dtype=np.float32)[::2, ::2, ::2], 8)
    t1 /= t1.max()
    inside = t1 > 0.2
    data = inside * (1.4 - t1 if contrast == "bold" else 0.7)
    if contrast == "t1":
        outside_mm = 2 * ndimage.distance_transform_edt(~inside)
        data = t1 + ((outside_mm > 7) & (outside_mm < 14))
    return Volume(
        1000 * data.astype(np.float32), image.affine @ from_matvec(2 * np.eye(3), [-16] * 3)
    )


def move(shift=(0, 0, 0), degrees=(0, 0, 0), scale=(1, 1, 1), about=SLAB_CENTRE):
    linear = euler2mat(*np.radians(degrees)[::-1]) @ np.diag(scale)
    return from_matvec(linear, about - linear @ about + shift)


def grid(shape, zooms, centre):
    zooms = np.array(zooms, float)
    return shape, from_matvec(np.diag(zooms), centre - zooms * (np.array(shape) - 1) / 2)


def slab(pose):
    """The paper's field of view, placed over a head in `pose`."""
    return grid((64, 64, 24), (-3.75, 3.75, 4), apply_affine(pose, SLAB_CENTRE))


def scan(head, pose, view, noise=0.0, rng=None):
    """The image of `head` whose points have been moved by `pose`."""
    shape, affine = view
    to_head = np.linalg.inv(pose @ head.affine) @ affine
    data = ndimage.affine_transform(head.data, to_head, output_shape=shape, order=1)
    data += noise * (rng or np.random.default_rng(0)).standard_normal(shape, np.float32)
    return Volume(data, affine)


def t1w(pose, mm=2.5):
    shape = tuple(int(size / mm) for size in (200, 250, 250))
    return scan(brain("t1"), pose, grid(shape, [mm] * 3, apply_affine(pose, (0, -18, -10))), 10)


def wander(count, rng, mm=1.0, degrees=1.0):
    """A random walk with a jolt half-way, that starts at rest and peaks at the given sizes."""
    steps = rng.standard_normal((count, 6))
    steps[0], steps[count // 2] = 0, np.sqrt(count) * steps[count // 2]
    walk = np.cumsum(steps, axis=0)
    return walk / np.abs(walk).max(axis=0) * np.repeat([mm, degrees], 3)


def error_mm(found, true):
    """How far apart two transforms of the template put each voxel of the atlas."""
    points = atlas().points(atlas().data > 0)
    return np.linalg.norm(apply_affine(found, points) - apply_affine(true, points), axis=1)


def save(path, data, affine):
    path.parent.mkdir(parents=True, exist_ok=True)
    whole = data if data.dtype == np.int16 else np.rint(data).astype(np.int16)
    nib.Nifti1Image(whole, affine).to_filename(path)


def write_run(root, stem, volumes, ratings):
    """A raw run with a rating for each volume. `stem` starts with the participant."""
    folder = root / stem.split("_")[0] / "func"
    save(folder / f"{stem}_bold.nii.gz", np.stack([v.data for v in volumes], -1), volumes[0].affine)
    events = {"onset": TR * np.arange(len(ratings)), "duration": TR, "rating": ratings}
    pd.DataFrame(events).to_csv(folder / f"{stem}_events.tsv", sep="\t", index=False)
    (root / "task-pain_bold.json").write_text(json.dumps({"RepetitionTime": TR}))
    (root / "dataset_description.json").write_text('{"Name": "Heads", "BIDSVersion": "1.10.0"}')
