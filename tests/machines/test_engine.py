from dataclasses import replace

import numpy as np
import pytest

from bids_painpredict import leave_one_subject_out
from bids_painpredict.machines.engine import (
    Moments,
    solve_by_eigenvectors,
    solve_dual,
    solve_primal,
)
from bids_painpredict.machines.filters import lanczos, nu_filter, spaced_counts
from bids_painpredict.machines.spectral import NU_METHOD
from bids_painpredict.machines.tuning import MachineOptions, Problem
from tests import literal


@pytest.mark.parametrize("form", ["rows", "pairs", "features", "eigenvectors"])
def test_held_out_sums_equal_those_of_the_literal_iterates(form):
    x, y, _ = literal.episodes(0, people=7, volumes=10, features=24)
    x /= np.linalg.norm(x, axis=1).max()
    targets = np.column_stack([np.roll(y, k) for k in range(9 if form == "eigenvectors" else 2)])
    kernel, spectral = x @ x.T, nu_filter(1.0, range(1, 41))
    blocks = [slice(0, 5), slice(5, 20), *(slice(at, at + 10) for at in range(20, 70, 10))]
    if form in ("rows", "pairs"):
        outer = [(block,) for block in range(1, 7)] if form == "pairs" else [()]
        solution = solve_dual(kernel, targets, blocks, spectral, 1e-10, outer=outer)[0]
    else:
        (solution,) = solve_primal(Moments.of([x], targets, blocks), spectral, 1e-10)
    train = slice(20 if form == "pairs" else 5, None)
    f = literal.nu_path(kernel[train, train], targets[train, 1], 40) @ kernel[train, :5]
    expected = [f.sum(axis=1), f @ targets[:5, 1], (f**2).sum(axis=1)]
    np.testing.assert_allclose(solution.sums[0, :, 1], expected, rtol=1e-6)


