"""Run as a brainlife App: the config.json of the working directory becomes command lines."""

import json
import shlex
import sys
from pathlib import Path
from typing import Any

from bids_painpredict.cli.boutiques import Entry, descriptor
from bids_painpredict.cli.brainlife_inputs import DERIVATIVE, link_derivative, preprocessed_space
from bids_painpredict.cli.main import main as run
from bids_painpredict.errors import MissingInputError, UsageError, UserError

CONFIG = Path("config.json")
# brainlife's bl2bids lays the inputs out in ./bids.
POSITIONAL = {"bids_dir": "bids", "output_dir": "output", "analysis_level": None}


def command_lines(config: dict[str, Any]) -> list[list[str]]:
    """The arguments of each level to run. Keys are the ids of the Boutiques inputs."""
    options = {entry["id"]: entry for entry in descriptor()["inputs"] if "value-key" in entry}
    staged = {key for dataset in config.get("_inputs") or () for key in dataset.get("keys", ())}
    # brainlife's form sends an untouched field as null or as empty text.
    given = {key: value for key, value in config.items() if value not in (None, "", [])}
    bids_dir, output_dir, level = (given.pop(key, usual) for key, usual in POSITIONAL.items())
    words = []
    for key, value in given.items():
        if key in options:
            words += _words(options[key], value)
        elif not key.startswith("_") and key not in staged:
            raise UsageError(
                f'{CONFIG} has the unknown key "{key}". Use the name of an option, with '
                "underscores, such as rating_column."
            )
    levels = [level] if level else ["participant", "group"]
    folders = [str(Path(str(folder)).absolute()) for folder in (bids_dir, output_dir)]
    return [[*folders, str(level), *words] for level in levels]


def _words(option: Entry, value: Any) -> list[str]:
    flag, fault = option["command-line-flag"], f'{CONFIG} gives "{option["id"]}" as {value!r}.'
    if option["type"] == "Flag":
        if not isinstance(value, bool):
            raise UsageError(f"{fault} Write true or false.")
        return [flag] if value else []
    if isinstance(value, list) and not option.get("list"):
        raise UsageError(f"{fault} Give one value.")
    if isinstance(value, str) and option.get("list"):
        # The form has no field for lists, so one text holds all the values.
        try:
            value = shlex.split(value)
        except ValueError as error:
            raise UsageError(f"{fault} Close the quote, or give a JSON list.") from error
    values = value if isinstance(value, list) else [value]
    if "max-list-entries" in option:
        return [flag, *map(str, values)]
    return [f"{flag}={one}" for one in values]


def _read_config() -> dict[str, Any]:
    try:
        config = json.loads(CONFIG.read_bytes())
    except OSError as error:
        raise MissingInputError(
            f"Cannot read {CONFIG.absolute()}: {error.strerror}. Write the options there."
        ) from error
    except ValueError as error:
        raise UsageError(f"{CONFIG} is not JSON: {error}. Correct it.") from error
    if not isinstance(config, dict):
        raise UsageError(f'{CONFIG} holds no options. Write it as {{"task": "pain"}}.')
    return config


def _with_derivative(config: dict[str, Any]) -> dict[str, Any]:
    if config.get("derivatives") or not (space := preprocessed_space(config)):
        return config
    link_derivative(Path(str(config.get("bids_dir") or POSITIONAL["bids_dir"])), space)
    return config | {"derivatives": str(DERIVATIVE.absolute())}


def main() -> int:
    try:
        commands = command_lines(_with_derivative(_read_config()))
    except UserError as error:
        print(f"Error: {error}", file=sys.stderr)
        return error.exit_code
    for arguments in commands:
        print("$ bids_painpredict", shlex.join(arguments), flush=True)
        if code := run(arguments):
            return code
    return 0


if __name__ == "__main__":
    sys.exit(main())
