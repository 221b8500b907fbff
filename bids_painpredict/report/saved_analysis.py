"""A finished group analysis, read back for its page. Tables load on first use."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pandas as pd

from bids_painpredict.errors import DataError
from bids_painpredict.outputs.results import Results, model_entities
from bids_painpredict.outputs.run_status import Done
from bids_painpredict.outputs.runs import RunReader
from bids_painpredict.outputs.status import Record, read_records
from bids_painpredict.study import Atlas

Row = dict[str, Any]  # of the summary
BASELINE_NAMES = {
    ("none", "mean-rating"): "Training mean",
    ("none", "mean-curve"): "Mean curve over time",
    ("nuisance", "nu-method"): "Nuisance signals alone",
    ("clock", "linear"): "Clock alone",
    ("stimulus", "linear"): "Stimulus alone",
}
NULL_NAMES = {
    "circular-shift": "targets shifted in time",
    "curve-swap": "curves swapped between people",
    "within-run-exchange": "trials exchanged within runs",
    "person-exchange": "targets exchanged between people",
}


def identity(row: Row, prefix: str = "") -> tuple[str, str]:
    return row[f"{prefix}features"], row[f"{prefix}machine"]


def name_of(row: Row, prefix: str = "") -> str:
    features, machine = identity(row, prefix)
    return BASELINE_NAMES.get((features, machine), f"{features.replace('+', ' + ')}, {machine}")


def marked_name(row: Row) -> str:
    return name_of(row) + " (circular)" * row["circular"]


def entities_of(row: Row) -> str:
    return model_entities(*identity(row))


def is_scored(row: Row) -> bool:
    return pd.notna(row["n_participants"])


def null_p_values(row: Row) -> dict[str, float]:
    found = {null: row.get(f"p_{null.replace('-', '_')}") for null in NULL_NAMES}
    return {null: p for null, p in found.items() if p is not None and pd.notna(p)}


def is_refitted(row: Row) -> bool:
    return "refitted" in str(row["p_method"])


@dataclass(frozen=True, eq=False)
class SavedAnalysis:
    results: Results
    _tables: dict[str, dict[Any, pd.DataFrame]] = field(default_factory=dict)

    @cached_property
    def record(self) -> dict[str, Any]:
        return self.results.read_record()

    @property
    def settings(self) -> dict[str, Any]:
        return self.record["Settings"]

    @property
    def statistic(self) -> str:
        return self.record["Statistic"]

    @property
    def classes(self) -> list[str]:
        return self.record["Classes"]

    @property
    def space(self) -> str | None:
        return self.record["Atlas"]["Space"]

    @property
    def per_person_target(self) -> bool:
        return self.record["Design"] == "none"

    @property
    def external(self) -> bool:
        return bool(self.record["AppliedModel"])

    @cached_property
    def rows(self) -> list[Row]:
        return self.results.read_table("summary").to_dict("records")

    @cached_property
    def models(self) -> list[Row]:
        """The rows that use the brain alone."""
        return [row for row in self.rows if row["kind"] in ("model", "signature")]

    @cached_property
    def primary(self) -> Row | None:
        """The first model that is not circular. The best of several would flatter the result."""
        return next((r for r in self.models if r["kind"] == "model" and not r["circular"]), None)

    @cached_property
    def featured(self) -> list[Row]:
        """The models that get figures of their own: the first machine of each feature set."""
        first: dict[str, Row] = {}
        for row in sorted(self.models, key=lambda row: row["circular"]):
            first.setdefault(row["features"], row)
        return list(first.values())

    def find(self, features: str, machine: str) -> Row | None:
        return next((row for row in self.rows if identity(row) == (features, machine)), None)

    def part(self, table: str, row: Row) -> pd.DataFrame:
        """One summary row's share of a table; empty if it has none."""
        if table not in self._tables:
            # A table of samples is long, and the models' rows come first in it.
            by_sample = table in ("predictions", "training")
            most = self.record["Samples"] * len(self.models) if by_sample else None
            whole = self.results.read_table(table, most)
            groups = whole.groupby(["features", "machine"]) if len(whole) else []
            self._tables[table] = dict(iter(groups))
        return self._tables[table].get(identity(row), pd.DataFrame())

    def people(self, row: Row, split: str = "test") -> pd.DataFrame:
        """Each person's scores."""
        metrics = self.part("metrics", row)
        if metrics.empty:
            return metrics
        return metrics[metrics["split"] == split].set_index("participant_id")

    def difference(self, row: Row, other: tuple[str, str], metric: str) -> Row | None:
        pairs = self.part("comparisons", row).to_dict("records")
        wanted = (p for p in pairs if identity(p, "other_") == other and p["metric"] == metric)
        return next(wanted, None)

    @cached_property
    def run_records(self) -> list[Record]:
        """The participant level's records of the runs that were analysed."""
        names = set(self.record["RunNames"])
        return [
            record
            for person in sorted({name.partition("_")[0] for name in names})
            for record in read_records(self.results.output_dir, person)
            if record.is_done and record.prefix.name in names
        ]

    @cached_property
    def runs_of(self) -> dict[str, list[Done]]:
        runs: dict[str, list[Done]] = {}
        for record in self.run_records:
            runs.setdefault(record.participant, []).append(record.done)
        return runs

    @cached_property
    def atlas(self) -> Atlas:
        """The atlas that the maps lie on."""
        reader, regions = RunReader(self.results.output_dir), self.record["Atlas"]["Regions"]
        for record in self.run_records[:1]:
            if list((atlas := reader.atlas(record)).regions) == regions:
                return atlas
        raise DataError("the participant outputs have changed since. Run the group level again.")

    @property
    def participants(self) -> list[str]:
        return self.record["Participants"]

    @property
    def scores(self) -> list[str]:
        """The main score, and the one that is shown beside it."""
        return [self.statistic, "auc" if self.classes else "rho2"]

    def tuned(self, row: Row) -> list[str]:
        """The parameters that were tuned."""
        others = ["features", "machine", "loss", "weight"]
        grid = self.part("tuning", row).drop(columns=others, errors="ignore")
        return [name for name in grid.select_dtypes("number") if grid[name].nunique() > 1]

    @property
    def chance(self) -> float:
        return 1 / len(self.classes) if self.classes else 0.0

    @property
    def score_name(self) -> str:
        return "balanced accuracy" if self.classes else "r"

    @property
    def target_name(self) -> str:
        column = self.settings["target_participants"] or self.settings["target_column"]
        if column:
            return f'"{column}"'
        return "high against low ratings" if self.classes else "ratings"

    @property
    def held_out(self) -> str:
        """Who or what the predictions are for."""
        if self.external:
            return "new people"
        kinds = {"run": "held-out runs of the same person", "site": "people from held-out sites"}
        return kinds.get(self.record["Folds"], "held-out people")
