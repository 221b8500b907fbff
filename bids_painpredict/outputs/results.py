"""The files of one group analysis: their names, their writer and their reader."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from bids_painpredict import __version__
from bids_painpredict.errors import DataError, OutputWriteError
from bids_painpredict.inputs.layout import Dataset
from bids_painpredict.inputs.reading import read_json
from bids_painpredict.outputs import glossary
from bids_painpredict.outputs.writing import write_image, write_json, write_table
from bids_painpredict.study import Array

FORMAT_VERSION = 1
RECORD = "analysis.json"
TEXT_COLUMNS = ("participant_id", "features", "machine", "ses", "run", "class", "predicted_class")
NAME_COLUMNS = ("region", "signal", "component")


@dataclass(frozen=True)
class Results:
    output_dir: Path
    task: str
    label: str

    def path(self, ending: str) -> Path:
        return self.output_dir / "group" / f"task-{self.task}_desc-{self.label}_{ending}"

    def files(self) -> list[Path]:
        """All that this analysis wrote, its record first."""
        found = self.path("").parent.rglob(self.path("*").name)
        return sorted(found, key=lambda path: path != self.path(RECORD))

    def clear(self) -> None:
        """Remove an older analysis of this label, so that none of it passes for the new one's."""
        for path in self.files():
            try:
                path.unlink()
            except OSError as error:
                raise OutputWriteError(
                    f"Cannot replace {path}: {error.strerror}. Choose a writable OUTPUT_DIR."
                ) from error

    def write_table(self, name: str, table: pd.DataFrame) -> None:
        words = {True: "true", False: "false"}
        table = table.assign(**{c: table[c].map(words) for c in table.select_dtypes(bool)})
        write_table(self.path(f"{name}.tsv"), table, glossary.sidecar(name, table.columns))

    def read_table(self, name: str, rows: int | None = None) -> pd.DataFrame:
        """A table, or its first `rows`; an empty one if this analysis has none."""
        path = self.path(f"{name}.tsv")
        if not path.is_file():
            return pd.DataFrame()
        text = dict.fromkeys(TEXT_COLUMNS + NAME_COLUMNS, str)
        missing = {"na_values": "n/a", "keep_default_na": False}
        return pd.read_csv(path, sep="\t", dtype=text, nrows=rows, low_memory=False, **missing)

    def write_map(self, name: str, volume: Array, affine: Array, **sidecar: Any) -> None:
        write_json(self.path(f"{name}_statmap.json"), sidecar)
        write_image(self.path(f"{name}_statmap.nii.gz"), volume, affine)

    def write_record(self, content: Mapping[str, Any]) -> None:
        """Written last, so it vouches for the other files."""
        versions = {"FormatVersion": FORMAT_VERSION, "Version": __version__}
        write_json(self.path(RECORD), versions | dict(content))

    def read_record(self) -> dict[str, Any]:
        return read_json(self.path(RECORD))

    def checkpoint(self, key: str) -> "Checkpoint":
        folder = self.output_dir / "group"
        return Checkpoint(folder / f".task-{self.task}_desc-{self.label}_{key}_permutations.json")


@dataclass(frozen=True)
class Checkpoint:
    """The finished part of a permutation test. Its name holds a hash of all that it depends on."""

    path: Path

    def load(self) -> dict[str, list[float]]:
        with suppress(DataError):
            return read_json(self.path) if self.path.is_file() else {}
        return {}

    def save(self, finished: dict[str, list[float]]) -> None:
        write_json(self.path, finished)


def model_entities(features: str, machine: str) -> str:
    """The part of a file name that tells models apart."""
    bare = ("".join(filter(str.isalnum, name)) for name in (features, machine))
    return "features-{}_machine-{}".format(*bare)


def write_participants(output_dir: Path) -> None:
    """BIDS wants every folder listed, which only the group level can know."""
    if people := Dataset(output_dir).participants():
        write_table(output_dir / "participants.tsv", pd.DataFrame({"participant_id": people}), {})
