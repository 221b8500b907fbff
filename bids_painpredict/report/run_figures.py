"""The figures of a participant's page."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.colors import ListedColormap

from bids_painpredict.inputs.scans.confounds import FD, SCRUBBING_MM
from bids_painpredict.inputs.scans.images import read_volume
from bids_painpredict.report import brains
from bids_painpredict.report.canvas import (
    BLUE,
    GREEN,
    GREY,
    INK,
    MARGIN,
    ORANGE,
    PURPLE,
    RED,
    SKY,
    WIDTH,
    YELLOW,
    Axes,
    Figure,
    Sheet,
    mark_circular,
    shortened,
)
from bids_painpredict.report.saved_runs import SavedRun
from bids_painpredict.report.words import counted
from bids_painpredict.study import Array, Run

LEFT, SPAN = 0.75, WIDTH - 0.87
MOST_CLUSTER_LINES = 12
MOST_NAMED_REGIONS = 60
ROW = brains.HEIGHT + 0.22
REGION_COLOURS = ListedColormap([BLUE, ORANGE, GREEN, PURPLE, SKY, RED, YELLOW])
REGISTRATION_CUTS: brains.Cuts = {"z": [-16, 4, 24, 48], "y": [-20], "x": [-6]}


def atlas_figure(runs: Sequence[SavedRun]) -> Figure:
    """The runs share one atlas, and so their cuts."""
    atlas, columns = runs[0].run.atlas.grid, min(len(runs), 2)
    cuts = brains.cuts_through((atlas.labels > 0, atlas.affine), axial=4 if columns == 1 else 1)
    colours = np.where(atlas.labels, atlas.labels % REGION_COLOURS.N + 1, 0)
    style = {"cmap": REGION_COLOURS, "vmin": 1, "vmax": REGION_COLOURS.N, "transparency": 0.45}
    width = (WIDTH - MARGIN) / columns
    sheet = Sheet(0.28 + ROW * -(-len(runs) // columns), f"Atlas {atlas.name} over the mean BOLD")
    for index, saved in enumerate(runs):
        regions = brains.Overlay((colours, atlas.affine), style)
        picture = brains.slices(cuts, saved.mean, [regions], width - MARGIN)
        row, column = divmod(index, columns)
        sheet.picture(
            MARGIN + column * width, 0.46 + row * ROW, brains.HEIGHT, picture, saved.label
        )
    return sheet.figure


def registration_figure(images: Mapping[str, brains.Volume]) -> Figure:
    mask, affine = brains.bundled("atlas-brain_dseg")
    edge = brains.outline((mask > 0, affine), ORANGE)
    sheet = Sheet(0.28 + ROW * (len(images) + 1), "Registration to the template")
    for index, (label, image) in enumerate({"Template": brains.bundled(), **images}.items()):
        picture = brains.slices(REGISTRATION_CUTS, image, [edge], WIDTH - 2 * MARGIN)
        sheet.picture(MARGIN, 0.46 + index * ROW, brains.HEIGHT, picture, label)
    return sheet.figure


def coverage_figure(coverage: pd.DataFrame, least: float) -> Figure:
    """`coverage` has a row for each region and a column for each run."""
    named = len(coverage) <= MOST_NAMED_REGIONS
    sheet = Sheet(2.85 if named else 1.85, "Coverage of each region")
    axes = sheet.axes(LEFT, 0.35, SPAN, 1.1)
    places, worst = np.arange(len(coverage)), 100 * coverage.min(axis=1).to_numpy()
    lost = worst < 100 * least
    axes.stairs(worst, np.append(places, len(places)) - 0.5, fill=True, color=SKY)
    axes.plot(places[lost], worst[lost], "x", color=RED, markersize=4, clip_on=False)
    axes.axhline(100 * least, color=INK, linestyle=":", linewidth=0.7)
    axes.set(xlim=(-0.5, len(places) - 0.5), ylim=(0, 100), ylabel="Covered (%)")
    if not named:
        axes.set_xlabel("Region, in the atlas's order")
        return sheet.figure
    axes.vlines(places[1:] - 0.5, 0, 100, color="white", linewidth=1)
    axes.set_xticks([])
    for place, name in enumerate(coverage.index):
        x, colour = LEFT + SPAN * (place + 0.5) / len(places), RED if lost[place] else INK
        style = {"rotation": 90, "va": "top", "ha": "center", "size": 6.5, "color": colour}
        sheet.text(x, 1.51, shortened(name, 26), **style)
    return sheet.figure


def timeline_figure(saved: SavedRun) -> Figure:
    run, moves = saved.run, FD in saved.run.confounds
    sheet = Sheet(2.45 if moves else 1.75, f"{run.participant} {saved.label}")
    axes = _time_axes(sheet, 0.45, 0.88, run, "Rating", last=not moves)
    key = _draw_ratings(axes, run)
    if (predicted := saved.predictions) is not None:
        style = "-" if run.design == "continuous" else "D"
        axes.plot(predicted["onset"], predicted["prediction"], style, color=BLUE, markersize=3)
        key["saved model"] = BLUE
    panels = [axes]
    if moves:
        panels.append(_time_axes(sheet, 1.47, 0.56, run, "FD (mm)", last=True))
        panels[1].plot(run.times, run.confounds[FD], color=BLUE, linewidth=0.7)
        panels[1].axhline(SCRUBBING_MM, color=INK, linestyle=":", linewidth=0.7)
        panels[1].set_ylim(0, 1.1 * max(SCRUBBING_MM, run.confounds[FD].max()))
    if not run.kept.all():
        key["censored"] = "#F7E2B2"
        for panel in panels:
            _shade(
                panel,
                run.times[~run.kept] - run.seconds_per_volume / 2,
                run.seconds_per_volume,
                ORANGE,
            )
    sheet.key(0.33, key, LEFT)
    return sheet.figure


def _time_axes(sheet: Sheet, top: float, height: float, run: Run, label: str, last: bool) -> Axes:
    axes = sheet.axes(LEFT, top, SPAN, height)
    axes.set_xlim(
        run.times[0] - run.seconds_per_volume / 2, run.times[-1] + run.seconds_per_volume / 2
    )
    sheet.text(0.2, top + height / 2, label, rotation=90, ha="center", ma="center")
    if last:
        sheet.text(LEFT + SPAN / 2, top + height + 0.31, "Time (s)", ha="center")
    else:
        axes.set_xticks([])
    return axes


def _shade(axes: Axes, starts: Array, lengths: Array | float, colour: str) -> None:
    spans = np.column_stack(np.broadcast_arrays(starts, lengths)).tolist()
    across = axes.get_xaxis_transform()
    axes.broken_barh(spans, (0, 1), transform=across, color=colour, alpha=0.3, linewidth=0)


def _draw_ratings(axes: Axes, run: Run) -> dict[str, str]:
    """Return the entries of the key."""
    onsets, ratings = (run.samples[name].to_numpy(float) for name in ("onset", "rating"))
    unrated, key = np.isnan(ratings), {}
    if run.design == "trials":
        _shade(
            axes,
            onsets,
            np.fmax(run.samples["duration"].to_numpy(float), run.seconds_per_volume / 2),
            GREY,
        )
        key["stimulus"] = "#D0D0D0"
    if unrated.all():
        axes.text(0.5, 0.5, "No ratings", transform=axes.transAxes, ha="center", va="center")
        axes.set_yticks([])
        return key
    key["rating"] = INK
    if run.design == "trials":
        axes.plot(onsets, ratings, "o", color=INK, markersize=3.5)
        axes.margins(y=0.12)
        given = run.samples["rating_onset"].to_numpy(float)
        if (later := ~unrated & (given > onsets)).any():
            axes.hlines(ratings[later], onsets[later], given[later], color=PURPLE, linewidth=0.9)
            key["time until it was given"] = PURPLE
    else:
        # A censored volume has no sample, and the curve must break there.
        curve = np.full(len(run.times), np.nan)
        curve[run.sample_volumes] = ratings
        alone = ~(np.isfinite(np.r_[np.nan, curve[:-1]]) | np.isfinite(np.r_[curve[1:], np.nan]))
        axes.plot(run.times, curve, ".-", color=INK, markersize=2, markevery=alone.tolist())
    if unrated.any():
        floor, across = np.full(unrated.sum(), 0.05), axes.get_xaxis_transform()
        axes.plot(onsets[unrated], floor, "x", color=RED, markersize=3.5, transform=across)
        what = "trial" if run.design == "trials" else "volume"
        key[f"{counted(unrated.sum(), what)} unrated"] = RED
    return key


def cluster_figure(saved: SavedRun) -> Figure:
    """The paper's first figure."""
    run, signals = saved.run, saved.cluster_signals
    labels, affine = read_volume(saved.file("desc-clusters_dseg.nii.gz"))
    signs = [
        brains.tint((labels % 2 == 1, affine), YELLOW),
        brains.tint(((labels > 0) & (labels % 2 == 0), affine), "#1E90FF"),
    ]
    cuts = brains.cuts_through((labels > 0, affine))
    anatomy = brains.anatomy_for(run.atlas.space, saved.mean)
    top = 0.45 + brains.HEIGHT
    sheet = Sheet(top + 2.6, f"Own clusters of {run.participant} {saved.label}")
    picture = brains.slices(cuts, anatomy, signs, WIDTH - 2 * MARGIN)
    sheet.picture(MARGIN, 0.3, brains.HEIGHT, picture)
    _draw_ratings(_time_axes(sheet, top, 0.7, run, "Rating", last=False), run)
    axes = _time_axes(sheet, top + 1.0, 1.15, run, "Cluster signal\n(centred)", last=True)
    key = {}
    for ending, name, colour in (("_pos", "positive", ORANGE), ("_neg", "negative", BLUE)):
        own = signals.loc[:, signals.columns.str.endswith(ending)].to_numpy()
        if own.shape[1]:
            own = own - own.mean(axis=0)
            axes.plot(run.times, own[:, :MOST_CLUSTER_LINES], color=colour, lw=0.4, alpha=0.3)
            axes.plot(run.times, own.mean(axis=1), color=colour, linewidth=1.2, zorder=3)
            key[f"{name} clusters in {counted(own.shape[1], 'region')}, and their mean"] = colour
    sheet.key(top + 0.88, key, LEFT)
    mark_circular(axes)
    return sheet.figure
