"""Noise with structure: smooth in space or time, or shared by the regions of a network."""

import numpy as np
from scipy import ndimage

from bids_painpredict.study import Array

SMOOTH_NOISE_SIGMA_MM = 4.0
NETWORKS = 6
# How far a person's loadings lie from the usual ones, which have a standard deviation of 1.
NETWORK_SPREAD = 0.3
NETWORK_TIME_CONSTANT_S = 6.0


def smooth(rng: np.random.Generator, shape: tuple[int, ...], widths: tuple[float, ...]) -> Array:
    """Gaussian noise of unit variance, smoothed along each axis by a sigma in samples."""
    noise = ndimage.gaussian_filter(rng.normal(size=shape), widths, mode="wrap")
    return np.asarray(noise / noise.std())


def smooth_in_space(rng: np.random.Generator, shape: tuple[int, ...], voxel_mm: float) -> Array:
    """Noise of unit variance as (x, y, z, volumes), alike in neighbours and white in time."""
    sigma = SMOOTH_NOISE_SIGMA_MM / voxel_mm
    white = rng.standard_normal(shape, np.float32)
    noise = ndimage.gaussian_filter(white, (sigma, sigma, sigma, 0), mode="wrap", truncate=3)
    return np.asarray(noise / noise.std())


def network_loadings(usual: Array, person_rng: np.random.Generator | None = None) -> Array:
    """Each region's loading on the global signal and on each network, as (1 + networks, regions).

    `usual` is (networks, regions) of standard normal values, and `person_rng` moves them a little.
    The global signal has half of the variance, which is about 1 in all.
    """
    if person_rng is not None:
        usual = usual + NETWORK_SPREAD * person_rng.normal(size=usual.shape)
    return np.vstack([np.ones(usual.shape[1]), usual / np.sqrt(len(usual))]) / np.sqrt(2)


def network_courses(rng: np.random.Generator, volumes: int, tr: float) -> Array:
    """AR(1) series of unit variance, as (1 + networks, volumes)."""
    carried = np.exp(-tr / NETWORK_TIME_CONSTANT_S)
    courses = rng.normal(size=(1 + NETWORKS, volumes))
    courses[:, 1:] *= np.sqrt(1 - carried**2)
    for volume in range(1, volumes):
        courses[:, volume] += carried * courses[:, volume - 1]
    return courses
