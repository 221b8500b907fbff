"""A new machine: robust regression with Huber's loss.

Copy this file to bids_painpredict/machines/, and add "huber": "huber:HUBER" to the registry there.
"""

import numpy as np
from sklearn.linear_model import HuberRegressor

from bids_painpredict.machines.driver import PathMachine
from bids_painpredict.machines.paths import Solver, Split, each_output
from bids_painpredict.study import Array


@each_output
def huber_path(split: Split, penalties: Array) -> Array:
    machines = [HuberRegressor(alpha=len(split.x) * each, max_iter=1000) for each in penalties]
    fits = [machine.fit(split.x, split.y) for machine in machines]
    return np.transpose([[*fit.coef_, fit.intercept_] for fit in fits])


HUBER = PathMachine(regression=Solver(huber_path, "lambda", np.logspace(2, -2, 5)))
