"""Values that are no ratings, such as -999, where no declared scale tells.

Ratings may rest at zero and then leap, so distance from the others is never enough. A value must
also be a usual code for "missing", or lie beyond every usual scale.
"""

import re

import numpy as np

from bids_painpredict.study import Array

CODE = re.compile(r"-(9|77|88|9[789])|99|-?(7{3,}|8{3,}|9{2,}[789])|-32768|32767|65535")
WIDEST_SCALE = 200  # the usual ones end at 1, 10, 100, 180 or 200
FAR = 5  # times the largest other value
ABSURD = 10_000


def gross_values(values: Array) -> Array:
    """Which values are missing codes, or slips such as 5500 among ratings from 0 to 100."""
    slips = np.abs(values) >= _smallest_slip(values[_ordinary(values)])
    return slips | missing_codes(np.where(slips, np.nan, values))


def missing_codes(values: Array) -> Array:
    """Which values are codes for "missing" that the others come nowhere near."""
    ordinary, found = _ordinary(values), np.zeros(len(values), bool)
    for code in sorted(_codes_in(values), key=abs, reverse=True):
        if _stands_apart(code, values[ordinary & ~found & (values != code)]):
            found |= values == code
    return found


def _codes_in(values: Array) -> list[float]:
    whole = np.unique(values[values == values.round()])
    return [value for value in whole.tolist() if CODE.fullmatch(f"{value:.0f}")]


def _ordinary(values: Array) -> Array:
    """All but the large codes, which must not hide each other. A 99 may well be a rating."""
    large = [code for code in _codes_in(values) if abs(code) > WIDEST_SCALE]
    return np.asarray(np.isfinite(values) & ~np.isin(values, large))


def _stands_apart(code: float, others: Array) -> bool:
    if not len(others):
        return code < 0 or code > WIDEST_SCALE
    largest = np.abs(others).max()
    if code == 99:
        return bool(largest <= 10 and _show_their_scale(others))
    if code == -9:
        return bool(others.min() >= 0 and others.min() - code > np.ptp(others) / 2)
    if code < 0 and others.min() >= -0.1 * largest:  # a slider may overshoot its zero a little
        return True
    return bool(abs(code) > 2 * largest and (abs(code) > WIDEST_SCALE or _show_their_scale(others)))


def _show_their_scale(values: Array) -> bool:
    """Whether values spread over their range, and do not just rest at its floor."""
    sizes = np.abs(values)
    return bool(len(np.unique(values)) >= 3 and np.median(sizes) >= 0.3 * sizes.max())


def _smallest_slip(values: Array) -> float:
    sizes = np.unique(np.abs(values))
    for size in sizes[1:][(sizes[1:] > FAR * sizes[:-1]) & (sizes[1:] > WIDEST_SCALE)]:
        inner, outer = values[np.abs(values) < size], values[np.abs(values) >= size]
        rare = len(outer) <= max(1, 0.1 * len(values)) and _show_their_scale(inner)
        wrong_side = outer.max() < 0 <= inner.min()
        absurd = size >= max(ABSURD, 100 * np.abs(inner).max())
        if len(outer) < len(inner) and (rare or wrong_side or absurd):
            return float(size)
    return np.inf
