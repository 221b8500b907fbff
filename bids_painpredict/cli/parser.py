"""The options, and how they become settings."""

import argparse
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from bids_painpredict import __version__
from bids_painpredict import settings as s
from bids_painpredict.errors import UsageError, did_you_mean
from bids_painpredict.machines.registry import MACHINES
from bids_painpredict.models.features.registry import FEATURE_SETS
from bids_painpredict.option_rules import CHOICES, MAPS, NUMBERS
from bids_painpredict.workflows.request import DEFAULTS, NAMES, make_settings


class Offered(tuple[str, ...]):
    """Choices that argparse shows but leaves to the settings to check, which name a near match."""

    def __contains__(self, value: object) -> bool:
        return True


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}\nSee bids_painpredict --help.")


def _option(group: Any, flags: str, text: str, metavar: Any = None, **details: Any) -> None:
    names = flags.split()
    field = names[0][2:].replace("-", "_")
    default = DEFAULTS.get(field)
    if field in NUMBERS:
        details["type"] = NUMBERS[field]
    if choices := (CHOICES | NAMES).get(field):
        details["choices"] = Offered(choices)
    if default not in (None, ()) and default is not False:
        text += f" (default: {default[0] if isinstance(default, tuple) else default})"
    if details.get("nargs") == "+":
        details["action"] = "extend"
    if metavar:
        details["metavar"] = metavar
    group.add_argument(*names, help=text, default=argparse.SUPPRESS, **details)


# fmt: off
def _add_input(add: Callable[..., None]) -> None:
    add("--derivatives", "volumes, CIFTI, parcel series or effect maps; without it, "
        "the one usable dataset in BIDS_DIR/derivatives, else the raw images", "PATH", type=Path)
    add("--ignore-derivatives", "preprocess the raw images, whatever BIDS_DIR/derivatives holds",
        action="store_true")
    add("--images", "a table with a row for each beta or contrast image: participant_id, image and "
        "any other columns; or a row for each volume of the 4D IMAGE that follows", "TABLE",
        nargs="+", type=Path)
    add("--participant-label --participant_label", "participants, with or without sub-", "LABEL",
        nargs="+")
    add("--session-label", "sessions, with or without ses-", "LABEL", nargs="+")
    add("--task --task-id", "the task to analyse", "LABEL")
    add("--bids-filter-file", "JSON entity filters, as in fMRIPrep", "FILE", type=Path)
    add("--space", "the space to read, where a derivative has several", "NAME")
    add("--pool", "group level: add the participant outputs of other studies", "OUTPUT_DIR",
        nargs="+", type=Path)
    add("--max-fd", "leave out runs whose mean framewise displacement is larger", "MM")
    add("--skip-bids-validation --skip_bids_validator", "do not warn of misnamed or misplaced "
        "files, or of a missing dataset_description.json", action="store_true")


def _add_target(add: Callable[..., None]) -> None:
    add("--rating-column", "the column of ratings; without it, the one with a usual name, such as "
        "vas, rating or pain", "NAME")
    add("--design", "whether a sample is a volume (continuous) or a stimulus (trials)",
        choices=("auto", "continuous", "trials"))
    add("--stimulus-events", "filters that pick the stimulus rows, all of which must hold: "
        "COLUMN=VALUE[,VALUE], or COLUMN for rows with a value there", "FILTER", nargs="+")
    add("--rating-events", "filters that pick the rating rows", "FILTER", nargs="+")
    add("--lag", "pair the volume at time t with the continuous rating at t - lag", "SECONDS")
    add("--target-column", "classify trials by this events column", "NAME")
    add("--rating-threshold", "classify samples as high (at or above this rating) or low", "RATING")
    add("--target-participants", "predict this column of participants.tsv, once per person", "NAME")


def _add_signals(add: Callable[..., None]) -> None:
    add("--atlas", "a *_dseg.nii.gz in the data's space, a *.dlabel.nii for CIFTI, a TemplateFlow "
        "atlas, or brain; without it, the bundled 40 regions", "NAME_OR_FILE")
    add("--denoise", "the nuisance signals to remove")
    add("--high-pass", "remove drift with longer periods than this, or 0 for none; without it, 128 "
        "for trials, and none for continuous ratings", "SECONDS")
    add("--smoothing-fwhm", "spatial smoothing", "MM")
    add("--min-correlation", "the least absolute correlation of a voxel in own-clusters", "R")
    add("--min-cluster-mm3", "the least volume of a cluster", "MM3")
    add("--trial-window", "seconds from the stimulus's onset; without it, from 2 s until 2 s after "
        "the training people's usual rating onset at the latest", ("START", "END"), nargs=2)