@pytest.mark.parametrize("centre", [False, True])
def test_a_kernels_eigenvectors_give_the_literal_iterates(centre):
    x, y, _ = literal.episodes(0, people=3, volumes=10, features=40)
    x /= np.linalg.norm(x, axis=1).max()
    targets = np.column_stack([np.roll(y, k) for k in range(9)])
    blocks, last = [slice(0, 5), slice(5, 20), slice(20, 30)], np.eye(40)[[-1] * 9]
    solution = solve_by_eigenvectors(x @ x.T, targets, blocks, nu_filter(1.0, range(1, 41)), centre)
    for path, train in ((solution.inner[0], slice(5, 30)), (solution.model, slice(30))):
        centred, y = x - centre * x[train].mean(axis=0), targets[train, 3]
        kernel = centred[train] @ centred.T
        expected = literal.nu_path(kernel[:, train], y - centre * y.mean(), 40)[-1]
        expected = expected if path is solution.model else expected @ kernel[:, :5]
        np.testing.assert_allclose(path.averaged(last)[:, 3], expected, rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize(("nu", "iterations"), [(1.0, 200), (1.0, 3200), (3.0, 800)])
def test_a_filters_table_is_close_to_its_recurrence(nu, iterations):
    spectral = nu_filter(nu, spaced_counts(iterations))
    theta = np.append(np.random.default_rng(0).random(500) ** 8, [0, 1])
    exact, tabulated = spectral.response(theta), spectral.tabulated.response(theta)
    assert 0 < np.abs((tabulated - exact) * theta).max() < 2e-4
    np.testing.assert_array_equal(spectral.tabulated.coarse.response(theta), tabulated[::3])


def test_residuals_are_those_of_the_shifted_systems():
    rng = np.random.default_rng(0)
    spectrum, start, shifts = rng.random(40) ** 4, rng.normal(size=(3, 40)), np.array([0.3, 0.01])
    krylov = lanczos(lambda v: v * spectrum, start, 0.01, np.array([3, 1, 0.1]), 40)
    solved = krylov.filtered(lambda ritz: 1 / np.add.outer(shifts, ritz)) @ krylov.basis
    left = start[:, None] - solved * np.add.outer(shifts, spectrum)
    np.testing.assert_allclose(krylov.residuals(shifts).T, np.linalg.norm(left, axis=2), atol=1e-9)
    assert len(set(krylov.taken.sum(axis=0))) == 3


@pytest.mark.parametrize("kernel", ["linear", "gaussian"])
def test_the_grid_grows_only_for_a_target_that_needs_it(kernel):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 3)) * [1, 1, 0.01]
    noise = rng.normal(size=300)
    y = np.column_stack([x[:, 2] * 100 + 0.1 * noise, noise])[..., None]
    problem = Problem(x, y, np.arange(300) // 60, MachineOptions(kernel, sigmas=(4.0,)))
    grown = NU_METHOD.fit(problem)
    held = NU_METHOD.fit(replace(problem, options=replace(problem.options, max_iter=200)))
    assert held.tuning.chosen["n_iter"] == 200 < grown.tuning.chosen["n_iter"]
    assert np.nanmin(grown.tuning.loss) < held.tuning.loss.min() / 2
    counts, shares = grown.tuning.axes["n_iter"], grown.tuning.weights[0]
    matrix = (
        x @ x.T / np.square(x).sum(1).max() if kernel == "linear" else literal.gaussian(x, x, 4)
    )
    expected = shares @ literal.nu_path(matrix, y[:, 0, 0], 800)[counts - 1] @ matrix
    np.testing.assert_allclose(grown.predictor.predict(x)[:, 0], expected, atol=0.02)
    alone = NU_METHOD.fit(replace(problem, y=y[:, 1:]))
    assert np.isnan(alone.tuning.loss[0, counts > 200]).all()
    np.testing.assert_allclose(*(f.predictor.predict(x)[:, -1] for f in (grown, alone)), atol=1e-3)


def test_very_many_features_are_not_cut_down_to_landmarks():
    x = np.random.default_rng(0).normal(size=(2400, 600))
    options = MachineOptions(sigmas=(70.0,), approximate=True)
    problem = Problem(x, x[:, :1, None], np.arange(2400) // 800, options)
    assert not NU_METHOD.fit(problem).approximations


def test_sharing_solves_between_folds_changes_nothing():
    x, y, groups = literal.episodes(1, people=4, volumes=30, features=10)
    train = groups != 2
    options = MachineOptions(paper_rule=True, sigmas=(2.0, 4.0, 8.0))
    fit = NU_METHOD.fit(Problem(x[train], y[train, None, None], groups[train], options))
    shared = leave_one_subject_out(x, y, groups, options.sigmas)
    assert fit.tuning.chosen == {"sigma": shared.sigma[2], "n_iter": shared.n_iter[2]}
    np.testing.assert_allclose(fit.predictor.predict(x[~train])[:, 0], shared.predictions[~train])


def test_further_columns_are_fitted_as_if_alone():
    x, y, groups = literal.episodes(2, people=4, volumes=30, features=10)
    targets = np.column_stack([y, np.roll(y, 11), 0 * y])[..., None]
    together = NU_METHOD.fit(Problem(x, targets, groups)).predictor.predict(x)
    for column in range(3):
        alone = NU_METHOD.fit(Problem(x, targets[:, [column]], groups)).predictor.predict(x)
        np.testing.assert_allclose(together[:, column], alone[:, 0], atol=0.1)


def test_a_kernel_far_too_narrow_predicts_nothing():
    x, y, groups = literal.episodes(2, people=3, volumes=30, features=10)
    fit = NU_METHOD.fit(Problem(x, y[:, None, None], groups, MachineOptions(sigmas=(1e-6,))))
    np.testing.assert_allclose(fit.predictor.predict(x + 1), 0, atol=1e-3)


def test_nystrom_features_come_close_and_are_recorded():
    x, y, groups = literal.episodes(3, people=7, volumes=120, features=20)
    train = groups > 0
    problem = Problem(x[train], y[train, None, None] - y.mean(), groups[train])
    exact, fast = (
        NU_METHOD.fit(problem),
        NU_METHOD.fit(replace(problem, options=MachineOptions(approximate=True))),
    )
    assert (list(exact.approximations), list(fast.approximations)) == ([], ["Nystrom features"])
    predictions = [fit.predictor.predict(x[~train])[:, 0] for fit in (exact, fast)]
    assert np.corrcoef(predictions)[0, 1] > 0.98
