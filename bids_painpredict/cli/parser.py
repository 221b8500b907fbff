"""The command line, made from the options in `settings`, and how it becomes settings."""

import argparse
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from bids_painpredict import __version__
from bids_painpredict.errors import UsageError, did_you_mean
from bids_painpredict.option_rules import Option, flag
from bids_painpredict.settings import SECTIONS, Settings
from bids_painpredict.workflows.request import OPTIONS, make_settings


class Offered(tuple[str, ...]):
    """Choices that argparse shows but leaves to the settings to check, which name a near match."""

    def __contains__(self, value: object) -> bool:
        return True


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}\nSee bids_painpredict --help.")


def _in_help_order() -> list[Option]:
    places = list(OPTIONS)
    return sorted(OPTIONS.values(), key=lambda o: (places.index(o.before or o.name), not o.before))


def _help_text(option: Option) -> str:
    """What the option does, and its default."""
    text, default = option.help.replace("{choices}", ", ".join(option.choices)), option.default
    if default in (None, ()) or option.kind is bool:
        return text
    return f"{text} (default: {default[0] if option.nargs else default})"


def _how_to_read(option: Option) -> dict[str, Any]:
    """The arguments of `add_argument` that depend on the option's type."""
    if option.kind is bool:
        return {"action": "store_true"}
    convert: Any = partial(str if option.kind is Any else option.kind)
    convert.__name__ = option.number_name  # argparse's word for it in an error
    return {
        "action": "extend" if option.nargs == "+" else "store",
        "nargs": option.nargs,
        "type": convert,
        "choices": Offered(option.choices) or None,
        "metavar": option.metavar,
    }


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
    sections = {title: parser.add_argument_group(title) for title in SECTIONS}
    for option in _in_help_order():
        add = sections[option.section].add_argument
        flags, text = (flag(option.name), *option.aliases), _help_text(option)
        add(*flags, help=text, default=argparse.SUPPRESS, **_how_to_read(option))
    return parser


def parse(arguments: Sequence[str]) -> tuple[str, Settings]:
    """The analysis level and its settings. All faults between options are reported at once."""
    parser = build_parser()
    namespace, unknown = parser.parse_known_args(arguments)
    given = vars(namespace)
    level, folders = given.pop("analysis_level"), (given.pop("bids_dir"), given.pop("output_dir"))
    for name, values in given.items():
        if OPTIONS[name].nargs == "+":
            given[name] = tuple(dict.fromkeys(values))
    flags = parser._option_string_actions
    faults = [f"Unknown argument {word}.{did_you_mean(word, flags)}" for word in unknown]
    try:
        return level, make_settings(*folders, given, (parser.prog, *arguments), faults)
    except UsageError as error:
        parser.error(str(error))
