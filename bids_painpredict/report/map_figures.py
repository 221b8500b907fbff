"""Maps over the template, as slices and in the viewer."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bids_painpredict.report import brains, canvas
from bids_painpredict.report.canvas import MARGIN, WIDE, Figure, Sheet
from bids_painpredict.report.voxel_maps import VoxelMap
from bids_painpredict.report.words import amount

# Blue against yellow, each growing lighter away from zero.
SIGNED = canvas.LinearSegmentedColormap.from_list(
    "signed",
    [
        *[(0, "#D8F4FF"), (0.25, canvas.SKY), (0.499, "#0050C8")],
        *[(0.501, canvas.RED), (0.75, canvas.ORANGE), (1, canvas.YELLOW)],
    ],
)
FAINT = 0.18  # the opacity of a voxel that fails its test
TESTED = "#2BD99F"
CUTS = 6


def maps_figure(title: str, subtitle: str, maps: Sequence[VoxelMap]) -> Figure:
    step = brains.HEIGHT + 0.3
    sheet = Sheet(step * len(maps), title, subtitle, {"edge of the voxels examined": TESTED})
    for index, each in enumerate(maps):
        limit, top = float(np.abs(each.values).max()) or 1, 0.24 + index * step
        shades, style = each.values / limit, {"cmap": SIGNED, "vmin": -1, "vmax": 1}
        overlays = [
            brains.Overlay(each.volume(shades * ~each.passed), style | {"transparency": FAINT}),
            brains.outline(each.volume(each.tested), TESTED),
            brains.Overlay(each.volume(shades * each.passed), style),
        ]
        cuts = brains.cuts_through(each.volume(_focus(each)), CUTS, each.axial_cuts(CUTS))
        picture = brains.slices(cuts, _anatomy(each), overlays, WIDE - 2 * MARGIN)
        label = f"{each.label}: {each.passed.sum():,} of {each.tested.sum():,} {each.outcome}"
        sheet.picture(MARGIN, top, brains.HEIGHT, picture, label)
        if each.values.any():
            _scale(sheet, top - 0.14, each, limit)
    return sheet.figure


def viewer(shown: VoxelMap) -> str:
    """The voxels that pass or, if none does, all of them. The colours are the figure's."""
    values = shown.values * shown.passed if shown.passed.any() else shown.values
    start = shown.peaks[["x", "y", "z"]].iloc[0].tolist() if shown.passed.any() else None
    limit = float(np.abs(shown.values).max())
    # nilearn hides all that is under a millionth, and weights can be smaller still.
    style: dict[str, Any] = {"cmap": SIGNED, "vmax": limit, "threshold": 1e-6 * limit}
    style["opacity"] = 1 if shown.passed.any() else 2 * FAINT
    return brains.viewer(shown.volume(values), _anatomy(shown), start, **style)


def _focus(shown: VoxelMap) -> Any:
    return shown.passed if shown.passed.any() else np.abs(shown.values) > 0


def _anatomy(shown: VoxelMap) -> brains.Volume:
    atlas = shown.atlas.grid
    return brains.anatomy_for(atlas.space, (1.0 + (atlas.labels > 0), atlas.affine))


def _scale(sheet: Sheet, top: float, shown: VoxelMap, limit: float) -> None:
    low, high = -float((shown.values < 0).any()), float((shown.values > 0).any())
    # The scale jumps at zero, so its ends are left out.
    colours = SIGNED(0.5 + 0.5 * np.linspace(low, high, 130)[1:-1])
    sheet.picture(WIDE - 1.7, top, 0.08, np.repeat(colours[None], 10, axis=0))
    sheet.text(WIDE - 1.75, top + 0.045, amount(limit * low), ha="right")
    sheet.text(WIDE - 0.62, top + 0.045, amount(limit * high))
