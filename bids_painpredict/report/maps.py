"""The sections of a group page that show voxels: selection, weights, searchlight and GLM."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bids_painpredict.outputs.glossary import NO_LOCAL_INFERENCE
from bids_painpredict.report import map_figures, regions
from bids_painpredict.report.bar_figures import Bars, bars_figure
from bids_painpredict.report.names import name_of
from bids_painpredict.report.page import Page, Table
from bids_painpredict.report.saved_analysis import Row, SavedAnalysis, entities_of
from bids_painpredict.report.voxel_maps import VoxelMap, read_map, sidecar_of
from bids_painpredict.report.words import amount, counted, named, number
from bids_painpredict.study import Array

MOST_WEIGHT_MAPS, MOST_PEAKS = 2, 150
STABLE = (
    "Stable values pass a 5% false discovery rate over people, in a model that beats its nulls."
)
SOLID = "Voxels in solid colour pass the test; faint ones do not, and may be noise."


def _show(
    page: Page, name: str, titles: tuple[str, str], caption: str, maps: Sequence[VoxelMap]
) -> None:
    """The first map is the finding: it gets a sentence, a table of peaks and the viewer."""
    first = maps[0]
    page.text(f"{titles[1]}: {_finding(first)}")
    if first.atlas.has_neighbours:
        page.figure(name, caption, partial(map_figures.maps_figure, *titles, maps))
        if first.values.any():
            shown = f"the voxels that are {first.outcome}"
            if not first.passed.any():
                shown = f"all voxels, though none is {first.outcome}"
            page.viewer(name, f"{first.label}, for {shown}.", partial(map_figures.viewer, first))
    elif len(peaks := first.peaks.head(MOST_PEAKS)):
        bars = [Bars(f"{first.label}, at the peak", peaks["value"].to_numpy())]
        draw = partial(bars_figure, *titles, peaks["region"].tolist(), bars)
        page.figure(name, "Surfaces need a mesh: open the map in Connectome Workbench.", draw)
    peaks = first.peaks.head(MOST_PEAKS)
    which = "A peak" if len(peaks) < MOST_PEAKS else f"The strongest {MOST_PEAKS} peaks, one"
    page.table(
        _peaks_table(first, peaks),
        f"{which} for each cluster and region, with how much of it is {first.outcome}.",
    )


def _finding(shown: VoxelMap) -> str:
    examined = f"of the {counted(int(shown.tested.sum()), shown.noun)} examined"
    if not shown.passed.any():
        return f"none {examined} is {shown.outcome}."
    where = named(shown.found["region"].value_counts().index)
    return f"{shown.passed.sum():,} {examined} are {shown.outcome}, in {where}."


def _peaks_table(shown: VoxelMap, peaks: pd.DataFrame) -> Table:
    axes = list(peaks.filter(["x", "y", "z"]))
    rows = [
        [peak["region"], amount(peak["value"]), f"{peak['voxels']:,}"]
        + [number(peak[axis], ".0f") for axis in axes]
        for peak in peaks.to_dict("records")
    ]
    return Table(
        ["Region", "Peak", f"{shown.noun.title()}s", *(f"{axis} (mm)" for axis in axes)], rows
    )


def _caption(about: dict[str, Any], text: str) -> str:
    if "Volumes" in about:
        text += " The file has a volume for each class or component; a voxel shows its strongest."
    return f"{text} {SOLID}"


def _tested(saved: SavedAnalysis, label: str, values: Array, passed: Array, word: str) -> VoxelMap:
    """A map is exactly zero where nothing was computed."""
    return VoxelMap(saved.atlas, label, values, values != 0, passed, word)


def _significant(saved: SavedAnalysis, name: str, label: str, chance: float = 0) -> VoxelMap:
    # The stored logarithm is in float32, and a p of just the level must still pass.
    least = -np.log10(sidecar_of(saved, name)["Alpha"]) - 1e-6
    values, passed = read_map(saved, name), read_map(saved, f"{name}logp") >= least
    above = np.where(values != 0, values - chance, 0)
    return VoxelMap(saved.atlas, label, above, values != 0, passed, "significant")


def add_selection(page: Page, saved: SavedAnalysis) -> None:
    if not (about := sidecar_of(saved, "stat-selectedpositive")):
        return
    up, down = (read_map(saved, f"stat-selected{sign}") for sign in ("positive", "negative"))
    counts, folds = np.where(up >= down, up, -down), about["Folds"]
    shown = VoxelMap(
        saved.atlas,
        "Folds that selected a voxel",
        counts,
        np.ones(len(counts), bool),
        np.abs(counts) > folds / 2,
        "chosen by most folds",
    )
    page.section("Selected voxels")
    _show(
        page,
        "selection",
        ("Which voxels did the model use?", f"Counted over {folds} folds"),
        "In how many folds each voxel was part of a cluster: a positive one in yellow, a negative "
        "one in blue. Voxels that most folds chose are solid. Folds share most of their training "
        "data, so even a voxel that all select may be noise: this is no test.",
        [shown],
    )


def add_weights(page: Page, saved: SavedAnalysis) -> None:
    fitted = [row for row in saved.models if _has_weights(saved, row)]
    if not fitted:
        return
    page.section("Weights and patterns")
    page.text(NO_LOCAL_INFERENCE, "warning")
    rows = sorted(fitted, key=lambda row: not any(row is other for other in saved.featured))
    for row in rows[:MOST_WEIGHT_MAPS]:
        regions.add_signal_weights(page, saved, row, STABLE)
        start = f"{entities_of(row)}_stat"
        if about := sidecar_of(saved, f"{start}-pattern"):
            maps = [
                _tested(
                    saved, label, read_map(saved, n), read_map(saved, f"{n}stable") != 0, "stable"
                )
                for n, label in ((f"{start}-pattern", "Pattern"), (f"{start}-weight", "Weights"))
            ]
            titles = "Activation pattern and weights (no local inference)", name_of(row)
            caption = _caption(about, f"Means over the folds. {STABLE}")
            _show(page, f"{entities_of(row)}_weights", titles, caption, maps)
    if len(rows) > MOST_WEIGHT_MAPS:
        shown = f"Shown for {MOST_WEIGHT_MAPS} of {len(rows)} models."
        page.text(f"{shown} The others' maps and tables are beside this page.", "caption")


def _has_weights(saved: SavedAnalysis, row: Row) -> bool:
    by_voxel = sidecar_of(saved, f"{entities_of(row)}_stat-pattern")
    return bool(by_voxel) or not saved.part("weights", row).empty


def add_searchlight(page: Page, saved: SavedAnalysis) -> None:
    if not (about := sidecar_of(saved, "stat-searchlight")):
        return
    label = f"Held-out {saved.kind.score_name}" + (" minus chance" if saved.kind.chance else "")
    page.section("Searchlight")
    _show(
        page,
        "searchlight",
        ("Where does a small sphere predict?", f"Searchlight of radius {about['Radius']:g} mm"),
        "The held-out score of ridge regression in a sphere around each voxel. "
        f"{_family_wise(about)} {SOLID} A finding spreads up to one radius past its source.",
        [_significant(saved, "stat-searchlight", label, saved.kind.chance)],
    )


def _family_wise(about: dict[str, Any]) -> str:
    threshold = about["Threshold"]
    needs = "which no value could pass" if threshold is None else f"passed at {number(threshold)}"
    return f"The test is family-wise at {about['Alpha']:.0%}, {needs}."


def add_glm(page: Page, saved: SavedAnalysis) -> None:
    if not (about := sidecar_of(saved, "stat-glm")):
        return
    about_t, t = sidecar_of(saved, "stat-glmt"), read_map(saved, "stat-glmt")
    fdr, bonferroni = about_t["FalseDiscoveryThreshold"], about_t["BonferroniThreshold"]
    passed = np.abs(t) >= (np.inf if fdr is None else fdr)
    maps = [
        _significant(saved, "stat-glm", "Correlation with the target"),
        _tested(saved, "t of the slopes", t, passed, "past the false discovery threshold"),
    ]
    caption = (
        f"Each voxel by itself, for comparison. Above: {_family_wise(about).lower()} Below: the "
        f"conventional t, with |t| thresholds of {number(fdr)} (false discovery rate) and "
        f"{number(bonferroni)} (Bonferroni). Unlike the test above, these take a drift that people "
        "share for signal if they share the target's time course too."
    )
    page.section("GLM")
    titles = "Which voxels follow the target?", "Mass-univariate GLM"
    _show(page, "glm", titles, _caption(about, caption), maps)
