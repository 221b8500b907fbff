import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import eval_jacobi
from sklearn.utils.estimator_checks import parametrize_with_checks

from bids_painpredict import NuMethodRegressor
from bids_painpredict.errors import UserError
from bids_painpredict.machines.filters import nu_filter
from tests import literal


@parametrize_with_checks(
    [NuMethodRegressor(kernel=k) for k in ("gaussian", "linear", "polynomial")]
)
def test_passes_the_estimator_checks(estimator, check):
    check(estimator)


@given(st.sampled_from([0.5, 1.0, 1.5]) | st.floats(0.1, 5), st.integers(1, 60), st.floats(0.5, 9))
def test_equals_the_literal_recurrence(nu, n_iter, sigma):
    x, y, _ = literal.episodes(0, people=2, volumes=20, features=4)
    model = NuMethodRegressor("gaussian", sigma, n_iter, nu).fit(x[:30], y[:30])
    path = literal.nu_path(literal.gaussian(x[:30], x[:30], sigma), y[:30], n_iter, nu)
    expected = literal.gaussian(x[30:], x[:30], sigma) @ path[-1]
    np.testing.assert_allclose(model.predict(x[30:]), expected, atol=1e-8)


@pytest.mark.parametrize("nu", [0.5, 1.0, 2.5])
def test_the_residual_is_a_jacobi_polynomial(nu):
    theta = np.linspace(0, 1, 30)
    shape = 25, 2 * nu - 0.5, -0.5
    expected = eval_jacobi(*shape, 1 - 2 * theta) / eval_jacobi(*shape, 1)
    np.testing.assert_allclose(
        1 - theta * nu_filter(nu, (25,)).response(theta)[-1], expected, atol=1e-10
    )


@pytest.mark.parametrize("kernel, power", [("linear", 1), ("polynomial", 2)])
def test_unbounded_kernels_converge_on_large_inputs(kernel, power):
    x = 1000 * np.random.default_rng(0).normal(size=(60, 3))
    y = (x @ [1, -2, 0.5]) ** power
    fitted = NuMethodRegressor(kernel, n_iter=2000).fit(x, y).predict(x)
    np.testing.assert_allclose(fitted, y, atol=1e-3 * np.abs(y).max())


@pytest.mark.parametrize("bad", [{"nu": 0}, {"sigma": -1}, {"n_iter": 0}, {"kernel": "rbf"}])
def test_bad_parameters_are_named(bad):
    with pytest.raises(UserError, match=next(iter(bad))):
        NuMethodRegressor(**bad).fit(np.eye(3), np.arange(3))


def test_another_librarys_name_gets_the_near_match():
    with pytest.raises(ValueError, match=r"mean.*gaussian"):
        NuMethodRegressor("rbf").fit(np.eye(3), np.arange(3))
