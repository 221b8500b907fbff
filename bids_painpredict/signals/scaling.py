"""Scaling within a run. It uses all kept volumes and no rating, so it cannot leak."""

import numpy as np

from bids_painpredict.memo import once_for_each
from bids_painpredict.study import Array, Run

MANY_COLUMNS, MANY_VALUES_PER_GROUP = 1000, 4000


def centred(series: Array, kept: Array) -> Array:
    """Signals (volumes, columns) around their mean. An absent or constant one is exactly zero."""
    shifted = series - series[kept.argmax()]
    shifted -= (shifted if kept.all() else shifted[kept]).mean(axis=0)
    shifted[:, np.isnan(shifted[0])] = 0
    return np.asarray(shifted)


def standardised(series: Array, kept: Array) -> Array:
    """Signals (volumes, columns) as z-scores over the kept volumes."""
    signals = centred(series, kept)
    spread = signals.std(axis=0, where=kept[:, None])
    return np.divide(signals, spread, out=signals, where=spread > 0)


@once_for_each
def signal_unit(run: Run) -> float:
    """One per cent of the run's level or, where that was removed, its usual fluctuation.

    Both are medians over the regions, which the responses of a few of them hardly move.
    """
    series = run.regions[run.kept]
    spreads = series.std(axis=0)
    varying = spreads > 0
    if not varying.any():
        return 1.0
    level, spread = np.median(series.mean(axis=0)[varying]), np.median(spreads[varying])
    return float(level / 100 if level > 5 * spread else spread)


def around_mean(series: Array, run: Run, standardise: bool) -> Array:
    """Signals (volumes, columns) around their mean, each in its own deviation or in one unit."""
    if standardise:
        return standardised(series, run.kept)
    signals = centred(series, run.kept)
    return np.divide(signals, signal_unit(run), out=signals)


def centre_within(values: Array, groups: list[Array]) -> Array:
    """`values` less the mean of each group of rows. A constant becomes exactly zero."""
    covers_all = sum(map(len, groups)) == len(values)
    result = np.empty_like(values, order="C") if covers_all else values.copy()
    if values[0].size > MANY_COLUMNS or values.size > MANY_VALUES_PER_GROUP * len(groups):
        for rows in groups:
            # Large arrays are slow to copy, so consecutive rows are centred where they lie.
            in_place, span = (rows[1:] - rows[:-1] == 1).all(), slice(rows[0], rows[-1] + 1)
            given, out = (values[span], result[span]) if in_place else (values[rows], None)
            shifted = np.subtract(given, given[0], out=out)
            shifted -= shifted.mean(axis=0)
            if not in_place:
                result[rows] = shifted
    elif groups:
        rows, sizes = np.concatenate(groups), np.array(list(map(len, groups)))
        shifted = values[rows] - values[rows[sizes.cumsum() - sizes]].repeat(sizes, axis=0)
        result[rows] = shifted - _consecutive_means(shifted, sizes).repeat(sizes, axis=0)
    return result


def means_within(values: Array, groups: list[Array]) -> Array:
    """The mean of each group of rows."""
    return _consecutive_means(values[np.concatenate(groups)], np.array(list(map(len, groups))))


def _consecutive_means(values: Array, sizes: Array) -> Array:
    sums = np.add.reduceat(values, sizes.cumsum() - sizes)
    return np.asarray((sums.T / sizes.astype(np.result_type(sums, np.float32))).T)
