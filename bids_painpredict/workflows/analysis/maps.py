"""The maps of `--maps`: which ones the data allow, and their files."""

from dataclasses import dataclass, field
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from bids_painpredict.errors import UsageError
from bids_painpredict.evaluation.maps import map_tables
from bids_painpredict.evaluation.maps.correction import ALPHA, TestedMap
from bids_painpredict.evaluation.maps.glm import glm_map
from bids_painpredict.evaluation.maps.ranking import rank_regions
from bids_painpredict.evaluation.maps.searchlight import (
    MOST_VOXELS_PER_SPHERE,
    searchlight_map,
    sphere_size,
)
from bids_painpredict.evaluation.maps.voxel_samples import VoxelSamples
from bids_painpredict.evaluation.maps.weights import weight_maps
from bids_painpredict.evaluation.scores import Scores
from bids_painpredict.evaluation.statistic import Statistic
from bids_painpredict.inputs.ratings.targets import Targets
from bids_painpredict.models.features.feature_set import too_many_values, without_shared_voxels
from bids_painpredict.models.features.registry import load_feature_set
from bids_painpredict.outputs.glossary import NO_LOCAL_INFERENCE
from bids_painpredict.outputs.results import Results, model_entities
from bids_painpredict.settings import Analysis, Execution
from bids_painpredict.study import Array, Atlas
from bids_painpredict.workflows.analysis.summary import Scored

KINDS = {
    "weight": "The model's mean slope on the signal that each voxel belongs to, over the folds.",
    "pattern": "Haufe's activation pattern: each signal's slope on the prediction, over the folds.",
}


def refuse_impossible_maps(targets: Targets, analysis: Analysis) -> None:
    faults = [_voxelwise_fault(name, targets, analysis) for name in analysis.maps]
    if "regions" in analysis.maps:
        if len(targets.study.atlas.regions) < 2:
            faults.append("--maps regions needs two regions or more. Choose another --atlas.")
        if not any(load_feature_set(name).ranks_regions for name in analysis.features):
            faults.append("--maps regions needs one of --features clusters, regions, voxels.")
    if any(faults):
        raise UsageError("\n".join(filter(None, faults)))


def _voxelwise_fault(name: str, targets: Targets, analysis: Analysis) -> str | None:
    if name not in ("searchlight", "glm"):
        return None
    study = targets.study
    if fault := without_shared_voxels(study):
        return f"--maps {name} needs voxels on one grid, but {fault}. Choose weights or regions."
    if not Statistic(study, targets.values).varies_within_runs:
        return f"--maps {name} needs a target that varies within a run. Choose weights or regions."
    fault = too_many_values(f"--maps {name}", len(study.atlas.voxel_regions), study)
    if fault or name == "glm":
        return fault
    if fault := study.atlas.neighbour_fault("--maps searchlight"):
        return f"{fault} Choose weights, regions or glm."
    size = sphere_size(study.atlas, analysis.searchlight_radius)
    if size > MOST_VOXELS_PER_SPHERE:
        return (
            f"A sphere of {analysis.searchlight_radius:g} mm holds about {size} voxels, past the "
            f"limit of {MOST_VOXELS_PER_SPHERE}. Give a smaller --searchlight-radius."
        )
    return None


@dataclass(frozen=True)
class Maps:
    """All is worked out before anything is written, so that a fault leaves older results whole."""

    atlas: Atlas
    outputs: tuple[str, ...]  # the classes' names, where each has an output of its own
    images: dict[str, tuple[Array, dict[str, Any]]] = field(default_factory=dict)
    tables: dict[str, list[pd.DataFrame]] = field(default_factory=dict)

    def write(self, results: Results) -> None:
        for name, parts in self.tables.items():
            results.write_table(name, pd.concat(parts, ignore_index=True))
        for name, (values, sidecar) in self.images.items():
            results.write_map(name, self.atlas, values, **sidecar)

    def add_table(self, name: str, table: pd.DataFrame) -> None:
        self.tables.setdefault(name, []).append(table)

    def add_image(self, name: str, values: Array, voxels: Array | slice, **sidecar: Any) -> None:
        """`values` is (voxels,) or (voxels, volumes). All other voxels are zero."""
        values = values.reshape(len(values), -1)
        whole = np.zeros((len(self.atlas.voxel_regions), values.shape[1]), np.float32)
        whole[voxels] = values
        volumes = {"Volumes": self.outputs} if values.shape[1] > 1 else {}
        self.images[name] = whole, volumes | sidecar


