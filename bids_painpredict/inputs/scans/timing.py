"""What sidecars and headers say about a run's clock, and about filters already applied."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from bids_painpredict.errors import DataError
from bids_painpredict.inputs.reading import json_number
from bids_painpredict.inputs.scans.discovery import Source
from bids_painpredict.inputs.scans.upstream import recorded_metadata
from bids_painpredict.notes import note
from bids_painpredict.signals.alignment import Timing

MAX_TR = 30.0
MIN_VOLUMES = 3


def read_timing(source: Source, count: int, header_tr: float | None) -> Timing:
    """The scan's own sidecar comes first, then the raw dataset's, and the header last."""
    path, own = source.file.path, recorded_metadata(source)
    if count < MIN_VOLUMES:
        raise DataError(f"{path} has only {count} volume(s). Give the whole time series.")
    start = json_number(own, "StartTime", path) or 0.0
    tr, first = sidecar_clock(source)
    if tr is None and (tr := header_tr):
        note(f"No sidecar gives RepetitionTime, so the header's {tr:g} s is used.")
    if tr is None:
        raise DataError(f"No sidecar of {path} gives RepetitionTime. Add it, in seconds.")
    if not 0 < tr <= MAX_TR:
        raise DataError(
            f"{path} has a RepetitionTime of {tr:g}. Give it in seconds, in its sidecar."
        )
    if header_tr and not np.isclose(header_tr, tr, rtol=1e-3):
        note(
            f"The header's TR of {header_tr:g} s differs from the sidecar's RepetitionTime of "
            f"{tr:g} s, which is used."
        )
    return Timing(count, tr, start + first)


def sidecar_clock(source: Source) -> tuple[float | None, float]:
    """The repetition time, if a sidecar gives it, and the first of VolumeTiming."""
    tr, first = _clock(recorded_metadata(source), source)
    if tr is None:
        return _clock(source.origin.raw.metadata(source.file.entities, "bold"), source)
    return tr, first


def _clock(metadata: dict[str, Any], source: Source) -> tuple[float | None, float]:
    path = source.file.path
    if (tr := json_number(metadata, "RepetitionTime", path)) is not None:
        return tr, 0.0
    if times := metadata.get("VolumeTiming"):
        valid = isinstance(times, list) and all(isinstance(t, int | float) for t in times)
        if not valid or len(times) < 2 or np.ptp(np.diff(times)) > 0.01:
            raise DataError(
                f"The VolumeTiming of {path} is not evenly spaced, which is not supported. "
                "Resample the run to a constant RepetitionTime."
            )
        return float(np.diff(times).mean()), float(times[0])
    # giga_connectome records the rate instead.
    rate = metadata.get("SamplingFrequency")
    return (1 / rate if isinstance(rate, int | float) and rate > 0 else None), 0.0


def recorded_high_pass(source: Source, timing: Timing) -> float | None:
    """The cutoff in Hz of a high-pass filter that the input has been through."""
    metadata = recorded_metadata(source)
    cutoffs = list(_cutoffs(metadata))
    regressors = metadata.get("ConfoundRegressors")
    if isinstance(regressors, list) and any("cosine" in str(name).lower() for name in regressors):
        cosines = sum("cosine" in str(name).lower() for name in regressors)
        cutoffs.append((cosines + 0.5) / (2 * timing.count * timing.tr))
    return max(cutoffs, default=None)


def _cutoffs(value: Any, keys: str = "") -> Iterator[float]:
    """Pipelines nest and spell the cutoff in many ways, and some give it as a period."""
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _cutoffs(item, f"{keys}/{re.sub('[^a-z]', '', key.lower())}")
    elif (
        isinstance(value, list)
        and re.search("(bandpass[a-z]*|freqband)$", keys)
        and len(value) == 2
    ):
        yield from _cutoffs(value[0], "highpass")
    elif type(value) in (int, float) and value > 0:
        named = r"highpass[a-z]*$|highpass.*(cutoff|freq|hz)[a-z]*$|bandpass.*/low(?!pass)[a-z]*$"
        if re.search(named, keys) and "order" not in keys:
            yield value if value < 1 else 1 / value
