"""Bars for named things, such as regions or signals."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bids_painpredict.report import canvas
from bids_painpredict.report.canvas import Figure, Sheet, shortened
from bids_painpredict.study import Array

BAR_HEIGHT = 0.17


@dataclass(frozen=True)
class Bars:
    """One panel, with a bar for each name."""

    label: str
    values: Array
    passed: Array | None = None  # where a test holds; the other bars are grey
    interval: tuple[Array, Array] | None = None
    start: float = 0.0


def bars_figure(
    title: str, subtitle: str, names: Sequence[str], panels: Sequence[Bars], circular: bool = False
) -> Figure:
    names = [shortened(str(name), 40) for name in names]
    left, height = 0.2 + canvas.LETTER * max(map(len, names)), BAR_HEIGHT * max(len(names), 2)
    width = canvas.NARROW if len(panels) == 1 and left < 2 else canvas.WIDE
    sheet, step = Sheet(height + 0.5, title, subtitle, width=width), (width - left) / len(panels)
    places = np.arange(len(names))
    for place, name in enumerate(names):
        sheet.text(left - 0.08, 0.05 + height * (place + 0.5) / len(names), name, ha="right")
    for index, bars in enumerate(panels):
        axes = sheet.axes(left + index * step, 0.05, step - 0.25, height)
        colours = [canvas.SKY]
        if bars.passed is not None:
            colours = np.where(bars.passed, canvas.BLUE, "#C8C8C8").tolist()
        axes.hlines(places, bars.start, bars.values, colors=colours, linewidth=8)
        if bars.interval:
            axes.hlines(places, *bars.interval, color=canvas.INK, linewidth=0.7)
        axes.axvline(bars.start, color=canvas.GREY, linewidth=0.6)
        axes.set(ylim=(len(names) - 0.5, -0.5), yticks=[], xlabel=bars.label)
        axes.locator_params(axis="x", nbins=3)
        axes.spines["left"].set_visible(False)
        if circular:
            canvas.mark_circular(axes)
    return sheet.figure
