"""Noticing ratings that lie on different scales, where no sidecar says so."""

from collections.abc import Mapping

import numpy as np

from bids_painpredict.study.arrays import groups_of
from bids_painpredict.study.runs import Study
from bids_painpredict.study.scales import is_declared

USUAL_TOPS = (1, 10, 20)
MIN_GAP, MIN_RATIO = 2.5, 4.0


def peaks_of(study: Study) -> dict[str, float]:
    """Each person's largest rating, on the study's common scale."""
    rated = np.flatnonzero(np.isfinite(study.ratings))
    return {
        study.participants[study.person_of_row[rated[own[0]]]]: study.ratings[rated[own]].max()
        for own in groups_of(study.person_of_row[rated])
    }


def undeclared_people(study: Study) -> set[str]:
    return {run.participant for run in study.runs if not is_declared(run.scale)}


def split_by_scale(
    peaks: Mapping[str, float], undeclared: set[str]
) -> tuple[list[str], list[str]] | None:
    """Those on a smaller scale and those on a larger, if they clearly differ.

    People who feel little also rate low. So the lower ratings must use the upper half of a usual
    scale, and a wide gap must part them from all the others.
    """
    for top in USUAL_TOPS:
        lower = [name for name, peak in peaks.items() if 0 < peak <= top]
        higher = [name for name, peak in peaks.items() if peak > top]
        if not (lower and higher and (set(lower) <= undeclared or set(higher) <= undeclared)):
            continue
        low, high = (np.array([peaks[name] for name in names]) for names in (lower, higher))
        fills = np.median(low) >= top / 2
        if fills and high.min() >= MIN_GAP * top and np.median(high) >= MIN_RATIO * top:
            return lower, higher
    return None
