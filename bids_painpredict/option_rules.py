"""The values that each option may take. The command line and Python are checked by the same."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, fields
from numbers import Integral, Real
from os import PathLike
from pathlib import Path
from typing import Any, get_args, get_origin

from bids_painpredict.errors import UsageError, near_match

DENOISING_STRATEGIES = ("none", "motion", "motion-whitened", "wm-csf", "acompcor", "scrubbing")
KERNELS = ("gaussian", "linear", "polynomial")
MAPS = ("weights", "regions", "searchlight", "glm")
LABEL = re.compile("[A-Za-z0-9+]+")
# The options that take BIDS labels, and the prefix that a label may come with.
PREFIXES = {
    "participant_label": "sub-",
    "session_label": "ses-",
    "task": "task-",
    "analysis_label": "desc-",
}


@dataclass(frozen=True)
class Number:
    """Finite numbers in a range. Called with text, it is an option type for argparse."""

    kind: type
    low: float = -math.inf
    high: float = math.inf

    def __call__(self, text: str) -> Any:
        return self.kind(text)

    def __repr__(self) -> str:
        return "whole number" if self.kind is int else "number"

    def holds(self, value: Any) -> bool:
        is_kind = isinstance(value, Integral if self.kind is int else Real)
        return is_kind and math.isfinite(value) and self.low <= value <= self.high


NUMBERS = {
    "max_fd": Number(float, 0),
    "lag": Number(float, -60, 60),
    "rating_threshold": Number(float),
    "smoothing_fwhm": Number(float, 0, 30),
    "high_pass": Number(float, 0),
    "min_correlation": Number(float, 0, 1),
    "min_cluster_mm3": Number(float, 0),
    "trial_window": Number(float, -60, 600),
    "pain_free": Number(float, 0),
    "nu": Number(float, 0.01, 20),
    "sigmas": Number(float, 1e-9),
    "max_iter": Number(int, 1, 10_000),
    "keep_features": Number(int, 1),
    "connectivity_window": Number(float, 1),
    "n_permutations": Number(int, 0, 100_000),
    "searchlight_radius": Number(float, 1, 20),
    "random_seed": Number(int, 0),
    "nprocs": Number(int, 1),
}
# Feature sets and machines are checked against their registries, when a recipe is made.
CHOICES = {
    "denoise": DENOISING_STRATEGIES,
    "preset": ("paper",),
    "kernel": KERNELS,
    "maps": MAPS,
}


def flag(name: str) -> str:
    """The command-line option that sets a field."""
    return "--" + name.replace("_", "-")


@dataclass(frozen=True)
class Options:
    """A group of options, checked when it is made. One value may stand for a list of one."""

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if value is None and field.default is None:
                continue
            types = (field.type, *get_args(field.type))
            is_list = any(get_origin(each) is tuple for each in types)
            items = _as_list(value) if is_list else (value,)
            if Path in types:
                items = tuple(Path(item) for item in items)
            if field.name in PREFIXES:
                items = tuple(_bare_label(field.name, item) for item in items)
            for item in items:
                _check(field.name, item)
            object.__setattr__(self, field.name, items if is_list else items[0])


def _as_list(value: Any) -> tuple[Any, ...]:
    # A scikit-learn pipeline can be indexed, but is one machine.
    single = isinstance(value, str | PathLike) or hasattr(value, "fit")
    return (value,) if single or not isinstance(value, Iterable) else tuple(value)


def _bare_label(name: str, value: Any) -> str:
    if not isinstance(value, str):
        raise UsageError(f'{flag(name)} cannot be {value!r}. Give a label as text, such as "01".')
    if not LABEL.fullmatch(bare := value.removeprefix(PREFIXES[name])):
        raise UsageError(f'{flag(name)} "{value}" is no BIDS label: use letters and digits.')
    return bare


def _check(name: str, value: Any) -> None:
    if name in CHOICES and value not in CHOICES[name]:
        raise near_match(flag(name), value, CHOICES[name])
    if name in NUMBERS and not (rule := NUMBERS[name]).holds(value):
        raise UsageError(
            f"{flag(name)} cannot be {value!r}. Give a {rule} in [{rule.low:g}, {rule.high:g}]."
        )
