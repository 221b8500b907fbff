"""Which program made a derivative."""

from pathlib import Path

from bids_painpredict.errors import UserError
from bids_painpredict.inputs.reading import read_json

NAME = "bids_painpredict"


def generator_of(folder: Path) -> str:
    """The name that its description gives, or none."""
    path = folder / "dataset_description.json"
    try:
        return str(read_json(path)["GeneratedBy"][0]["Name"]) if path.is_file() else ""
    except (UserError, LookupError, TypeError):
        return ""


def is_our_output(folder: Path) -> bool:
    return generator_of(folder) == NAME
