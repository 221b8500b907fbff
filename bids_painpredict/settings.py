"""What the user asked for, in frozen groups so that each step gets only its own part.

A field has the name of its command-line option.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

Design = Literal["continuous", "trials", "images", "none"]

DENOISING_STRATEGIES = ("none", "motion", "motion-whitened", "wm-csf", "acompcor", "scrubbing")
FEATURE_SETS = ("clusters", "own-clusters", "regions", "voxels", "connectivity", "measures")
KERNELS = ("gaussian", "linear", "polynomial")
MAPS = ("weights", "regions", "searchlight", "glm")


@dataclass(frozen=True)
class Selection:
    """Which runs to read. Labels have no `sub-`, `ses-` or `task-` prefix."""

    derivatives: Path | None = None
    images: tuple[Path, ...] = ()
    participant_label: tuple[str, ...] = ()
    session_label: tuple[str, ...] = ()
    task: str | None = None
    bids_filter_file: Path | None = None
    space: str | None = None
    max_fd: float | None = None
    skip_bids_validation: bool = False


@dataclass(frozen=True)
class Ratings:
    """How events files and recordings become samples."""

    rating_column: str | None = None
    design: Literal["auto", "continuous", "trials"] = "auto"
    stimulus_events: tuple[str, ...] = ()
    rating_events: tuple[str, ...] = ()
    lag: float = 4.0


@dataclass(frozen=True)
class Signals:
    """How scans become signals."""

    atlas: str | None = None
    denoise: str = "motion-whitened"
    smoothing_fwhm: float = 0.0
    min_correlation: float = 0.6
    min_cluster_mm3: float = 400.0


@dataclass(frozen=True)
class Target:
    """What is predicted. With no field set, it is the rating."""

    target_column: str | None = None
    target_participants: str | None = None
    rating_threshold: float | None = None


@dataclass(frozen=True)
class Analysis:
    """What the group level fits and tests."""

    preset: str | None = None
    features: tuple[str, ...] = ()
    machine: tuple[str, ...] = ("nu-method",)
    kernel: str = "gaussian"
    nu: float = 1.0
    sigmas: tuple[float, ...] = ()
    max_iter: int = 200
    folds: str = "auto"
    exact: bool = False
    trial_window: tuple[float, float] | None = None
    connectivity_window: float = 120.0
    measures: Path | None = None
    keep_features: int | None = None
    exclude_regions: tuple[str, ...] = ()
    stimulus_column: str | None = None
    signature: tuple[Path, ...] = ()
    n_permutations: int = 0
    maps: tuple[str, ...] = ()
    searchlight_radius: float = 6.0
    random_seed: int = 0
    analysis_label: str = "main"


@dataclass(frozen=True)
class Execution:
    """How the work is done. None of it changes a result."""

    nprocs: int | None = None
    dask_scheduler: str | None = None
    no_report: bool = False


@dataclass(frozen=True)
class Settings:
    """One command."""

    bids_dir: Path
    output_dir: Path
    selection: Selection = field(default_factory=Selection)
    ratings: Ratings = field(default_factory=Ratings)
    signals: Signals = field(default_factory=Signals)
    target: Target = field(default_factory=Target)
    analysis: Analysis = field(default_factory=Analysis)
    execution: Execution = field(default_factory=Execution)
    apply_model: Path | None = None
    command: tuple[str, ...] = ()
    # Fields that the user or a preset set. Stored outputs and models must not contradict them.
    given: frozenset[str] = frozenset()


def flag(name: str) -> str:
    """The command-line option that sets a field."""
    return "--" + name.replace("_", "-")
