"""Where a simulated brain responds: the regions, and the shape of the response in them."""

from collections.abc import Mapping

import numpy as np

from bids_painpredict.study import Array, GridAtlas

SOURCE_KINDS = ("blobs", "regions", "fine", "elsewhere")
SOURCES = {
    "R_insula_posterior": 1.0,
    "R_insula_anterior": 0.9,
    "L_insula_anterior": 0.8,
    "R_operculum_parietal": 1.0,
    "R_thalamus_lateral": 0.8,
    "R_postcentral_hand": 0.9,
    "R_cingulate_midanterior": 1.0,
    "L_cingulate_anterior": -0.8,
    "L_cingulate_posterior": -0.8,
}
# Regions of the atlas that pain studies seldom report.
SOURCES_ELSEWHERE = {
    "L_precentral_foot": 1.0,
    "R_precentral_foot": 0.9,
    "L_postcentral_foot": 0.8,
    "R_postcentral_foot": 1.0,
    "R_precentral_hand": 0.9,
    "R_cingulate_posterior": -0.8,
    "L_caudate": -0.8,
}
RATING_HAND = ("L_precentral_hand", "L_postcentral_hand")
SOURCE_RADIUS_MM = 10.0
SIDE_EFFECT_REGIONS = 8


def source_map(
    atlas: GridAtlas,
    gains: Mapping[str, float],
    kind: str,
    person_rng: np.random.Generator,
    pattern_rng: np.random.Generator,
) -> Array:
    """A volume of responses in the regions of `gains`, with a shape from SOURCE_KINDS.

    `person_rng` moves and scales each source a little. `pattern_rng` draws a fine pattern, which
    has a mean of zero in each region, so that only its voxels show it.
    """
    grid = np.moveaxis(np.indices(atlas.labels.shape), 0, -1) * abs(atlas.affine[0, 0])
    strength = np.zeros(atlas.labels.shape)
    for name, gain in gains.items():
        region = atlas.labels == atlas.regions.index(name) + 1
        if not region.any():
            continue
        if kind == "fine":
            values = pattern_rng.normal(size=region.sum())
            profile = values - values.mean()
        elif kind == "regions":
            profile = np.ones(region.sum())
        else:
            centre = grid[region].mean(axis=0) + person_rng.normal(0, 1.5, 3)
            profile = np.linalg.norm(grid[region] - centre, axis=-1) <= SOURCE_RADIUS_MM
        strength[region] = profile * gain * person_rng.uniform(0.8, 1.2)
    return strength


def region_map(atlas: GridAtlas, values: Array) -> Array:
    """A volume with one value in each region, and 0 outside them."""
    return np.asarray(np.r_[0.0, values][atlas.labels])


def bystanders(atlas: GridAtlas, gains: Mapping[str, float], loadings: Array) -> tuple[str, ...]:
    """The regions with no source whose network noise covaries most with the sources'."""
    weights = np.array([gains.get(name, 0.0) for name in atlas.regions])
    covariance = loadings.T @ loadings @ weights
    ranked = [atlas.regions[index] for index in np.argsort(-covariance) if not weights[index]]
    return tuple(ranked[:SIDE_EFFECT_REGIONS])
