"""The nu-method as a scikit-learn estimator."""

from collections import deque
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from bids_painpredict.errors import DataError
from bids_painpredict.machines.filters import nu_iterates
from bids_painpredict.machines.kernels import bounded_kernel, check_parameters, usual_distance
from bids_painpredict.study import Array


class NuMethodRegressor(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """Kernel regression f(x) = sum_j c_j K(x, x_j), regularised by stopping early.

    It runs the recurrence itself, in float64, on X and y as given: no centring, no intercept.

    Parameters
    ----------
    kernel : {"gaussian", "linear", "polynomial"}
        The last two are scaled to at most 1 on the training data, so that the iteration converges.
    sigma : float or None
        The kernel's width. None takes the root mean square distance between training samples.
    n_iter : int
        The number of iterations. Fewer regularise more.
    nu : float
        The method's order, any positive number.
    degree : int
        The degree of the polynomial kernel, (1 + <a, b> / sigma^2)^degree.

    Attributes
    ----------
    dual_coef_ : array of shape (samples,) or (samples, targets)
        The coefficients c.
    X_fit_ : array of shape (samples, features)
        The training samples x_j.
    sigma_ : float
        The width in use.
    """

    def __init__(
        self,
        kernel: str = "gaussian",
        sigma: float | None = None,
        n_iter: int = 50,
        nu: float = 1.0,
        degree: int = 2,
    ) -> None:
        self.kernel = kernel
        self.sigma = sigma
        self.n_iter = n_iter
        self.nu = nu
        self.degree = degree

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Run `n_iter` iterations.

        Parameters
        ----------
        X : array of shape (samples, features)
        y : array of shape (samples,) or (samples, targets)

        Returns
        -------
        self

        Raises
        ------
        UserError
            If a parameter or the data cannot be used. It is also a ValueError.
        """
        sigmas = [] if self.sigma is None else [self.sigma]
        check_parameters(self.kernel, sigmas, self.nu, n_iter=self.n_iter, degree=self.degree)
        x, target = self._validated(X, y, multi_output=True, y_numeric=True)
        self.X_fit_ = x.copy()
        self.sigma_ = self.sigma or usual_distance(x)
        self.kernel_ = bounded_kernel(self.kernel, self.sigma_, x, self.degree)
        matrix = self.kernel_(x, x)
        iterates = nu_iterates(
            lambda c: (target - matrix @ c) / len(x), np.zeros(target.shape), self.nu, self.n_iter
        )
        self.dual_coef_ = deque(iterates, maxlen=1)[0]
        return self

    def predict(self, X: ArrayLike) -> Array:
        """Evaluate f.

        Parameters
        ----------
        X : array of shape (samples, features)

        Returns
        -------
        array of shape (samples,) or (samples, targets)
        """
        check_is_fitted(self)
        x = self._validated(X, reset=False)
        return np.asarray(self.kernel_(x, self.X_fit_) @ self.dual_coef_)

    def _validated(self, *arrays: ArrayLike, **rules: bool) -> Any:
        try:
            return validate_data(self, *arrays, dtype=float, **rules)
        except ValueError as error:
            raise DataError(str(error)) from error
