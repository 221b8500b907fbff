"""Small tables of trials, whose true paths are known."""

import numpy as np
import pandas as pd

TEMPERATURES = (45, 46, 47, 48)


def trial_table(people=6, seed=0, repeats=3, a=1.0, b=1.0, curvature=0.0, regions=4):
    """A cue moves the brain by `a`, and the brain the rating by `b`.

    The stimulus moves both along one curve, and the cue also moves the rating directly.
    """
    rng, count = np.random.default_rng(seed), 2 * len(TEMPERATURES) * repeats
    pattern, parts = np.linspace(0.5, 1.5, regions), []
    for person in range(people):
        temperature = np.repeat(TEMPERATURES, 2 * repeats)
        is_high = np.tile([1, 0], count // 2)
        heat = temperature - np.mean(TEMPERATURES)
        evoked = rng.normal(1, 0.2) * (heat + curvature * heat**2)
        extra = (a + rng.normal(0, 0.3)) * is_high + rng.normal(size=count)
        rating = rng.normal(10, 1) + evoked + (b + rng.normal(0, 0.1)) * extra + is_high
        signals = np.outer(evoked + extra, pattern * rng.normal(1, 0.3, regions))
        signals += rng.normal(size=signals.shape) + rng.normal(size=regions)
        columns = {
            "participant_id": f"sub-{person:02d}",
            "run": np.arange(count) // 2 % repeats + 1,
            "temperature": temperature,
            "cue": np.where(is_high, "high", "low"),
            "rating": 5 * (rating + rng.normal(size=count)),
            "nps": signals.mean(axis=1),
        }
        parts.append(pd.DataFrame(columns | {f"roi_{k}": signals[:, k] for k in range(regions)}))
    return pd.concat(parts, ignore_index=True)
