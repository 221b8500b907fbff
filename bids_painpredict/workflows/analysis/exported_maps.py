"""A linear model as a weight map, which other software can apply as a signature."""

from typing import Any

import numpy as np

from bids_painpredict.designs.registry import design_of
from bids_painpredict.models.model import BrainModel
from bids_painpredict.outputs.results import Results
from bids_painpredict.outputs.writing import write_map
from bids_painpredict.signals.resampling import Resampler, smoothed
from bids_painpredict.study import Array, Atlas, Study
from bids_painpredict.study.spaces.grid import Grid, nifti_image


def export_signature(
    results: Results, entities: str, model: BrainModel, study: Study, fwhm: float
) -> None:
    """Write the model's map, if a dot product with one gives its values."""
    extractor, atlas, names = model.extractor, study.atlas, model.kind.names
    is_linear = model.predictor.weights is not None and not model.predictor.expansions
    if not is_linear or extractor.sampling.parts > 1:
        return
    if not atlas.has_voxels or study.has_personal_atlases:
        return
    if (signal_of_voxel := extractor.signal_of_voxel(atlas)) is None:
        return
    weights, intercept = _on_voxels(model, signal_of_voxel, study)
    grids = {run.image_grid for run in study.runs}
    if len(grids) == 1 and (grid := grids.pop()):
        image = nifti_image(_on_images(weights, atlas, grid, fwhm), grid.affine, atlas.space)
        applies_to = "An image as it stands, with zero where it has no data."
    else:
        image = atlas.to_image(weights.astype(np.float32), model.kind.output_names)
        applies_to = _describe_samples(model, study, fwhm)
    about: dict[str, Any] = {
        "Description": "The model fitted on everyone. Its value is the dot product plus Intercept.",
        "AppliesTo": applies_to,
        "Intercept": intercept if len(intercept) > 1 else intercept[0],
    }
    if model.anchor:
        about["Anchor"] = "The model then shifts each run to fit its pain-free stretch."
    if names:
        about |= {"Volumes": names} if len(names) > 2 else {"PositiveClass": names[1]}
    write_map(
        results.path(f"{entities}signature{atlas.map_extension}"), image, atlas.space, **about
    )


def _on_voxels(model: BrainModel, signal_of_voxel: Array, study: Study) -> tuple[Array, Array]:
    """Weights (voxels, outputs) and intercepts. A mean's weight is shared out among its voxels."""
    assert model.predictor.weights is not None
    nothing = np.zeros_like(model.extracted(study, np.arange(1)))
    intercept = model.predictor.predict(model.prepared(nothing))[0]
    by_signal = model.weights_on_features(model.predictor.weights, nothing.shape[1])
    used = signal_of_voxel >= 0
    signals = signal_of_voxel[used]
    weights = np.zeros((len(used), len(intercept)))
    weights[used] = by_signal[signals] / np.bincount(signals)[signals, None]
    return weights, intercept


def _on_images(weights: Array, atlas: Atlas, grid: Grid, fwhm: float) -> Array:
    """The map takes in the interpolation and the smoothing, so that neither need be repeated."""
    resample = Resampler(atlas, grid.shape, grid.affine)
    pulled = [resample.pull_back(column, grid.shape) for column in weights.T]
    volumes = [smoothed(volume, grid.affine, fwhm).astype(np.float32) for volume in pulled]
    return np.stack(volumes, axis=-1) if len(volumes) > 1 else volumes[0]


def _describe_samples(model: BrainModel, study: Study, fwhm: float) -> str:
    design = design_of(study)
    steps = [f"smoothed by {fwhm:g} mm"] if fwhm else []
    steps.append("interpolated linearly onto this map's grid")
    if design.has_time_series:
        standardised = model.extractor.sampling.standardise
        unit = "each signal's own deviation" if standardised else "per cent of the run's level"
        steps += ["denoised", f"and taken as a change from the run's mean, in {unit}"]
    return f"{design.sample_noun.capitalize()}, {', '.join(steps)}."
