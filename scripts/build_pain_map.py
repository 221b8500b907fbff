"""Rebuild the open pain signature in bids_painpredict/data.

python scripts/build_pain_map.py FOLDER

FOLDER holds NeuroQuery's neuroquery_coordinates.tsv.gz (id, x, y, z), neuroquery_titles.tsv.gz
(id, title) and neuroquery_LICENSE, and the effect sizes of the 21 pain studies of NeuroVault's
collection 1425 as pain21_effect_sizes.nii.gz, with a volume for each study.
"""

import argparse
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
from nilearn.image import resample_to_img
from scipy import ndimage
from scipy.spatial import KDTree

from bids_painpredict.outputs.writing import atomic, write_json, write_text

DATA = Path(__file__).resolve().parents[1] / "bids_painpredict" / "data"
SPACES = ("MNI152NLin2009cAsym", "MNI152NLin6Asym")
RADIUS_MM = 8.0
PAIN_IN_TITLE = r"\bpain(?:ful)?\b"
# The largest weight is stored as this integer: finer steps add only to the file's size.
STORED_STEPS = 1000
# By PubMed ID. The map is tested on these studies' people.
LEFT_OUT = {
    21444827: "Kross et al. 2011, PNAS 108:6270, whose people are those of Woo et al. 2014",
    25562688: "Woo et al. 2015, PLoS Biol 13:e1002036, which is OpenNeuro's ds000140",
}
METHOD = (
    "The mean of three maps, each centred over the brain and scaled to length 1: the share of "
    f"NeuroQuery's studies with 'pain' or 'painful' in the title that report a peak within "
    f"{RADIUS_MM:g} mm; that share less the share of all its studies; and the mean effect size of "
    "21 pain studies. The sources name no particular MNI template, so their coordinates are "
    "taken as they are in both spaces."
)
CREDITS = [
    "Dockès et al. 2020, NeuroQuery, comprehensive meta-analysis of human brain mapping, "
    "eLife 9:e53385 (BSD-3-Clause)",
    "Maumet et al. 2016, Sharing brain mapping statistical results with the neuroimaging data "
    "model, Sci Data 3:160102; NeuroVault collection 1425, through simonvandekar/pain21 (CC0)",
]
NOTICE = """\
The desc-pain_statmap files are computed in part from the peak coordinates and titles of
NeuroQuery (Dockès et al. 2020, eLife 9:e53385), which come with this notice.

"""


def brain_mask(space: str) -> nib.Nifti1Image:
    """The bundled brain mask, on the 2 mm grid of the bundled regions."""
    halves = nib.load(DATA / f"tpl-{space}_atlas-brain_dseg.nii.gz")
    grid = nib.load(DATA / f"tpl-{space}_atlas-Pain40_dseg.nii.gz")
    brain, to_halves = 1.0 * (halves.get_fdata() > 0), np.linalg.solve(halves.affine, grid.affine)
    inside = ndimage.affine_transform(brain, to_halves, output_shape=grid.shape, order=1) >= 0.5
    return nib.Nifti1Image(inside.astype(np.uint8), grid.affine)


def share_reporting(peaks: pd.DataFrame, voxels: KDTree) -> np.ndarray:
    """For each voxel, the share of the studies that have a peak within RADIUS_MM."""
    counts, studies = np.zeros(voxels.n), peaks.groupby("id")
    for _, study in studies:
        near = voxels.query_ball_point(study[["x", "y", "z"]], RADIUS_MM, return_sorted=False)
        # An index that occurs twice adds 1, so a study counts once.
        counts[np.concatenate(near).astype(int)] += 1
    return counts / studies.ngroups


def standardised(values: np.ndarray) -> np.ndarray:
    centred = values - values.mean()
    return centred / np.linalg.norm(centred)


def pain_map(
    mask: nib.Nifti1Image, peaks: pd.DataFrame, pain_peaks: pd.DataFrame, effects: nib.Nifti1Image
) -> np.ndarray:
    """The signature as a volume, with zeros outside the mask."""
    inside = mask.get_fdata() > 0
    voxels = KDTree(nib.affines.apply_affine(mask.affine, np.argwhere(inside)))
    in_pain, in_all = share_reporting(pain_peaks, voxels), share_reporting(peaks, voxels)
    mean_effect = nib.Nifti1Image(effects.get_fdata().mean(axis=3), effects.affine)
    effect = resample_to_img(mean_effect, mask, "linear").get_fdata()[inside]
    volume = np.zeros(mask.shape)
    volume[inside] = np.mean([standardised(m) for m in (in_pain, in_pain - in_all, effect)], axis=0)
    return volume


def write_compactly(path: Path, volume: np.ndarray, affine: np.ndarray) -> None:
    """Write integers and a slope, with no intercept, so that zero stays zero."""
    step = np.abs(volume).max() / STORED_STEPS
    image = nib.Nifti1Image(np.rint(volume / step).astype(np.int16), affine)
    image.header.set_slope_inter(step, 0)
    image.header.set_xyzt_units("mm")
    image.set_sform(affine, "mni")
    with atomic(path) as partial:
        image.to_filename(partial)


def build(folder: Path) -> None:
    peaks = pd.read_csv(folder / "neuroquery_coordinates.tsv.gz", sep="\t")
    peaks = peaks[~peaks["id"].isin(LEFT_OUT)]
    titles = pd.read_csv(folder / "neuroquery_titles.tsv.gz", sep="\t")
    about_pain = titles["title"].str.contains(PAIN_IN_TITLE, case=False, na=False)
    pain_peaks = peaks[peaks["id"].isin(titles["id"][about_pain])]
    effects = nib.load(folder / "pain21_effect_sizes.nii.gz")
    for space in SPACES:
        mask = brain_mask(space)
        volume = pain_map(mask, peaks, pain_peaks, effects)
        write_compactly(DATA / f"tpl-{space}_desc-pain_statmap.nii.gz", volume, mask.affine)
    sidecar = {
        "Name": "An open pain signature, from published studies",
        "Method": METHOD,
        "Studies": {
            "NeuroQuery": peaks["id"].nunique(),
            "NeuroQueryPain": pain_peaks["id"].nunique(),
            "EffectSizeMaps": effects.shape[3],
        },
        "StudiesLeftOut": [
            {"PMID": pmid, "Study": study, "InNeuroQuery": pmid in titles["id"].to_numpy()}
            for pmid, study in LEFT_OUT.items()
        ],
        "Credits": CREDITS,
        "License": "See LICENSE-NeuroQuery.txt, and LICENSE-ICBM152.txt for the brain mask",
    }
    write_json(DATA / "desc-pain_statmap.json", sidecar)
    licence = (folder / "neuroquery_LICENSE").read_text(encoding="utf-8")
    write_text(DATA / "LICENSE-NeuroQuery.txt", NOTICE + licence)


def main() -> None:
    parser = argparse.ArgumentParser(description="Rebuild the bundled pain signature.")
    parser.add_argument("folder", type=Path, help="NeuroQuery's tables and the 21 effect sizes")
    build(parser.parse_args().folder)


if __name__ == "__main__":
    main()
