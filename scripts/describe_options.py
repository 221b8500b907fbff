"""Rewrite boutiques.json and docs/options.md from the parser: make generated."""

import argparse
import json
from pathlib import Path

from bids_painpredict.cli.boutiques import IMAGE, descriptor, option_groups

ROOT = Path(__file__).resolve().parents[1]
INTRODUCTION = """\
<!-- `make generated` writes this page from bids_painpredict/cli/parser.py. -->

# Options

`bids_painpredict BIDS_DIR OUTPUT_DIR {participant,group} [options]`. Both levels accept every
option, so one command line serves both. `--help` prints them, and `--version` the version."""


def generated_files(image: str = IMAGE) -> dict[Path, str]:
    return {
        ROOT / "boutiques.json": json.dumps(descriptor(image), indent=2) + "\n",
        ROOT / "docs" / "options.md": options_page(),
    }


def options_page() -> str:
    parts = [INTRODUCTION]
    for title, actions in option_groups():
        if actions[0].option_strings:  # the introduction has the arguments
            rows = [(_usage(action), _meaning(action)) for action in actions]
            parts.append(_section(title, "Option", rows))
    codes = [(fault["code"], fault["description"]) for fault in descriptor()["error-codes"]]
    parts.append(_section("Exit codes", "Code", [(0, "Success."), *codes]))
    return "\n\n".join(parts) + "\n"


def _section(heading: str, column: str, rows: list[tuple[object, str]]) -> str:
    lines = [f"## {heading}", "", f"| {column} | Meaning |", "|---|---|"]
    return "\n".join(lines + [f"| {name} | {meaning} |" for name, meaning in rows])


def _usage(action: argparse.Action) -> str:
    choices = "{" + ",".join(action.choices) + "}" if action.choices else ""
    value = " ".join(action.metavar) if isinstance(action.metavar, tuple) else action.metavar
    words = [*action.option_strings[:1], value or choices, "..." * (action.nargs == "+")]
    return f"`{' '.join(filter(None, words))}`"


def _meaning(action: argparse.Action) -> str:
    text = action.help.replace("*", r"\*").replace("|", r"\|")
    aliases = ", ".join(f"`{flag}`" for flag in action.option_strings[1:])
    return f"{text}; also spelt {aliases}" if aliases else text


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--image", default=IMAGE, help="the image that the descriptor names")
    for path, text in generated_files(parser.parse_args().image).items():
        path.write_text(text)
