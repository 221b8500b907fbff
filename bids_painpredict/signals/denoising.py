"""Drift and confounds, removed in one regression. Nothing here may depend on the ratings."""

import numpy as np

from bids_painpredict.study import Array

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
        from bids_painpredict.signals.whitened_fit import whitened_estimator  # slow to import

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
