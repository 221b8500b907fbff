"""Matplotlib, set up alike for every figure: sized for print, and safe with any text."""

import io
import logging
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from bids_painpredict.study import Array


@contextmanager
def _quiet() -> Iterator[None]:
    """Matplotlib copes with a home that it cannot write to, but says so at length."""
    log = logging.getLogger("matplotlib")
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        yield
    finally:
        log.setLevel(level)


with _quiet():
    import matplotlib
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

__all__ = ["Axes", "Figure"]

# Okabe and Ito's palette, which readers with any common colour blindness can tell apart.
BLUE, SKY, GREEN, YELLOW = "#0072B2", "#56B4E9", "#009E73", "#F0E442"
ORANGE, RED, PURPLE, GREY, INK = "#E69F00", "#D55E00", "#CC79A7", "#8C8C8C", "#1A1A1A"
WIDTH = 7.2  # inches: two columns of a journal
MARGIN = 0.05
STYLE: dict[str, Any] = {
    "font.size": 7.5,
    "font.sans-serif": ["DejaVu Sans", "Arial", "Helvetica"],
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "bids_painpredict",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    "axes.titlesize": 7.5,
    "axes.titlelocation": "left",
    "axes.titlepad": 3,
    "axes.titley": 1.0,  # a fixed place spares measuring every label
    "axes.formatter.useoffset": False,
    "lines.linewidth": 1.0,
    "legend.frameon": False,
    "image.composite_image": False,
    **{f"{axis}tick.labelsize": 7 for axis in "xy"},
    **{f"{axis}tick.major.size": 2.5 for axis in "xy"},
    **{f"{axis}tick.major.width": 0.6 for axis in "xy"},
}
NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def to_svg(draw: Callable[[], Figure]) -> str:
    """Draw under our style alone, whatever the user's matplotlibrc says."""
    buffer = io.StringIO()
    with _quiet(), matplotlib.rc_context(), warnings.catch_warnings():
        # Text stays text, so the viewer's fonts supply the glyphs that matplotlib's lack.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(STYLE)  # type: ignore[arg-type, unused-ignore]
        metadata = dict.fromkeys(("Date", "Creator", "Format", "Type"))
        draw().savefig(buffer, format="svg", metadata=metadata)
    return NOT_IN_XML.sub("", buffer.getvalue())


class Sheet:
    """A figure laid out in inches from its top left. Automatic layout would draw it twice."""

    def __init__(self, height: float, title: str = "") -> None:
        self.height = height
        self.figure = Figure((WIDTH, height))
        if title:
            self.text(0.05, 0.14, shortened(title, 100), weight="bold", size=8)

    def text(self, x: float, y: float, text: str, **style: Any) -> None:
        style.setdefault("va", "center")
        self.figure.text(x / WIDTH, 1 - y / self.height, text, **style)

    def axes(self, x: float, y: float, width: float, height: float) -> Axes:
        bottom = 1 - (y + height) / self.height
        axes = self.figure.add_axes((x / WIDTH, bottom, width / WIDTH, height / self.height))
        axes.locator_params(nbins=max(3, round(width * 2)), axis="x", steps=[1, 2, 5, 10])
        axes.locator_params(nbins=max(4, round(height * 4)), axis="y", steps=[1, 2, 5, 10])
        return axes

    def picture(self, x: float, y: float, height: float, pixels: Array, label: str = "") -> None:
        axes = self.axes(x, y, height * pixels.shape[1] / pixels.shape[0], height)
        axes.imshow(pixels, interpolation="none", aspect="auto")
        axes.set_axis_off()
        self.text(x, y - 0.09, label)

    def key(self, y: float, entries: dict[str, str], x: float = 0.6) -> None:
        """A line of coloured squares and what they stand for."""
        for label, colour in entries.items():
            self.text(x, y, "■", color=colour, size=9)
            self.text(x + 0.14, y, label)
            x += 0.32 + 0.058 * len(label)


def grid(
    count: int, columns: int, height: float, title: str, labels: tuple[str, str], gap: float = 0.42
) -> tuple[Sheet, list[Axes]]:
    """Panels of one size under a title and a line for the key, with shared axis labels."""
    rows, top, left = -(-count // columns), 0.66, 0.62
    sheet = Sheet(top + rows * (height + gap) + 0.4 - gap + 0.04, title)
    step = (WIDTH - left - 0.12 + gap) / columns
    panels = [
        sheet.axes(left + column * step, top + row * (height + gap), step - gap, height)
        for row, column in (divmod(index, columns) for index in range(count))
    ]
    middle = left + (min(count, columns) * step - gap) / 2
    sheet.text(middle, sheet.height - 0.1, labels[0], ha="center")
    sheet.text(0.12, (top + sheet.height - 0.44) / 2, labels[1], ha="center", rotation=90)
    return sheet, panels


def mark_circular(axes: Axes, size: float = 7) -> None:
    """The mark lies inside the panel, so that it survives cropping."""
    box = {"facecolor": "white", "edgecolor": RED, "linewidth": 0.6, "pad": 1.5, "alpha": 0.85}
    style: dict[str, Any] = {"color": RED, "weight": "bold", "size": size, "bbox": box}
    axes.text(0.98, 0.95, "CIRCULAR", transform=axes.transAxes, ha="right", va="top", **style)


def shortened(text: str, most: int) -> str:
    text = " ".join(text.split())
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-(most - 1) // 2 :]}"


def spread(count: int, most: int) -> list[int]:
    """At most `most` positions of `count`, evenly spaced, with the first and the last."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int).tolist()
