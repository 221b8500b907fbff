"""What the user asked for, in frozen groups so that each step gets only its own part.

A field has the name of its command-line option.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from bids_painpredict.errors import UsageError
from bids_painpredict.option_rules import Options, flag

Design = Literal["continuous", "trials", "images", "none", "mean-images"]
InputName = Literal["volumes", "parcels", "raw", "cifti", "images"]

# Beside these, --folds takes a number, or a column of participants.tsv.
FOLD_KINDS = ("auto", "person", "session", "run", "study")
# What --preset paper fixes.
PAPER = {
    "features": ("own-clusters",),
    "machine": ("nu-method",),
    "kernel": "gaussian",
    "nu": 1.0,
    "denoise": "none",
    "smoothing_fwhm": 0.0,
    "lag": 0.0,
}


@dataclass(frozen=True)
class Selection(Options):
    """Which runs to read. Labels have no `sub-`, `ses-` or `task-` prefix."""

    derivatives: Path | None = None
    ignore_derivatives: bool = False
    images: tuple[Path, ...] = ()
    pool: tuple[Path, ...] = ()
    participant_label: tuple[str, ...] = ()
    session_label: tuple[str, ...] = ()
    task: str | None = None
    bids_filter_file: Path | None = None
    space: str | None = None
    max_fd: float | None = None
    skip_bids_validation: bool = False

    @property
    def space_name(self) -> str:
        """--space without a modifier such as :res-2; empty if it is not given."""
        return (self.space or "").partition(":")[0]


@dataclass(frozen=True)
class Ratings(Options):
    """How events files and recordings become samples."""

    rating_column: str | None = None
    design: Literal["auto", "continuous", "trials"] = "auto"
    stimulus_events: tuple[str, ...] = ()
    rating_events: tuple[str, ...] = ()
    lag: float = 4.0


@dataclass(frozen=True)
class Signals(Options):
    """How scans become signals."""

    atlas: str | None = None
    denoise: str = "motion-whitened"
    smoothing_fwhm: float = 0.0
    min_correlation: float = 0.6
    min_cluster_mm3: float = 400.0
    high_pass: float | None = None  # seconds; None leaves it to the design and the strategy
    # How format 1 did motion-whitened. A model of such signals needs new scans done the same way.
    fixed_weights: bool = False


@dataclass(frozen=True)
class Target(Options):
    """What is predicted. With no field set, it is the rating."""

    target_column: str | None = None
    target_participants: str | None = None
    rating_threshold: float | None = None

    @property
    def predicts_ratings(self) -> bool:
        """As numbers, or as high and low."""
        return not (self.target_column or self.target_participants)

    def __post_init__(self) -> None:
        super().__post_init__()
        chosen = [flag(name) for name, value in vars(self).items() if value is not None]
        if len(chosen) > 1:
            raise UsageError(f"{' and '.join(chosen)} each choose the target. Give one.")


@dataclass(frozen=True)
class Analysis(Options):
    """What the group level fits and tests, checked when it is made.

    Parameters
    ----------
    **options
        Each has the name and the meaning of a command-line option, with underscores. One value
        may stand for a list, and `machine` may hold scikit-learn estimators.

    Raises
    ------
    UserError
        If a value is out of range or unknown, or contradicts the preset.
    """

    preset: str | None = None
    features: tuple[str, ...] = ()
    machine: tuple[Any, ...] = ("nu-method",)
    kernel: str = "gaussian"
    nu: float = 1.0
    sigmas: tuple[float, ...] = ()
    max_iter: int | None = None
    folds: str = "auto"
    exact: bool = False
    trial_window: tuple[float, float] | None = None
    pain_free: tuple[float, float] | None = None
    connectivity_window: float = 120.0
    measures: Path | None = None
    keep_features: int | None = None
    exclude_regions: tuple[str, ...] = ()
    stimulus_column: str | None = None
    contrast: tuple[str, ...] = ()
    signature: tuple[Path, ...] = ()
    n_permutations: int = 0
    maps: tuple[str, ...] = ()
    searchlight_radius: float = 6.0
    random_seed: int = 0
    analysis_label: str = "main"

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "folds", str(self.folds))
        if self.preset:
            object.__setattr__(self, "features", self.features or PAPER["features"])
            refuse_against_preset(vars(self))
        if self.folds.isdecimal() and int(self.folds) < 2:
            raise UsageError(f"--folds {self.folds} holds nothing out. Give a number from 2.")
        for name in ("trial_window", "pain_free"):
            window = getattr(self, name)
            if window is not None and not (len(window) == 2 and window[0] < window[1]):
                raise UsageError(
                    f"{flag(name)} takes a start and an end, and must end after it starts."
                )
        for text in self.contrast:
            split_contrast(text)


@dataclass(frozen=True)
class Execution(Options):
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


def refuse_against_preset(values: Mapping[str, object]) -> None:
    clashes = [flag(name) for name, fixed in PAPER.items() if values.get(name, fixed) != fixed]
    if clashes:
        raise UsageError(f"--preset paper fixes {', '.join(clashes)}. Leave out one of the two.")


def split_contrast(text: str) -> tuple[str, str, str]:
    """The column and the two values of COLUMN=A,B."""
    column, _, values = text.partition("=")
    sides = [value.strip() for value in values.split(",")]
    if not column.strip() or len(sides) != 2 or not all(sides) or sides[0] == sides[1]:
        raise UsageError(
            f'--contrast "{text}" must name a column and two of its values, as in ses=drug,placebo.'
        )
    return column.strip(), sides[0], sides[1]
