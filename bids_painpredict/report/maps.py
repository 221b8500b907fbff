"""The sections of a group page that show voxels: selection, weights, searchlight and GLM."""

from functools import partial
from typing import Any

import numpy as np

from bids_painpredict.inputs.reading import opening, read_json
from bids_painpredict.outputs.glossary import NO_LOCAL_INFERENCE
from bids_painpredict.report import regions
from bids_painpredict.report.brains import Volume
from bids_painpredict.report.canvas import Figure
from bids_painpredict.report.map_figures import Layer, maps_figure
from bids_painpredict.report.page import Page
from bids_painpredict.report.saved_analysis import Row, SavedAnalysis, entities_of, name_of
from bids_painpredict.report.words import counted, number
from bids_painpredict.study import Array

MOST_WEIGHT_MAPS = 2
STABLE = (
    "Stable values pass a 5% false discovery rate over people, in a model that beats its nulls."
)
OUTLINED = "Outlined voxels pass the test; faint ones do not, and may be noise."


def add_maps(page: Page, saved: SavedAnalysis) -> None:
    for add in (_selection, _weights, regions.add_ranking, regions.add_kernel_weights):
        add(page, saved)
    _searchlight(page, saved)
    _glm(page, saved)


def _about(saved: SavedAnalysis, name: str) -> dict[str, Any]:
    """A map's sidecar; empty if there is no such map."""
    path = saved.results.path(f"{name}_statmap.json")
    return read_json(path) if path.is_file() else {}


def _read(saved: SavedAnalysis, name: str) -> Volume:
    """Of several volumes, each voxel shows the value that is furthest from zero."""
    import nibabel as nib

    path = saved.results.path(f"{name}_statmap.nii.gz")
    with opening(path):
        image = nib.Nifti1Image.from_filename(path)
        values = np.nan_to_num(np.asarray(image.dataobj, np.float32), posinf=0, neginf=0)
    if values.ndim > 3:
        values = np.take_along_axis(values, np.abs(values).argmax(-1)[..., None], -1)[..., 0]
    return values, image.affine


def _several(about: dict[str, Any]) -> str:
    text = " The file has a volume for each class or component; each voxel shows its strongest."
    return text * ("Volumes" in about)


def _layer(label: str, volume: Volume, passed: Array, verb: str) -> Layer:
    return Layer(f"{label}: {counted(int(passed.sum()), 'voxel')} {verb}", volume, passed)


def _significant(saved: SavedAnalysis, name: str, label: str) -> Layer:
    # The stored logarithm is in float32, and a p of just the level must still pass.
    least = -np.log10(_about(saved, name)["Alpha"]) - 1e-6
    passed = _read(saved, f"{name}logp")[0] >= least
    return _layer(label, _read(saved, name), passed, "significant")


def _selection(page: Page, saved: SavedAnalysis) -> None:
    if not (about := _about(saved, "stat-selectedpositive")):
        return

    def draw() -> Figure:
        layers = []
        for name, sign in (("positive", 1), ("negative", -1)):
            counts, affine = _read(saved, f"stat-selected{name}")
            label = f"In a {name} cluster" + ": no voxel" * (not counts.any())
            layers.append(Layer(label, (sign * counts, affine), folds=about["Folds"]))
        return maps_figure("How often each voxel was selected", layers, saved.space)

    page.section("Selected voxels")
    page.figure(
        "selection",
        f"In how many of the {about['Folds']} folds each voxel was part of a cluster. Folds share "
        "most of their training data, so even a voxel that all select may be noise: this is no "
        "test.",
        draw,
    )


def _weights(page: Page, saved: SavedAnalysis) -> None:
    if "weights" not in saved.settings["maps"] or saved.external:
        return
    page.section("Weights and patterns")
    page.text(NO_LOCAL_INFERENCE, "warning")
    fitted = [row for row in saved.models if row["kind"] == "model"]
    rows = sorted(fitted, key=lambda row: not any(row is other for other in saved.featured))
    for row in rows[:MOST_WEIGHT_MAPS]:
        if about := _about(saved, f"{entities_of(row)}_stat-pattern"):
            caption = f"Means over the folds. {STABLE} {OUTLINED}{_several(about)}"
            page.figure(f"{entities_of(row)}_weights", caption, partial(_weight_maps, saved, row))
        regions.add_signal_weights(page, saved, row, STABLE)
    if len(rows) > MOST_WEIGHT_MAPS:
        shown = f"Shown for {MOST_WEIGHT_MAPS} of {len(rows)} models."
        page.text(f"{shown} The others' maps and tables are beside this page.", "caption")


def _weight_maps(saved: SavedAnalysis, row: Row) -> Figure:
    layers = []
    for kind, label in (("pattern", "Activation pattern"), ("weight", "Weights")):
        name = f"{entities_of(row)}_stat-{kind}"
        stable = _read(saved, f"{name}stable")[0] != 0
        layers.append(_layer(label, _read(saved, name), stable, "stable"))
    title = f"Pattern and weights (no local inference from weights): {name_of(row)}"
    return maps_figure(title, layers, saved.space)


def _searchlight(page: Page, saved: SavedAnalysis) -> None:
    if not (about := _about(saved, "stat-searchlight")):
        return

    def draw() -> Figure:
        label = f"Held-out {saved.score_name}" + " less chance" * bool(saved.classes)
        layer = _significant(saved, "stat-searchlight", label)
        scores, affine = layer.volume
        above = Layer(layer.label, ((scores - saved.chance) * (scores != 0), affine), layer.passed)
        return maps_figure(f"Searchlight of radius {about['Radius']:g} mm", [above], saved.space)

    page.section("Searchlight")
    page.figure(
        "searchlight",
        "The held-out score of ridge regression in a sphere around each voxel. "
        f"{_family_wise(about)} {OUTLINED} A finding spreads up to one radius past its source.",
        draw,
    )


def _family_wise(about: dict[str, Any]) -> str:
    threshold = about["Threshold"]
    needs = "which no value could pass" if threshold is None else f"passed at {number(threshold)}"
    return f"The test is family-wise at {about['Alpha']:.0%}, {needs}."


def _glm(page: Page, saved: SavedAnalysis) -> None:
    if not (about := _about(saved, "stat-glm")):
        return
    about_t = _about(saved, "stat-glmt")
    fdr, bonferroni = about_t["FalseDiscoveryThreshold"], about_t["BonferroniThreshold"]

    def draw() -> Figure:
        t = _read(saved, "stat-glmt")
        passed = np.abs(t[0]) >= (np.inf if fdr is None else fdr)
        layers = [
            _significant(saved, "stat-glm", "Correlation with the target"),
            _layer("t of the slopes", t, passed, "past the false discovery threshold"),
        ]
        return maps_figure("Mass-univariate GLM", layers, saved.space)

    page.section("GLM")
    page.figure(
        "glm",
        f"Each voxel by itself, for comparison. Above: {_family_wise(about).lower()} Below: the "
        f"conventional t, with |t| thresholds of {number(fdr)} (false discovery rate) and "
        f"{number(bonferroni)} (Bonferroni). Unlike the test above, these take a drift that people "
        f"share for signal if they share the target's time course too. {OUTLINED}{_several(about)}",
        draw,
    )
