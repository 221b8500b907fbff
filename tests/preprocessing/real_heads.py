"""The public heads, the faults that scanners add to them, and how well regions fit their labels."""

from importlib.resources import files

import nibabel as nib
import numpy as np
import pandas as pd

from bids_painpredict.preprocessing.volume import Volume
from tests.preprocessing import heads

# In the template: above the frontal sinus and the ear canals.
SINUSES = np.array([[0, 35, -20], [-50, -20, -28], [50, -20, -28]])


def load(path):
    """A 4D image gives its mean."""
    image = nib.load(path)
    data = image.get_fdata()
    return Volume.of_scan(data.mean(-1) if data.ndim == 4 else data, image.affine)


def raw_scan(public_data):
    folder = public_data / "raw-scan" / "sub-001"
    names = ("anat/sub-001_T1w.nii.gz", "func/sub-001_task-rest_bold.nii.gz")
    return [load(folder / name) for name in names]


def atlas_points():
    return heads.atlas().points(heads.atlas().data > 0)


def share_in_own_structure(t1w_path, points):
    """The mean over Pain40's regions, given where `atlas_points` lie in a labelled head."""
    table = files("bids_painpredict") / "data" / "atlas-Pain40_dseg.tsv"
    structures = pd.read_table(t1w_path.with_name("dseg.tsv"), index_col="name")["index"]
    own = structures[pd.read_table(table)["name"].str.extract("^(._[a-z]+)")[0]].to_numpy()
    regions = heads.atlas().data[heads.atlas().data > 0] - 1
    labels = load(t1w_path.with_name(t1w_path.name.replace("T1w", "dseg")))
    hits = labels.at(points, order=0) == own[regions]
    return np.mean(np.bincount(regions, hits) / np.bincount(regions))


def places(scan):
    return scan.points(np.ones(scan.data.shape, bool)).reshape(*scan.data.shape, 3)


def shaded(scan, axis, ratio):
    """One side of the head is `ratio` times as bright as the other."""
    along = places(scan)[..., axis]
    low, high = np.percentile(along[scan.foreground()], [1, 99])
    return Volume.of_scan(scan.data * ratio ** ((along - low) / (high - low)), scan.affine)


def with_dropout(scan, centres, share):
    distance = np.min([np.linalg.norm(places(scan) - centre, axis=-1) for centre in centres], 0)
    lost = distance < np.quantile(distance[scan.foreground()], share)
    return Volume.of_scan(np.where(lost, scan.data / 10, scan.data), scan.affine)


def as_mp2rage(t1w):
    """Air and bone become noise that spans the whole range of values."""
    top = np.percentile(t1w.data, 99.5)
    noise = np.random.default_rng(0).uniform(0, top, t1w.data.shape)
    return Volume.of_scan(np.where(t1w.data > top / 10, t1w.data, noise), t1w.affine)
