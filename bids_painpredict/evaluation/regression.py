"""The second stage of a contrast: one value for each independent unit, tested by least squares."""

from dataclasses import dataclass

import numpy as np

from bids_painpredict.study import Array

PAIRED, WELCH, LEAST_SQUARES, JACKKNIFE, SERIAL = (
    "paired t",
    "Welch",
    "least squares",
    "jackknife over families",
    "AR(1)",
)
AUTOCORRELATIONS = np.linspace(-0.975, 0.975, 40)  # those among which the likeliest is chosen
TOLERANCE = 1e-8


@dataclass(frozen=True)
class Uncertainty:
    variance: float = np.nan
    dof: float = np.nan
    serial_ratio: float = 1.0  # how many times larger the variance is than under independence


@dataclass(frozen=True, eq=False)
class Regression:
    """A weighted sum of the groups' means, at equal covariates.

    Attributes
    ----------
    groups : ndarray
        Each row's group, counted from 0. A paired test has one, of the differences.
    signs : ndarray
        Each group's weight in the sum.
    covariates : ndarray
        As (rows, covariates).
    units : ndarray
        Each row's independent unit. Only a family that is split between groups has two rows.
    is_serial : bool
        Whether the units are one person's, and are numbered in the order of time.
    """

    groups: Array
    signs: Array
    covariates: Array
    units: Array
    is_serial: bool = False

    def of_rows(self, rows: Array) -> "Regression":
        groups, covariates, units = self.groups[rows], self.covariates[rows], self.units[rows]
        return Regression(groups, self.signs, covariates, units, self.is_serial)

    @property
    def design(self) -> Array:
        sizes = np.abs(self.covariates).max(axis=0, initial=0)
        members = self.groups[:, None] == np.arange(len(self.signs))
        return np.hstack([members, self.covariates[:, sizes > 0] / sizes[sizes > 0]])

    @property
    def weights(self) -> Array:
        """The estimate is `weights @ values`. They are NaN if the design cannot give it."""
        design = self.design
        wanted = np.pad(self.signs, (0, design.shape[1] - len(self.signs)))
        weights = wanted @ np.linalg.pinv(design, TOLERANCE)
        return weights if np.allclose(weights @ design, wanted, atol=1e-6) else weights * np.nan

    def residuals(self, values: Array) -> Array:
        design = self.design
        return np.asarray(values - design @ np.linalg.lstsq(design, values, TOLERANCE)[0])

    @property
    def residual_dof(self) -> int:
        return len(self.groups) - int(np.linalg.matrix_rank(self.design, TOLERANCE))

    @property
    def test(self) -> str:
        if len(np.unique(self.units)) < len(self.units):
            return JACKKNIFE
        # Differences that are taken within a session hold none of the drift between sessions.
        if self.is_serial and len(self.signs) > 1:
            return SERIAL
        if self.covariates.any():
            return LEAST_SQUARES
        return WELCH if len(self.signs) > 1 else PAIRED

    def uncertainty(self, values: Array) -> Uncertainty:
        counts = np.bincount(self.groups, minlength=len(self.signs))
        if counts.min() < 2 or (dof := self.residual_dof) < 1:
            return Uncertainty()
        residuals, weights, test = self.residuals(values), self.weights, self.test
        if test == JACKKNIFE:
            return self._jackknife(values)
        if test == LEAST_SQUARES or not residuals.any():
            return Uncertainty(residuals @ residuals / dof * (weights @ weights), dof)
        if test == SERIAL:
            return self._serial(residuals) if dof > 1 else Uncertainty()
        variances = np.bincount(self.groups, residuals**2) / (counts - 1) / counts
        return Uncertainty(
            variances.sum(), variances.sum() ** 2 / np.sum(variances**2 / (counts - 1))
        )

    def _jackknife(self, values: Array) -> Uncertainty:
        others = (self.units != unit for unit in np.unique(self.units))
        without = np.array([self.of_rows(rows).weights @ values[rows] for rows in others])
        fitted = len(self.groups) - self.residual_dof
        return Uncertainty(without.var() * (len(without) - 1), len(without) - fitted + 1)

    def _serial(self, residuals: Array) -> Uncertainty:
        """Under AR(1) errors, fitted by REML, with Satterthwaite's degrees of freedom."""
        weights, dof = self.weights, self.residual_dof
        lags = np.abs(np.subtract.outer(self.units, self.units))
        # REML sees the values only along the directions that the design leaves free.
        free = np.linalg.svd(self.design)[0][:, -dof:]
        seen = residuals @ free

        def fitted(rho: float) -> tuple[float, float, float]:
            """The deviance of this autocorrelation, the errors' variance under it, and itself."""
            shape = free.T @ rho**lags @ free
            variance = seen @ np.linalg.solve(shape, seen) / dof
            return np.linalg.slogdet(shape)[1] + dof * np.log(variance), variance, rho

        _, variance, rho = min(map(fitted, AUTOCORRELATIONS))
        shape, change = rho**lags, lags * rho ** np.maximum(lags - 1, 0)
        relative = np.linalg.solve(free.T @ shape @ free, free.T @ change @ free)
        information = [[dof, relative.trace()], [relative.trace(), (relative @ relative).trace()]]
        spread = weights @ shape @ weights
        gradient = np.array([1, weights @ change @ weights / spread])
        satterthwaite = 1 / (gradient @ np.linalg.pinv(information) @ gradient)
        independent = residuals @ residuals / dof * (weights @ weights)
        ratio = variance * spread / independent
        return Uncertainty(float(variance * spread), float(np.clip(satterthwaite, 1, None)), ratio)
