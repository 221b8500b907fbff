"""Scores beside their baselines and their nulls, and the tuning behind them."""

from typing import Any

import numpy as np
import pandas as pd

from bids_painpredict.report import canvas
from bids_painpredict.report.canvas import (
    BLUE,
    GREEN,
    GREY,
    INK,
    RED,
    Axes,
    Figure,
    shortened,
    spread,
)
from bids_painpredict.report.names import NULLS, name_of
from bids_painpredict.report.saved_analysis import Row, SavedAnalysis
from bids_painpredict.report.words import amount, heading, p_is

KINDS = {"baseline": ("baseline: no brain data", GREY), "combined": ("baseline + brain", GREEN)}
TITLES = {"rho2": "Relative error", "auc": "AUC"}
MOST_DOTS = 4000  # in a whole figure
STEP = 0.4  # inches for a row, with its name above its points
HEAT_MAP: dict[str, Any] = {
    "cmap": "viridis_r",
    "origin": "lower",
    "aspect": "auto",
    "interpolation": "none",
}


def _kind(row: Row) -> tuple[str, str]:
    if row.circular:
        return "circular: inflated", RED
    return KINDS.get(row.kind, ("brain", BLUE))


def most_points(saved: SavedAnalysis) -> int:
    """How many people each row of the scores' figure has room for."""
    return MOST_DOTS // (2 * len(saved.rows))


def scores_figure(saved: SavedAnalysis, metric: str) -> Figure:
    rows = [row for row in saved.rows if metric in row.scores]
    height, lower = STEP * len(rows), metric == "rho2"
    title = f"{TITLES.get(metric, 'Score')} in {saved.held_out}"
    sheet = canvas.Sheet(height + 0.5, title, key=dict(map(_kind, rows)), width=canvas.NARROW)
    axes = sheet.axes(0.15, 0.05, canvas.NARROW - 0.3, height)
    for place, row in enumerate(rows):
        label = shortened(name_of(row), 52)
        box = {"facecolor": "white", "linewidth": 0, "pad": 1}
        sheet.text(0.05, 0.14 + STEP * place, label, color=RED if row.circular else INK, bbox=box)
        _draw_score(axes, saved, row, metric, place + 0.68)
    if not lower:
        axes.axvline(
            0.5 if metric == "auc" else saved.kind.chance, color=GREY, lw=0.6, linestyle=":"
        )
    axes.set(ylim=(len(rows), 0), yticks=[])
    axes.set_xlabel(f"{heading(metric)} ({'lower' if lower else 'higher'} is better)")
    axes.spines["left"].set_visible(False)
    return sheet.figure


def _draw_score(axes: Axes, saved: SavedAnalysis, row: Row, metric: str, y: float) -> None:
    colour = _kind(row)[1]
    if not saved.record.across_people:
        values = saved.people(row)[metric].to_numpy(float)
        # Each person keeps their height in every row, so that pairs can be followed.
        heights = y + 0.36 * canvas.jitter(len(values))
        kept = np.argsort(values)[spread(len(values), most_points(saved))]
        size = 3.6 if len(values) < 40 else 2.2
        axes.plot(values[kept], heights[kept], "o", color=colour, ms=size, mew=0, alpha=0.6)
        colour = INK
    value, low, high = row.score(metric)
    axes.plot([low, high, value], [y] * 3, "|-", color=colour, ms=8, mew=1.4, markevery=[2])


def nulls_figure(saved: SavedAnalysis, row: Row) -> Figure:
    draws, p_values = saved.part("nulls", row), row.null_p_values
    colours = dict(zip(draws["null"].unique(), canvas.PALETTE, strict=False))
    key = {f"{NULLS.get(n, n)}, {p_is(p_values.get(n))}": c for n, c in colours.items()}
    labels = heading(saved.kind.statistic), "Draws"
    title = "Could chance give this score?"
    sheet, axes = canvas.panel(title, name_of(row), labels, key | {"observed": INK})
    observed = draws["observed"].iloc[0]
    values = np.append(draws["statistic"], [observed, saved.kind.chance])
    bins = np.histogram_bin_edges(values[np.isfinite(values)], 50)
    for null, colour in colours.items():
        counts = np.histogram(draws.loc[draws["null"] == null, "statistic"].dropna(), bins)[0]
        axes.stairs(counts, bins, fill=True, color=colour, alpha=0.6)
    axes.axvline(observed, ymax=0.85, color=INK, linewidth=1.4)
    axes.use_sticky_edges = False
    axes.margins(x=0.06, y=0.15)
    axes.set_ylim(bottom=0)
    if row.circular:
        canvas.mark_circular(axes)
    return sheet.figure


def tuning_figure(saved: SavedAnalysis, row: Row) -> Figure:
    tuning, names = saved.part("tuning", row), saved.tuned(row)
    labels = heading(names[-1]), heading(names[0]) if len(names) > 1 else "Loss"
    sheet, axes = canvas.panel("Loss in the inner folds", name_of(row), labels)
    if len(names) == 1:
        _loss_curve(axes, tuning, names[0])
    else:
        _loss_surface(axes, tuning, names[0], names[-1])
    if row.circular:
        canvas.mark_circular(axes)
    return sheet.figure


def _name_ticks(axes: Axes, axis: str, values: pd.Index) -> None:
    """Grids are often geometric, so candidates stand at even steps and ticks give their values."""
    places = spread(len(values), 6 if axis == "y" else 4)
    getattr(axes, f"set_{axis}ticks")(places, [amount(float(f"{v:.2g}")) for v in values[places]])


def _loss_curve(axes: Axes, tuning: pd.DataFrame, name: str) -> None:
    by_value = tuning.groupby(name).agg({"loss": "min", "weight": "sum"})
    loss, best = by_value["loss"].to_numpy(), int(by_value["weight"].argmax())
    axes.plot(loss, color=BLUE)
    axes.plot(best, loss[best], "o", color="white", mec=INK, ms=4.5)
    _name_ticks(axes, "x", by_value.index)


def _loss_surface(axes: Axes, tuning: pd.DataFrame, up: str, across: str) -> None:
    cells = tuning.groupby([up, across]).agg({"loss": "min", "weight": "sum"})
    loss, weight = cells["loss"].unstack(), cells["weight"].unstack().to_numpy()
    # A few diverged candidates must not wash out the rest.
    low, high = np.nanpercentile(loss, [0, 85])
    axes.imshow(loss, vmin=low, vmax=high, **HEAT_MAP)
    ys, xs = np.nonzero(weight > 0)
    sizes = 3 + 22 * weight[ys, xs] / np.nanmax(weight)
    axes.scatter(xs, ys, sizes, color="white", edgecolors=INK, linewidths=0.4)
    _name_ticks(axes, "x", loss.columns)
    _name_ticks(axes, "y", loss.index)
    scale = f"yellow {low:.2f} to purple {high:.2f}"
    axes.text(0.98, 0.04, scale, transform=axes.transAxes, ha="right", bbox={"fc": "w", "lw": 0})
