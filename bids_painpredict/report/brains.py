"""Rows of brain slices, drawn by nilearn. Left is on the left."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import ListedColormap
from nibabel import Nifti1Image
from nilearn import image, plotting

from bids_painpredict.inputs.scans.atlases import DATA
from bids_painpredict.inputs.scans.images import read_volume
from bids_painpredict.report.canvas import Figure
from bids_painpredict.study import Array

Volume = tuple[Array, Array]  # values and affine
Cuts = dict[str, list[float]]  # the coordinates along each axis
HEIGHT, DPI = 1.4, 160  # of a row, in inches


@dataclass(frozen=True)
class Overlay:
    """Values to paint over the anatomy, with nilearn's options. Zeros stay unpainted."""

    volume: Volume
    style: dict[str, Any] = field(default_factory=dict)
    as_outline: bool = False


def tint(mask: Volume, colour: str, opacity: float = 1.0) -> Overlay:
    return Overlay(
        mask, {"cmap": ListedColormap([colour]), "vmin": 0, "vmax": 1, "transparency": opacity}
    )


def outline(mask: Volume, colour: str) -> Overlay:
    return Overlay(mask, {"colors": colour, "levels": [0.5], "linewidths": 0.5}, as_outline=True)


@lru_cache
def bundled(ending: str = "T1w") -> Volume:
    return read_volume(DATA / f"tpl-MNI152NLin2009cAsym_{ending}.nii.gz")


def is_mni(space: str | None) -> bool:
    return str(space).startswith(("MNI152", "IXI549"))


def as_image(volume: Volume) -> Nifti1Image:
    """Along the world's axes. Left to itself, nilearn would blur the labels of an oblique grid."""
    values = np.nan_to_num(volume[0].astype(np.float32), posinf=0, neginf=0)
    return image.reorder_img(Nifti1Image(values, volume[1]), resample="nearest")


def cuts_through(focus: Volume, axial: int = 4) -> Cuts:
    """Axial cuts where `focus` weighs most, then a coronal and a sagittal one."""
    weights = as_image(focus if focus[0].any() else (np.ones(focus[0].shape), focus[1]))
    if min(weights.shape) < 3:
        thin = int(np.argmin(weights.shape))
        return {"xyz"[thin]: [float(weights.affine[thin, 3])]}
    counts = {"z": axial, "y": 1, "x": 1}
    return {axis: plotting.find_cut_slices(weights, axis, n).tolist() for axis, n in counts.items()}


def slices(cuts: Cuts, anatomy: Volume, overlays: Sequence[Overlay], width: float) -> Array:
    """A row as one RGB picture, which spares drawing each slice again for every file format."""
    row = Figure((width, HEIGHT), DPI, facecolor="black")
    background = as_image(anatomy)
    if (brightest := np.percentile(background.get_fdata(), 99.5)) > 0:
        background = image.crop_img(background)
    layers = [(as_image(each.volume), each) for each in overlays if each.volume[0].any()]
    # A sagittal cut is wider than the others.
    shares = np.array([len(places) * (1.25 if a == "x" else 1) for a, places in cuts.items()])
    edges = np.append(0, shares.cumsum() / shares.sum())
    for (axis, places), (left, right) in zip(cuts.items(), pairwise(edges), strict=True):
        display = plotting.plot_anat(
            background,
            display_mode=axis,
            cut_coords=places,
            axes=row.add_axes((left, 0, right - left, 1)),
            annotate=False,
            colorbar=False,
            black_bg=True,
            dim=False,
            vmax=1.25 * brightest or 1,
            interpolation="bilinear",
        )
        for layer, overlay in layers:
            add = display.add_contours if overlay.as_outline else display.add_overlay
            add(layer, **overlay.style)
        display.annotate(size=7)
    pixels, _ = FigureCanvasAgg(row).print_to_buffer()
    picture = np.frombuffer(pixels, np.uint8).reshape(round(HEIGHT * DPI), -1, 4)[..., :3]
    # Finer shades would add much to the size, and nothing to the eye.
    return picture // 6 * 6


def anatomy_for(space: str | None, own: Volume) -> Volume:
    """The template where the space allows it."""
    return bundled() if is_mni(space) else own
