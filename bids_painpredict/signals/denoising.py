"""Drift and confounds, removed in one regression. Nothing here may depend on the ratings."""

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


DRIFT_SECONDS = 128
HEAD_RADIUS_MM = 50
LEAST_COVERAGE = 0.5  # of a region's voxels, for its signal to count
SIGNALS_PER_BLOCK = 1024
SLOW_WEIGHT = 1 / 400  # of the slow terms, where the weights are fixed


def drift_terms(count: int, tr: float, cutoff_hz: float = 1 / DRIFT_SECONDS) -> Array:
    """The discrete cosines (volumes, terms) that are slower than the cutoff."""
    orders = np.arange(1, min(count - 1, int(2 * count * tr * cutoff_hz)) + 1)
    return np.cos(np.pi / count * np.outer(np.arange(count) + 0.5, orders))


def framewise_displacement(motion: Array) -> Array:
    """Power's measure, from three translations (mm) and three rotations (radians)."""
    steps = np.abs(np.diff(motion, axis=0, prepend=motion[:1]))
    return np.asarray(steps[:, :3].sum(axis=1) + HEAD_RADIUS_MM * steps[:, 3:].sum(axis=1))


def orthonormal_basis(regressors: Array) -> Array:
    """Spans what the regressors add to a constant. Constant and repeated ones drop out."""
    varying = regressors[:, np.ptp(regressors, axis=0) > 0]
    centred = varying - varying.mean(axis=0)
    basis, strengths, _ = np.linalg.svd(centred / np.linalg.norm(centred, axis=0), False)
    return np.asarray(basis[:, strengths > 1e-8])


def denoise(
    signals: Array,
    regressors: Array,
    kept: Array,
    probes: Array | None = None,
    slow: Array | None = None,
) -> None:
    """Regress over the kept volumes and keep the mean, in place on (signals, volumes).

    Censored volumes take no part in the fit, and are interpolated from their neighbours. With
    `probes` (volumes, probes), the slopes are those of `whitened_estimator`. For given probes, the
    step is linear and the same for every signal. With `slow` terms instead, the slopes come mainly
    from what is faster than those.
    """
    basis = orthonormal_basis(regressors[kept])
    if kept.all() and not basis.size:
        return
    estimator = basis
    if probes is not None and probes.size and basis.size:
        from bids_painpredict.signals.denoising import whitened_estimator  # slow to import

        estimator = whitened_estimator(basis, probes[kept])
    elif slow is not None and basis.size:
        terms = orthonormal_basis(slow[kept])
        weighted = basis - (1 - SLOW_WEIGHT) * terms @ (terms.T @ basis)
        estimator = np.linalg.solve(basis.T @ weighted, weighted.T).T
    good, bad = np.flatnonzero(kept), np.flatnonzero(~kept)
    place = np.interp(bad, good, np.arange(len(good)))
    before, after, share = np.floor(place).astype(int), np.ceil(place).astype(int), place % 1
    columns = good if len(bad) else slice(None)
    for start in range(0, len(signals), SIGNALS_PER_BLOCK):
        block = signals[start : start + SIGNALS_PER_BLOCK]
        clean = block[:, columns].astype(float)
        # Taking off the first volume keeps a constant signal exactly constant.
        clean -= ((clean - clean[:, :1]) @ estimator) @ basis.T
        block[:, columns] = clean
        block[:, bad] = clean[:, before] + share * (clean[:, after] - clean[:, before])


def explained_share(regressors: Array, values: Array) -> float | None:
    """The share of the variance of `values` that least squares explains, if they vary."""
    if len(values) < 3 or np.ptp(values) == 0:
        return None
    centred = values - values.mean()
    return float(np.sum((centred @ orthonormal_basis(regressors)) ** 2) / np.sum(centred**2))
