"""The mean prediction at each intensity of the stimulus, and forced choice between two."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
import pandas as pd

from bids_painpredict.evaluation.contrasts import Contrast, Values
from bids_painpredict.evaluation.estimates import mean_estimate
from bids_painpredict.models.training import independent_units
from bids_painpredict.study import Array, Study, groups_of

MOST_INTENSITIES = 12
BINS = 5  # for intensities that were calibrated for each person


def intensities_of(study: Study, column: str) -> dict[str, Array]:
    """Each intensity's rows, as a mask, from the lowest."""
    cells = study.as_given[column]
    numeric = pd.api.types.is_numeric_dtype(cells)
    if cells.nunique() > MOST_INTENSITIES:
        if not numeric:
            return {}
        cells = cells.groupby(pd.qcut(cells, BINS, duplicates="drop")).transform("median")
    return {
        f"{value:g}" if numeric else value: (cells == value).to_numpy()
        for value in sorted(cells.dropna().unique())
    }


def pairs_of(column: str, intensities: dict[str, Array]) -> list[Contrast]:
    """Each intensity less each lower one."""
    return [
        Contrast(
            f"{column}={high},{low}", high, low, intensities[high].astype(int) - intensities[low]
        )
        for low, high in combinations(intensities, 2)
    ]


def intensities_table(
    study: Study, intensities: dict[str, Array], measured: Sequence[Values]
) -> pd.DataFrame:
    units = independent_units(study, np.arange(len(study.run_of_row)))
    records = []
    for each in measured:
        for name, mask in intensities.items():
            rows = np.flatnonzero(mask & np.isfinite(each.values))
            means = np.array([each.values[rows[own]].mean() for own in groups_of(units[rows])])
            found = mean_estimate(means)
            cells = {
                "n": len(means),
                "mean": found.value,
                "ci_low": found.low,
                "ci_high": found.high,
            }
            records.append(each.identity | {"intensity": name} | cells)
    return pd.DataFrame(records)
