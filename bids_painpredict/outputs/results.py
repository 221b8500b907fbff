"""The files of one group analysis: their names, their writer and their reader."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
import pandas as pd

from bids_painpredict.errors import DataError, UserError
from bids_painpredict.inputs.layout import Dataset
from bids_painpredict.inputs.reading import read_json
from bids_painpredict.outputs import analysis_format_1, glossary
from bids_painpredict.outputs.file_lists import analysis_files
from bids_painpredict.outputs.pool import (
    STUDY_COLUMN,
    is_pooled,
    with_qualified_labels,
    with_study_column,
)
from bids_painpredict.outputs.staging import staging
from bids_painpredict.outputs.writing import (
    plain,
    unprotected,
    write_json,
    write_map,
    write_table,
    write_text,
)
from bids_painpredict.study import Array, Atlas

FORMAT_VERSION = 3
RECORD = "analysis.json"
TEXT_COLUMNS = ("participant_id", "features", "machine", "ses", "run", "class", "predicted_class")
NAME_COLUMNS = ("study", "region", "signal", "component", "contrast", "intensity", "unit")
PARTICIPANTS_SIDECAR = {"Description": "The people who have a folder here."}


class MapSidecar(msgspec.Struct, frozen=True, kw_only=True, rename="pascal", omit_defaults=True):
    """The JSON beside a map. A kind of map that has more to say is a subclass."""

    description: str
    volumes: tuple[str, ...] = ()  # their names, if the file has several


@dataclass(frozen=True)
class Results:
    output_dir: Path
    task: str
    label: str
    _staged_in: Path | None = None

    def path(self, ending: str) -> Path:
        return (self._staged_in or self.output_dir) / "group" / f"{self._name}_{ending}"

    @property
    def _name(self) -> str:
        return f"task-{self.task}_desc-{self.label}"

    def files(self) -> list[Path]:
        """All that the stored analysis consists of."""
        return [
            path for path in analysis_files(self.output_dir, self._name).files() if path.exists()
        ]

    @contextmanager
    def replacing(self, keep: Callable[[Path], bool] = lambda _: False) -> Iterator["Results"]:
        """Yield the results to write to. They take the older ones' place once the block ends."""
        with analysis_files(self.output_dir, self._name).replacing(keep) as root:
            yield replace(self, _staged_in=root)

    def write_table(self, name: str, table: pd.DataFrame) -> None:
        words = {True: "true", False: "false"}
        table = table.assign(
            **{c: table[c].map(words) for c in table.select_dtypes([bool, "boolean"])}
        )
        sidecar = glossary.sidecar(name, table.columns)
        if is_pooled(table):
            table, sidecar = with_study_column(table), sidecar | {"study": STUDY_COLUMN}
        write_table(self.path(f"{name}.tsv"), table, sidecar)

    def read_table(self, name: str, rows: int | None = None) -> pd.DataFrame:
        """A table, or its first `rows`; an empty one if this analysis has none."""
        path = self.path(f"{name}.tsv")
        if not path.is_file():
            return pd.DataFrame()
        text = dict.fromkeys(TEXT_COLUMNS + NAME_COLUMNS, str)
        missing = {"na_values": "n/a", "keep_default_na": False}
        with reading_result(path):
            table = pd.read_csv(path, sep="\t", dtype=text, nrows=rows, low_memory=False, **missing)
        table = unprotected(table)
        if "study" in table and read_json(path.with_suffix(".json")).get("study") == STUDY_COLUMN:
            return with_qualified_labels(table)
        return table

    def write_map(self, name: str, atlas: Atlas, values: Array, sidecar: MapSidecar) -> None:
        """`values` is (voxels,) or (voxels, volumes)."""
        path = self.path(f"{name}_statmap{atlas.map_extension}")
        image = atlas.to_image(values, sidecar.volumes)
        write_map(path, image, atlas.space, **plain(sidecar))

    def checkpoint(self, key: str) -> "Checkpoint":
        return Checkpoint(self.output_dir / "group" / f".{self._name}_{key}_permutations.json")


@dataclass(frozen=True)
class Checkpoint:
    """The finished part of a permutation test. Its name holds a hash of all that it depends on."""

    path: Path

    def load(self) -> dict[str, list[float]]:
        with suppress(DataError):
            return read_json(self.path) if self.path.is_file() else {}
        return {}

    def save(self, finished: dict[str, list[float]]) -> None:
        with staging(self.path.parents[1], self.path.stem.lstrip(".")) as stage:
            write_json(stage.root / "group" / self.path.name, finished)
            stage.commit()


@contextmanager
def reading_result(path: Path, *faults: type[Exception]) -> Iterator[None]:
    """Turn the faults of parsing an analysis's file, and further `faults`, into a message."""
    faults += (ValueError, msgspec.ValidationError)
    try:
        yield
    except faults as error:
        raise DataError(f"{path} is damaged ({error}). Run the group level again.") from error


def model_entities(features: str, machine: str) -> str:
    """The part of a file name that tells models apart."""
    bare = ("".join(filter(str.isalnum, name)) for name in (features, machine))
    return "features-{}_machine-{}".format(*bare)


def write_participants(output_dir: Path) -> None:
    """BIDS wants every folder listed, which only the group level can know."""
    path = output_dir / "participants.tsv"
    with staging(output_dir, "participants") as stage:
        people = Dataset(output_dir).participants()
        if people and (not os.path.lexists(path) or _is_our_list(path)):
            sidecar = path.with_suffix(".json")
            write_text(stage.root / path.name, "\n".join(["participant_id", *people, ""]))
            if not os.path.lexists(sidecar) or _is_our_list(path):
                write_json(stage.root / sidecar.name, PARTICIPANTS_SIDECAR)
            stage.commit()


def _is_our_list(path: Path) -> bool:
    """Ours has labels alone, and our sidecar."""
    ours = PARTICIPANTS_SIDECAR, analysis_format_1.PARTICIPANTS_SIDECAR
    with suppress(OSError, UserError):
        is_bare = re.fullmatch(rb"participant_id\n(sub-[^\s,;]+\n)*", path.read_bytes())
        return bool(is_bare) and read_json(path.with_suffix(".json")) in ours
    return False
