"""The paper's nested tuning as a NumPy user would write it: plainly, and with care."""

from itertools import combinations

import numpy as np
from scipy.spatial.distance import cdist

from tests.literal import nu_path

SIGMAS, MAX_ITER = np.geomspace(4, 40, 10), 200


def _errors(y, predictions):
    return np.linalg.norm(y - predictions, axis=1) / np.linalg.norm(y)


def _paper_choice(errors):
    """The width's place and the iterations, from errors (widths, inner people, iterations)."""
    counts = np.floor((np.argmin(errors, axis=2) + 1).mean(axis=1)).astype(int)
    best = np.argmin(np.mean(errors, axis=1)[np.arange(len(counts)), counts - 1])
    return best, counts[best]


def _predict(distances, y, train, test, sigma, iterations):
    within, across = (
        np.exp(distances[np.ix_(train, rows)] / (-2 * sigma**2)) for rows in (train, test)
    )
    return nu_path(within, y[train], iterations) @ across


def cached_fold(distances, y, groups, outer):
    """One outer fold of the plain loop, given the squared distances."""
    inner = [groups == person for person in np.setdiff1d(groups, [outer])]
    train = groups != outer
    errors = [
        [
            _errors(y[test], _predict(distances, y, train & ~test, test, s, MAX_ITER))
            for test in inner
        ]
        for s in SIGMAS
    ]
    best, count = _paper_choice(errors)
    return _predict(distances, y, train, ~train, SIGMAS[best], count)[-1]


def cached_loop(x, y, groups, people):
    """The plain loop with its distances cached, which predicts each of `people`."""
    distances = cdist(x, x, "sqeuclidean")
    return [cached_fold(distances, y, groups, outer) for outer in people]


def careful_loop(x, y, groups):
    """It also builds each kernel once, and trains once for leaving out (a, b) and (b, a)."""
    distances, people = cdist(x, x, "sqeuclidean"), np.unique(groups)
    errors = {}
    for sigma in SIGMAS:
        kernel = np.exp(distances / (-2 * sigma**2))
        for pair in combinations(people, 2):
            train = ~np.isin(groups, pair)
            path = nu_path(kernel[np.ix_(train, train)], y[train], MAX_ITER)
            for outer, inner in (pair, pair[::-1]):
                test = groups == inner
                errors[outer, sigma, inner] = _errors(y[test], path @ kernel[np.ix_(train, test)])
    predictions, choices = np.zeros(len(y)), []
    for outer in people:
        own = [[errors[outer, s, inner] for inner in people if inner != outer] for s in SIGMAS]
        best, count = _paper_choice(own)
        test = groups == outer
        predictions[test] = _predict(distances, y, ~test, test, SIGMAS[best], count)[-1]
        choices.append((SIGMAS[best], count))
    return predictions, *map(np.array, zip(*choices, strict=True))