def make_maps(scored: Scored, targets: Targets, analysis: Analysis, execution: Execution) -> Maps:
    maps = Maps(targets.study.atlas, targets.kind.output_names)
    models = [scores for row, scores in scored.items() if row.role == "model"]
    ranked: set[str] = set()
    for scores in models:
        if len(table := map_tables.kernel_weights_table(scores)):
            maps.add_table("kernelweights", table)
        if "weights" in analysis.maps:
            _add_weights(maps, scores, execution)
        features = scores.learner.label[0]
        can_rank = load_feature_set(features).ranks_regions and features not in ranked
        if "regions" in analysis.maps and can_rank:
            ranked.add(features)
            ranking = rank_regions(scores, execution)
            maps.add_table("ranking", map_tables.ranking_table(ranking))
            maps.add_table("sufficient", map_tables.sufficient_table(ranking, scores))
    if {"searchlight", "glm"} & set(analysis.maps):
        statistic, folds = models[0].statistic, models[0].validation.folds
        samples = VoxelSamples.read(statistic, analysis)
        if "searchlight" in analysis.maps:
            found = searchlight_map(samples, statistic, folds, analysis, execution)
            about = {"Statistic": statistic.name, "Radius": analysis.searchlight_radius}
            text = "The held-out score of ridge regression in a sphere around each voxel."
            _add_tested(maps, "searchlight", found, samples.voxels, Description=text, **about)
        if "glm" in analysis.maps:
            _add_glm(maps, samples, models[0], execution)
    return maps


def _add_weights(maps: Maps, scores: Scores, execution: Execution) -> None:
    found = weight_maps(scores, execution)
    names = product(*filter(None, (found.parts, maps.outputs)))
    components = [" ".join(name) or None for name in names]
    if found.by_signal:
        maps.add_table("weights", map_tables.weights_table(found, scores, components))
    if not (estimate := found.by_voxel):
        return
    features, machine = scores.learner.label
    about: dict[str, Any] = {"Features": features, "Machine": machine, "Note": NO_LOCAL_INFERENCE}
    about |= {"Volumes": components} if len(components) > 1 else {}
    for index, (kind, text) in enumerate(KINDS.items()):
        mean = estimate.mean[index]
        for ending, values, description in (
            ("", mean, text),
            ("t", estimate.t[index], f"The {kind} divided by its standard error over people."),
            ("stable", mean * estimate.stable[index], f"The {kind} where it is stable, else 0."),
        ):
            name = f"{model_entities(features, machine)}_stat-{kind}{ending}"
            maps.add_image(name, values, slice(None), Description=description, **about)


def _add_glm(maps: Maps, samples: VoxelSamples, scores: Scores, execution: Execution) -> None:
    seed, voxels = scores.learner.analysis.random_seed, samples.voxels
    glm = glm_map(samples, scores.statistic, seed, execution)
    text = "Each voxel's correlation with the target, averaged over people."
    _add_tested(maps, "glm", glm.correlations, voxels, Description=text, Statistic="pearson_r")
    text = "Each voxel's slope on the target, averaged over people."
    maps.add_image("stat-glmslope", glm.slopes, voxels, Description=text)
    maps.add_image(
        "stat-glmt",
        glm.t,
        voxels,
        Description="The one-sample t of the slopes. Its thresholds are two-sided, and take a "
        "drift that people share for signal if they share the target's time course too.",
        DegreesOfFreedom=glm.degrees,
        BonferroniThreshold=glm.bonferroni_threshold,
        FalseDiscoveryThreshold=glm.fdr_threshold,
        Alpha=ALPHA,
    )


def _add_tested(maps: Maps, name: str, found: TestedMap, voxels: Array, **sidecar: Any) -> None:
    passed = int((found.p_values <= ALPHA).sum())
    about = {"Alpha": ALPHA, "Nulls": found.nulls, "SignificantVoxels": passed}
    maps.add_image(
        f"stat-{name}", found.scores, voxels, **sidecar, **about, Threshold=found.threshold
    )
    text = f"-log10 of the family-wise corrected p of the {name} map."
    maps.add_image(f"stat-{name}logp", -np.log10(found.p_values), voxels, Description=text, **about)