def _add_model(add: Callable[..., None]) -> None:
    add("--preset", "the published method, to the letter; its score is circular")
    add("--features", f"one or more of {', '.join(FEATURE_SETS)}; without it, clusters, or "
        "regions for parcel series", "NAME", nargs="+")
    add("--machine", f"one or more of {', '.join(MACHINES)}", "NAME", nargs="+")
    add("--kernel", "the kernel of the kernel machines")
    add("--nu", "the order of the nu-method", "NU")
    add("--sigmas", "kernel widths to tune over; without it, the training data set them", "SIGMA",
        nargs="+")
    add("--max-iter", "tune over 1 to T iterations; without it, up to 200, and on to 800 if "
        "needed", "T")
    add("--keep-features", "keep the N features that correlate most with the target, inside each "
        "fold", "N")
    add("--exclude-regions", "regions to leave out; * matches any text", "REGION", nargs="+")
    add("--connectivity-window", "the window of connectivity for continuous ratings", "SECONDS")
    add("--measures", "a TSV of numbers per participant_id, for --features measures", "FILE",
        type=Path)
    add("--apply-model", "participant level: predict with a saved model; needs no ratings", "FILE",
        type=Path)


def _add_validation(add: Callable[..., None]) -> None:
    add("--folds", "what is held out: person; session or run, within each person; study; a column "
        "of participants.tsv, such as site or family; or a number of groups of people. auto is "
        "person, or ten groups in a large cohort", "KIND")
    add("--contrast", "compare conditions, A minus B; COLUMN is an events or images column, an "
        "entity such as ses, or a column of participants.tsv or sessions.tsv", "COLUMN=A,B",
        nargs="+")
    add("--pain-free", "seconds of every continuous run in which no one is in pain, on which its "
        "level is anchored; without it, the training people's ratings tell", ("START", "END"),
        nargs=2)
    add("--exact", "use no approximation, however large the cohort", action="store_true")
    add("--stimulus-column", "the events column of stimulus intensity, for its baseline", "NAME")
    add("--signature", "weight maps whose responses are wanted, with or without ratings; give them "
        "at both levels", "MAP", nargs="+", type=Path)
    add("--n-permutations", "full refits under each null", "N")
    add("--maps", f"where the signal is: one or more of {', '.join(MAPS)}", "NAME", nargs="+")
    add("--searchlight-radius", "the searchlight's radius", "MM")
    add("--random-seed", "seeds permutations and folds", "N")
    add("--analysis-label", "keeps group analyses side by side", "LABEL")


def _add_execution(add: Callable[..., None]) -> None:
    add("--nprocs --n_cpus --n-cpus", "the most CPUs to use; without it, all that the job has", "N")
    add("--dask-scheduler", "run group work on this Dask cluster", "ADDRESS")
    add("--no-report", "skip the HTML and its figures", action="store_true")
# fmt: on


def build_parser() -> Parser:
    parser = Parser(
        prog="bids_painpredict",
        usage="%(prog)s BIDS_DIR OUTPUT_DIR {participant,group} [options]",
        description="Predict pain ratings from fMRI. Both levels accept every option.",
        allow_abbrev=False,
    )
    parser.add_argument("bids_dir", metavar="BIDS_DIR", type=Path, help="the raw BIDS dataset")
    parser.add_argument("output_dir", metavar="OUTPUT_DIR", type=Path, help="the output folder")
    parser.add_argument(
        "analysis_level",
        choices=("participant", "group"),
        help="participant extracts signals; group trains and validates models",
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    for title, add_options in (
        ("Input", _add_input),
        ("Ratings and targets", _add_target),
        ("Signals", _add_signals),
        ("Model", _add_model),
        ("Validation", _add_validation),
        ("Execution", _add_execution),
    ):
        add_options(partial(_option, parser.add_argument_group(title)))
    return parser


def parse(arguments: Sequence[str]) -> tuple[str, s.Settings]:
    """The analysis level and its settings. All faults between options are reported at once."""
    parser = build_parser()
    namespace, unknown = parser.parse_known_args(arguments)
    given: dict[str, Any] = {
        name: tuple(value if name in ("trial_window", "pain_free") else dict.fromkeys(value))
        if isinstance(value, list)
        else value
        for name, value in vars(namespace).items()
    }
    faults = [_unknown_option(word, parser) for word in unknown]
    level, folders = given.pop("analysis_level"), (given.pop("bids_dir"), given.pop("output_dir"))
    try:
        return level, make_settings(*folders, given, (parser.prog, *arguments), faults)
    except UsageError as error:
        parser.error(str(error))


def _unknown_option(word: str, parser: Parser) -> str:
    return f"Unknown argument {word}.{did_you_mean(word, parser._option_string_actions)}"
