"""The slopes of confounds, found at the frequencies where the brain is quiet.

A head that wanders resembles a slow episode by chance, and plain least squares then removes the
episode. Discounting a fixed band of slow frequencies is no cure: the slopes then rest on the small
quick part of the motion, any quicker response disturbs them, and their errors multiply the large
slow part, which adds a drift that the scan never had. So the scan's own spectrum sets the weights,
and a slope that cannot be told from zero is not used.
"""

import numpy as np
from scipy import fft, ndimage

from bids_painpredict.study import Array

ROUNDS = 2
# A fit can absorb a response and so hide it from the residuals. The unfitted spectrum keeps a say.
SAY_OF_UNFITTED = 0.3
PEAK = 1.5  # times the usual power; below this, frequencies count alike
MAX_LEVERAGE = 0.98
COMPARABLE, TEMPERED = 3, 0.5


def whitened_estimator(basis: Array, probes: Array) -> Array:
    """The weights (volumes, columns) whose products with a signal are its slopes on `basis`.

    `basis` is centred and orthonormal. `probes` (volumes, probes) are averages of nearby voxels,
    in which a shared response stands out as it does not in one voxel.
    """
    design, spectra = (fft.dct(each, axis=0, norm="ortho")[1:] for each in (basis, probes))
    unfitted = _quietness(spectra**2)
    rest = _fit(design, spectra, unfitted)[1]
    firmness = TEMPERED if _has_quick_response(rest, basis.shape[1]) else 1.0
    for _ in range(ROUNDS):
        weights = unfitted**SAY_OF_UNFITTED * _quietness(_power(rest, 3)) ** (1 - SAY_OF_UNFITTED)
        weights **= firmness
        solver, rest = _fit(design, spectra, weights)
    # The slopes along these mixtures of the confounds have independent errors.
    directions = np.linalg.eigh(design.T * weights @ design)[1]
    solver = directions.T @ solver
    evidence = np.max((solver @ spectra) ** 2 / (solver**2 @ _power(rest, 5)), axis=1)
    by_chance = 2 * np.log(probes.shape[1] + 3)  # about the largest of so many squared z-scores
    trust = 1 - (by_chance / np.maximum(evidence, by_chance)) ** 2
    solver = directions * trust @ solver
    return np.asarray(fft.idct(np.pad(solver.T, ((1, 0), (0, 0))), axis=0, norm="ortho"))


def _has_quick_response(spectra: Array, confounds: int) -> bool:
    """Whether a rhythm that so many wandering curves cannot mimic rivals the slow changes.

    The slow ones are then more likely drift than pain, and need not be shunned so firmly.
    """
    quietness = _quietness(spectra**2)
    return bool((quietness[2 * confounds :] < COMPARABLE * quietness.min()).any())


def _fit(design: Array, spectra: Array, weights: Array) -> tuple[Array, Array]:
    """Weighted least squares: its solver, and each frequency's residual had it been left out."""
    roots = np.sqrt(weights)
    solver = np.linalg.pinv(design * roots[:, None]) * roots
    leverage = np.minimum(np.vecdot(design, solver.T), MAX_LEVERAGE)
    return solver, (spectra - design @ (solver @ spectra)) / (1 - leverage[:, None])


def _power(spectra: Array, neighbours: int) -> Array:
    # A running sum would lose the noise beside an artefact that is a million times as strong.
    power = ndimage.convolve1d(spectra**2, np.full(neighbours, 1 / neighbours), axis=0)
    return np.asarray(_above_zero(power))


def _quietness(power: Array) -> Array:
    """A frequency's weight. A response in any one probe is enough to lower it."""
    power = _above_zero(power)
    loudest = np.max(power / np.median(power, axis=0), axis=1)
    return np.asarray(1 / np.maximum(loudest, PEAK * np.median(loudest)))


def _above_zero(power: Array) -> Array:
    return np.asarray(power + 1e-12 * power.mean(axis=0) + 1e-100)
