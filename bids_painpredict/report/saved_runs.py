"""A finished run, read back for its page. Images and tables load on first use."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pandas as pd

from bids_painpredict.inputs.reading import opening
from bids_painpredict.inputs.scans.images import read_volume
from bids_painpredict.outputs.spreadsheets import unprotected
from bids_painpredict.outputs.status import Record, run_file
from bids_painpredict.study import Array, Run


def run_labels(records: Sequence[Record]) -> list[str]:
    """Each run's name, less what all of them share."""
    names = [record.prefix.name.split("_")[1:] for record in records]
    shared = set.intersection(*map(set, names)) if len(names) > 1 else set()
    return [" ".join([part for part in name if part not in shared] or name) for name in names]


@dataclass(frozen=True, eq=False)
class SavedRun:
    record: Record
    run: Run
    label: str

    def figure_name(self, description: str) -> str:
        return f"{self.record.prefix.name.partition('_')[2]}_desc-{description}"

    def file(self, ending: str) -> Path:
        return run_file(self.record.prefix, ending)

    def table(self, ending: str) -> pd.DataFrame:
        """Empty if the run has none."""
        if not (path := self.file(ending)).is_file():
            return pd.DataFrame()
        with opening(path):
            return unprotected(pd.read_csv(path, sep="\t", na_values="n/a", keep_default_na=False))

    @property
    def is_rated(self) -> bool:
        return self.record.done.rated_samples > 0

    @property
    def has_stimuli(self) -> bool:
        """Whether its samples are stimuli that last, and not volumes."""
        return "duration" in self.run.samples

    @property
    def has_mean(self) -> bool:
        return self.file("desc-mean_boldref.nii.gz").is_file()

    @cached_property
    def mean(self) -> tuple[Array, Array]:
        return read_volume(self.file("desc-mean_boldref.nii.gz"))

    @cached_property
    def cluster_signals(self) -> pd.DataFrame:
        return self.table("desc-clusters_timeseries.tsv").dropna(axis=1, how="all")

    @cached_property
    def predictions(self) -> pd.DataFrame | None:
        """A saved model's predictions, if they are on the rating's scale."""
        table = self.table("desc-prediction_timeseries.tsv")
        return table if "lower" in table and table["onset"].notna().all() else None
