"""Which program made a derivative."""

from pathlib import Path

from bids_painpredict.errors import DataError
from bids_painpredict.inputs.reading import read_json

NAME = "bids_painpredict"


def is_our_output(folder: Path) -> bool:
    path = folder / "dataset_description.json"
    try:
        return path.is_file() and read_json(path)["GeneratedBy"][0]["Name"] == NAME
    except (DataError, LookupError, TypeError):
        return False
