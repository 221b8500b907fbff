"""Where the signal is: maps over the template, and bars for regions or signals."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.colors import LinearSegmentedColormap

from bids_painpredict.report import brains
from bids_painpredict.report.canvas import (
    BLUE,
    GREY,
    INK,
    MARGIN,
    ORANGE,
    RED,
    SKY,
    WIDTH,
    YELLOW,
    Figure,
    Sheet,
    mark_circular,
    shortened,
)
from bids_painpredict.report.words import amount
from bids_painpredict.study import Array

# Blue against yellow, each growing lighter away from zero.
SIGNED = LinearSegmentedColormap.from_list(
    "signed",
    [(0, "#D8F4FF"), (0.25, SKY), (0.499, "#0050C8"), (0.501, RED), (0.75, ORANGE), (1, YELLOW)],
)
FAINT = 0.25  # the opacity of a voxel that fails its test
BARS_LEFT, BAR_HEIGHT = 1.9, 0.16


@dataclass(frozen=True)
class Layer:
    """One row of slices. Voxels that are zero are left unpainted."""

    label: str
    volume: brains.Volume
    passed: Array | None = None  # where a test holds; the other voxels are faint
    folds: int | None = None  # set for counts of folds, whose sign only picks the colour


def maps_figure(title: str, layers: Sequence[Layer], space: str | None) -> Figure:
    """The layers lie on one grid, and share their cuts."""
    affine, sizes = layers[0].volume[1], [np.abs(layer.volume[0]) for layer in layers]
    passed = [layer.passed for layer in layers if layer.passed is not None and layer.passed.any()]
    focus = np.sum(passed or [(size / (size.max() or 1)) ** 2 for size in sizes], axis=0)
    cuts = brains.cuts_through((focus, affine))
    anatomy = brains.anatomy_for(space, (np.ones(focus.shape), affine))
    step = brains.HEIGHT + 0.3
    sheet = Sheet(0.27 + step * len(layers), title)
    for index, (layer, size) in enumerate(zip(layers, sizes, strict=True)):
        limit, top = layer.folds or float(size.max()) or 1, 0.52 + index * step
        picture = brains.slices(cuts, anatomy, _overlays(layer, limit), WIDTH - 2 * MARGIN)
        sheet.picture(MARGIN, top, brains.HEIGHT, picture, layer.label)
        if size.any():
            _scale(sheet, top - 0.14, layer, limit)
    return sheet.figure


def _overlays(layer: Layer, limit: float) -> list[brains.Overlay]:
    values, affine = layer.volume
    style = {"cmap": SIGNED, "vmin": -1, "vmax": 1}
    if layer.passed is None:
        return [brains.Overlay((values / limit, affine), style)]
    return [
        brains.Overlay((values / limit, affine), style | {"transparency": FAINT}),
        brains.Overlay((values / limit * layer.passed, affine), style),
        brains.outline((layer.passed, affine), "black"),
    ]


def _scale(sheet: Sheet, top: float, layer: Layer, limit: float) -> None:
    values = layer.volume[0]
    low, high = -float((values < 0).any()), float((values > 0).any())
    ends = [amount(limit * low), amount(limit * high)]
    if layer.folds:
        low, high, ends = 0.0, low + high, ["0", f"{layer.folds} folds"]
    # The scale jumps at zero, so its ends are left out.
    colours = SIGNED(0.5 + 0.5 * np.linspace(low, high, 130)[1:-1])
    bar = sheet.axes(WIDTH - 1.75, top, 1.1, 0.08)
    bar.imshow(colours[None], aspect="auto", interpolation="none")
    bar.set_axis_off()
    sheet.text(WIDTH - 1.8, top + 0.045, ends[0], ha="right", size=6.5)
    sheet.text(WIDTH - 0.6, top + 0.045, ends[1], size=6.5)


@dataclass(frozen=True)
class Bars:
    """One panel, with a bar for each name."""

    label: str
    values: Array
    passed: Array | None = None  # where a test holds; the other bars are grey
    interval: tuple[Array, Array] | None = None
    start: float = 0.0


def bars_figure(
    title: str, names: Sequence[str], panels: Sequence[Bars], circular: bool = False
) -> Figure:
    height, step = BAR_HEIGHT * max(len(names), 2), (WIDTH - BARS_LEFT) / len(panels)
    sheet, places = Sheet(height + 0.85, title), np.arange(len(names))
    for place, name in enumerate(names):
        y = 0.35 + height * (place + 0.5) / len(names)
        sheet.text(BARS_LEFT - 0.08, y, shortened(name, 32), ha="right", size=7)
    for index, bars in enumerate(panels):
        axes = sheet.axes(BARS_LEFT + index * step, 0.35, step - 0.3, height)
        colours = [SKY] if bars.passed is None else np.where(bars.passed, BLUE, "#C8C8C8").tolist()
        axes.hlines(places, bars.start, bars.values, colors=colours, linewidth=7.5)
        if bars.interval:
            axes.hlines(places, *bars.interval, color=INK, linewidth=0.7)
        axes.axvline(bars.start, color=GREY, linewidth=0.6)
        axes.set(ylim=(len(names) - 0.5, -0.5), yticks=[], xlabel=bars.label)
        axes.spines["left"].set_visible(False)
        if circular:
            mark_circular(axes)
    return sheet.figure
