"""What the user asked for, in frozen groups so that each step gets only its own part.

Each option is declared here alone, as the field of its name: the annotation gives its type, and
the call its section of --help, its default, help text, metavar and limits. Within a section, --help
keeps the order of this file. After a change, run `make generated`.

Stored runs hold a digest of Ratings, Signals and Target, so their fields keep their order.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

from bids_painpredict.errors import UsageError
from bids_painpredict.option_rules import KERNELS, MAPS, Options, flag, option

Design = Literal["continuous", "trials", "images", "table", "none", "mean-images", "mean-table"]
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

SECTIONS = ("Input", "Ratings and targets", "Signals", "Model", "Validation", "Execution")
_input, _ratings, _signals, _model, _validation, _execution = (
    partial(option, title) for title in SECTIONS
)


# The calls below return dataclass fields, not shared defaults.
# ruff: noqa: RUF009
# fmt: off
@dataclass(frozen=True)
class Selection(Options):
    """Which runs to read. Labels have no `sub-`, `ses-` or `task-` prefix."""

    derivatives: Path | None = _input(
        None, "volumes, CIFTI, parcel series or effect maps; without it, the one usable dataset in "
        "BIDS_DIR/derivatives, else the raw images", "PATH")
    ignore_derivatives: bool = _input(
        False, "preprocess the raw images, whatever BIDS_DIR/derivatives holds")
    images: tuple[Path, ...] = _input(
        (), "a table with a row for each beta or contrast image: participant_id, image and any "
        "other columns; or a row for each volume of the 4D IMAGE that follows", "TABLE")
    participant_label: tuple[str, ...] = _input(
        (), "participants, with or without sub-", "LABEL", prefix="sub-",
        aliases=("--participant_label",))
    session_label: tuple[str, ...] = _input(
        (), "sessions, with or without ses-", "LABEL", prefix="ses-")
    task: str | None = _input(
        None, "the task to analyse", "LABEL", prefix="task-", aliases=("--task-id",))
    bids_filter_file: Path | None = _input(None, "JSON entity filters, as in fMRIPrep", "FILE")
    space: str | None = _input(None, "the space to read, where a derivative has several", "NAME")
    pool: tuple[Path, ...] = _input(
        (), "group level: add the participant outputs of other studies", "OUTPUT_DIR")
    rescale: str | None = _input(
        None, "group level: put images that differ in their units on one scale, by study or by "
        "person", choices=("study", "person"))
    max_fd: float | None = _input(
        None, "leave out runs whose mean framewise displacement is larger", "MM", low=0)
    skip_bids_validation: bool = _input(
        False, "do not warn of misnamed or misplaced files, or of a missing "
        "dataset_description.json", aliases=("--skip_bids_validator",))

    @property
    def space_name(self) -> str:
        """--space without a modifier such as :res-2; empty if it is not given."""
        return (self.space or "").partition(":")[0]


@dataclass(frozen=True)
class Ratings(Options):
    """How events files and recordings become samples."""

    rating_column: str | None = _ratings(
        None, "the column of ratings; without it, the one with a usual name, such as vas, rating "
        "or pain", "NAME")
    design: Literal["auto", "continuous", "trials"] = _ratings(
        "auto", "whether a sample is a volume (continuous) or a stimulus (trials)")
    stimulus_events: tuple[str, ...] = _ratings(
        (), "filters that pick the stimulus rows, all of which must hold: COLUMN=VALUE[,VALUE], or "
        "COLUMN for rows with a value there", "FILTER")
    rating_events: tuple[str, ...] = _ratings((), "filters that pick the rating rows", "FILTER")
    lag: float = _ratings(
        4.0, "pair the volume at time t with the continuous rating at t - lag", "SECONDS",
        low=-60, high=60)
    pause_events: tuple[str, ...] = _ratings(
        (), "filters that pick the rows between a stimulus and its rating that are no stimuli, "
        "such as delays with unusual names", "FILTER")


@dataclass(frozen=True)
class Signals(Options):
    """How scans become signals."""

    atlas: str | None = _signals(
        None, "a *_dseg.nii.gz in the data's space, a *.dlabel.nii for CIFTI, a TemplateFlow "
        "atlas, or brain; without it, the bundled 40 regions", "NAME_OR_FILE")
    denoise: str = _signals(
        "motion-whitened", "the nuisance signals to remove",
        choices=("none", "motion", "motion-whitened", "wm-csf", "acompcor", "scrubbing"))
    smoothing_fwhm: float = _signals(0.0, "spatial smoothing", "MM", low=0, high=30)
    min_correlation: float = _signals(
        0.6, "the least absolute correlation of a voxel in own-clusters", "R", low=0, high=1)
    min_cluster_mm3: float = _signals(400.0, "the least volume of a cluster", "MM3", low=0)
    high_pass: float | None = _signals(
        None, "remove drift with longer periods than this, or 0 for none; without it, 128 for "
        "trials, and none for continuous ratings", "SECONDS", low=0, before="smoothing_fwhm")
    # No option. Stored signals and models set it, if they are of the earlier motion-whitened.
    fixed_weights: bool = False


@dataclass(frozen=True)
class Target(Options):
    """What is predicted. With no field set, it is the rating."""

    target_column: str | None = _ratings(None, "classify trials by this events column", "NAME")
    target_participants: str | None = _ratings(
        None, "predict this column of participants.tsv, once per person", "NAME")
    rating_threshold: float | None = _ratings(
        None, "classify samples as high (at or above this rating) or low", "RATING",
        before="target_participants")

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

    preset: str | None = _model(
        None, "the published method, to the letter; its score is circular", choices=("paper",))
    # The choices of these two are in their registries, against which `make_settings` checks them.
    features: tuple[str, ...] = _model(
        (), "one or more of {choices}; without it, multiscale, with clusters beside it for "
        "scans; or regions for parcel series", "NAME")
    machine: tuple[Any, ...] = _model(("nu-method",), "one or more of {choices}", "NAME")
    kernel: str | None = _model(
        None, "the kernel of the kernel machines; without it, gaussian for clusters and with "
        "--sigmas, and else linear", choices=KERNELS)
    prior: str | None = _model(
        None, "where multiscale should look: pain, none, or a map in the data's space; without it, "
        "pain in MNI space", "NAME_OR_MAP")
    nu: float = _model(1.0, "the order of the nu-method", "NU", low=0.01, high=20)
    sigmas: tuple[float, ...] = _model(
        (), "kernel widths to tune over; without it, the training data set them", "SIGMA", low=1e-9)
    max_iter: int | None = _model(
        None, "tune over 1 to T iterations; without it, up to 200, and on to 800 if needed", "T",
        low=1, high=10_000)
    keep_features: int | None = _model(
        None, "keep the N features that correlate most with the target, inside each fold", "N",
        low=1)
    exclude_regions: tuple[str, ...] = _model(
        (), "regions to leave out; * matches any text", "REGION")
    connectivity_window: float = _model(
        120.0, "the window of connectivity for continuous ratings", "SECONDS", low=1)
    measures: Path | None = _model(
        None, "group level: a table of numbers, with a row for each person; or with a row for each "
        "sample, and columns as in --images", "FILE")
    measure_columns: tuple[str, ...] = _model(
        (), "the features among the columns of --measures; * matches any text", "PATTERN")
    trial_window: tuple[float, float] | None = _signals(
        None, "seconds from the stimulus's onset; without it, from 2 s until 2 s after the "
        "training people's usual rating onset at the latest, or single-trial betas where "
        "responses overlap", ("START", "END"), low=-60, high=600)
    folds: str = _validation(
        "auto", "what is held out: person; session or run, within each person; study; a column of "
        "participants.tsv, such as site or family; or a number of groups of people. auto is "
        "person, or ten groups in a large cohort", "KIND")
    contrast: tuple[str, ...] = _validation(
        (), "compare conditions, A minus B; COLUMN is an events or images column, an entity such "
        "as ses or task, or a column of participants.tsv or sessions.tsv. X=A,B:Y=C,D is the "
        "interaction", "COLUMN=A,B")
    covariates: tuple[str, ...] = _validation(
        (), "columns that adjust each contrast and mediation; motion is a run's mean framewise "
        "displacement", "COLUMN")
    mediation: tuple[str, ...] = _validation(
        (), "does the brain's response carry this column's effect on the ratings?", "COLUMN[=A,B]")
    train_on: tuple[str, ...] = _validation(
        (), "only the samples that pass these filters train, and all are predicted: "
        "COLUMN=VALUE[,VALUE], or COLUMN for samples with a value there", "FILTER")
    pain_free: tuple[float, float] | None = _validation(
        None, "seconds of every continuous run in which no one is in pain, on which its level is "
        "anchored; without it, the training people's ratings tell", ("START", "END"), low=0)
    exact: bool = _validation(False, "use no approximation, however large the cohort")
    stimulus_column: str | None = _validation(
        None, "the events column of stimulus intensity, for its baseline", "NAME")
    signature: tuple[Path, ...] = _validation(
        (), "weight maps whose responses are wanted, with or without ratings: files, FILE,N for "
        "one volume, or pain for the bundled map; give them at both levels", "MAP")
    n_permutations: int | None = _validation(
        None, "refit every model this often under each null, or 0 for none; without it, the first "
        "model is refitted up to 999 times", "N", low=0, high=100_000)
    maps: tuple[str, ...] = _validation(
        (), "where the signal is: one or more of {choices}", "NAME", choices=MAPS)
    searchlight_radius: float = _validation(6.0, "the searchlight's radius", "MM", low=1, high=20)
    random_seed: int = _validation(0, "seeds permutations and folds", "N", low=0)
    analysis_label: str = _validation(
        "main", "keeps group analyses side by side", "LABEL", prefix="desc-")

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "folds", str(self.folds))
        object.__setattr__(self, "prior", self.prior and str(self.prior))
        if self.kernel is None and (self.sigmas or self.preset):
            object.__setattr__(self, "kernel", "gaussian")
        if self.preset:
            object.__setattr__(self, "features", self.features or PAPER["features"])
            refuse_against_preset(vars(self))
        if self.folds.isdecimal() and int(self.folds) < 2:
            raise UsageError(f"--folds {self.folds} holds nothing out. Give a number from 2.")
        for text in self.contrast:
            split_contrast(text)
        for text in self.mediation:
            split_mediation(text)

    @property
    def compared_columns(self) -> list[str]:
        """The columns that a contrast or a mediation names."""
        contrasted = [factor.column for text in self.contrast for factor in split_contrast(text)]
        mediated = [split_mediation(text).column for text in self.mediation]
        return list(dict.fromkeys([*contrasted, *mediated]))

    @property
    def spans_tasks(self) -> bool:
        return "task" in map(str.lower, self.compared_columns)


@dataclass(frozen=True)
class Execution(Options):
    """How the work is done. None of it changes a result."""

    nprocs: int | None = _execution(
        None, "the most CPUs to use; without it, all that the job has", "N", low=1,
        aliases=("--n_cpus", "--n-cpus"))
    dask_scheduler: str | None = _execution(None, "run group work on this Dask cluster", "ADDRESS")
    no_report: bool = _execution(False, "skip the HTML and its figures")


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
    apply_model: Path | None = _model(
        None, "participant level: predict with a saved model; needs no ratings", "FILE")
    command: tuple[str, ...] = ()
    # Fields that the user or a preset set. Stored outputs and models must not contradict them.
    given: frozenset[str] = frozenset()
# fmt: on


def refuse_against_preset(values: Mapping[str, object]) -> None:
    clashes = [flag(name) for name, fixed in PAPER.items() if values.get(name, fixed) != fixed]
    if clashes:
        raise UsageError(f"--preset paper fixes {', '.join(clashes)}. Leave out one of the two.")


class Factor(NamedTuple):
    """COLUMN=A,B. A mediation of a column's numbers names no values."""

    column: str
    first: str = ""
    second: str = ""

    def __str__(self) -> str:
        return f"{self.column}={self.first},{self.second}" if self.first else self.column


def split_contrast(text: str) -> list[Factor]:
    """The one factor of COLUMN=A,B, or the two of the interaction X=A,B:Y=C,D."""
    # Only a colon before the next column parts two factors, so that a value may hold one.
    parts = re.split(r":(?=[^:,=]*=)", text)
    factors = [factor for part in parts if (factor := _factor(part))]
    if len(parts) > 2 or len({factor.column.lower() for factor in factors}) < len(parts):
        raise UsageError(
            f'--contrast "{text}" must name a column and two of its values, as in '
            "ses=drug,placebo; or two columns, as in arm=drug,placebo:ses=post,pre."
        )
    return factors


def split_mediation(text: str) -> Factor:
    if factor := _factor(text):
        return factor
    if "=" in text or not text.strip():
        raise UsageError(
            f'--mediation "{text}" must name a column of numbers, as in temperature; or a column '
            "and two of its values, as in cue=high,low."
        )
    return Factor(text.strip())


def _factor(text: str) -> Factor | None:
    column, _, values = text.partition("=")
    sides = [value.strip() for value in values.split(",")]
    is_valid = column.strip() and len(sides) == 2 and all(sides) and sides[0] != sides[1]
    return Factor(column.strip(), *sides) if is_valid else None
