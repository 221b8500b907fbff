"""The paper's nested tuning at its own size, beside the loop that a careful user would write."""

import numpy as np

from benchmarks.common import heading, row, timed, unit
from benchmarks.loops import MAX_ITER, SIGMAS, careful_loop
from bids_painpredict import leave_one_subject_out
from bids_painpredict.machines.spectral import NU_METHOD
from bids_painpredict.machines.tuning import MachineOptions, Problem
from bids_painpredict.parallel import run_jobs
from bids_painpredict.settings import Execution
from tests.literal import episodes

SEEDS, REPEATS = (11, 12), 5


def shared_folds(x, y, groups):
    result = leave_one_subject_out(x, y, groups, SIGMAS, MAX_ITER)
    return result.predictions, result.sigma, result.n_iter


def one_fold(data, person):
    x, y, groups = data
    train = groups != person
    options = MachineOptions(sigmas=tuple(SIGMAS), max_iter=MAX_ITER, paper_rule=True)
    fit = NU_METHOD.fit(Problem(x[train], y[train, None, None], groups[train], options))
    return fit.predictor.predict(x[~train])[:, 0], *fit.tuning.chosen.values()


def separate_folds(x, y, groups):
    """As the command line runs them, since each of its folds may have other features."""
    folds = run_jobs(one_fold, (x, y, groups), np.unique(groups), Execution(), "folds")
    predictions, sigma, n_iter = zip(*folds, strict=True)
    return np.concatenate(predictions), np.array(sigma), np.array(n_iter)


def main():
    studies = [episodes(seed) for seed in SEEDS]
    times, expected = zip(*(timed(careful_loop, *study) for study in studies), strict=True)
    careful = np.mean(times)
    heading("7 x 300 x 80, 10 widths, 200 iterations", "Time", "Speed", "Agreement with the loop")
    row(
        "Plain loop, distances cached (the unit)", f"{unit():.1f} s", f"{careful / unit():.1f}x", ""
    )
    row("Careful loop, which also shares kernels and fold pairs", f"{careful:.1f} s", "1x", "")
    for name, tune in (
        ("The command line's tuning, fold by fold", separate_folds),
        ("`leave_one_subject_out`", shared_folds),
    ):
        seconds, same, gaps = [], [], []
        for study, (predictions, sigma, n_iter) in zip(studies, expected, strict=True):
            times, results = zip(*(timed(tune, *study) for _ in range(REPEATS)), strict=True)
            seconds.append(np.median(times))
            same.extend((results[0][1] == sigma) & (results[0][2] == n_iter))
            gaps.append(np.abs(results[0][0] - predictions).max() / np.ptp(study[1]))
        agreement = f"{sum(same)} of {len(same)} choices, within {max(gaps):.3%} of the range"
        row(name, f"{np.mean(seconds):.2f} s", f"{careful / np.mean(seconds):.0f}x", agreement)


if __name__ == "__main__":
    main()
