from dataclasses import replace

import numpy as np
import pytest

from bids_painpredict import leave_one_subject_out
from bids_painpredict.machines.engine import Layout, solve_dual, solve_primal
from bids_painpredict.machines.filters import nu_filter
from bids_painpredict.machines.options import MachineOptions
from bids_painpredict.machines.spectral import NU_METHOD
from bids_painpredict.machines.tuning import Problem
from tests import literal


@pytest.mark.parametrize("primal", [False, True])
def test_held_out_sums_equal_those_of_the_literal_iterates(primal):
    x, y, _ = literal.episodes(0, people=3, volumes=20, features=12)
    x /= np.linalg.norm(x, axis=1).max()
    targets, kernel = np.column_stack([y, y[::-1]]), x @ x.T
    layout = Layout(targets, [slice(0, 15), slice(15, 60)], [(0,), (1,)], 1e-10)
    solve, given = (solve_primal, x) if primal else (solve_dual, kernel)
    f = literal.nu_path(kernel[15:, 15:], targets[15:, 1], 40) @ kernel[15:, :15]
    expected = [f.sum(axis=1), f @ targets[:15, 1], (f**2).sum(axis=1)]
    np.testing.assert_allclose(solve(given, layout, nu_filter(1.0, 40)).sums(0, 0)[:, 1], expected)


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
        NU_METHOD.fit(replace(problem, options=MachineOptions(hurry=True))),
    )
    assert (list(exact.approximations), list(fast.approximations)) == ([], ["Nystrom features"])
    predictions = [fit.predictor.predict(x[~train])[:, 0] for fit in (exact, fast)]
    assert np.corrcoef(predictions)[0, 1] > 0.98
