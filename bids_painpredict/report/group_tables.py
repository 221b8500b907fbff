"""The tables of a group page."""

from collections.abc import Callable
from typing import Any

import pandas as pd

from bids_painpredict.report.page import Table
from bids_painpredict.report.saved_analysis import (
    Row,
    SavedAnalysis,
    identity,
    is_scored,
    marked_name,
    name_of,
)
from bids_painpredict.report.words import amount, estimate, heading, number, p_value, sentence

Show = Callable[[Any], str]


def summary_table(saved: SavedAnalysis) -> Table:
    others: dict[str, Show] = {"accuracy": number, "auc": number, "rho2": number, "mse": amount}
    others |= {"between_person_r": number, "interval_coverage": lambda v: number(v, ".0%")}
    others = {c: show for c, show in others.items() if any(pd.notna(r.get(c)) for r in saved.rows)}
    rows = [
        [
            marked_name(row),
            estimate(row, saved.statistic),
            p_value(row["p_value"]),
            *(show(row[column]) for column, show in others.items()),
        ]
        if is_scored(row)
        else [marked_name(row), f"n/a. {row['note']}"]
        for row in saved.rows
    ]
    header = ["Model or baseline", f"{heading(saved.statistic)} [95%]", "p", *map(heading, others)]
    return Table(header, rows, styles=[_style(saved, row) for row in saved.rows])


def _style(saved: SavedAnalysis, row: Row) -> str:
    if row is saved.primary:
        return "primary"
    return "circular" if row["circular"] else "baseline" * (row["kind"] == "baseline")


def notes_table(saved: SavedAnalysis) -> Table:
    noted = [row for row in saved.rows if is_scored(row) and pd.notna(row["note"])]
    return Table(["Model or baseline", "Note"], [[marked_name(r), r["note"]] for r in noted], 2)


def _metrics(saved: SavedAnalysis) -> list[str]:
    return [saved.statistic, *["mse"] * (not saved.classes)]


def gains_table(saved: SavedAnalysis) -> Table:
    rows = [
        [name_of(row), f"{sentence(row['baseline'])} alone"]
        + [estimate(row, f"gain_{metric}") for metric in _metrics(saved)]
        for row in saved.rows
        if row["kind"] == "combined"
    ]
    header = ["Model", "Against", f"Rise in {saved.score_name} [95%]"]
    return Table(header + ["Fall in MSE [95%]"] * (not saved.classes), rows, 2)


def comparisons_table(saved: SavedAnalysis) -> Table:
    rows, styles = [], []
    for row in saved.models:
        pairs = saved.part("comparisons", row).to_dict("records")
        found = {(identity(pair, "other_"), pair["metric"]): pair for pair in pairs}
        for other in saved.rows:
            if (identity(other), saved.statistic) in found:
                cells = [found[identity(other), metric] for metric in _metrics(saved)]
                names = [marked_name(row), marked_name(other)]
                rows.append(names + [estimate(cell, "difference", "") for cell in cells])
                styles.append("circular" * cells[0]["circular"])
    header = ["Model", "Less", *(f"{heading(metric)} [95%]" for metric in _metrics(saved))]
    return Table(header, rows, 2, styles)


def classes_table(saved: SavedAnalysis, row: Row) -> Table:
    columns = ["sensitivity", "specificity", "ppv", "npv", "auc"]
    rows = [
        [entry["class"], *(number(entry[column]) for column in columns)]
        for entry in saved.part("classes", row).to_dict("records")
    ]
    styles = ["circular"] * len(rows) * row["circular"]
    return Table(["Class", *map(heading, columns)], rows, styles=styles)


def left_out_table(saved: SavedAnalysis) -> Table:
    analysed = set(saved.record["Participants"])
    rows = []
    for entry in saved.record["LeftOut"]:
        person = entry["participant_id"]
        what = entry["run"] or ("a run" if person in analysed else "all runs")
        rows.append([person, what.removeprefix(f"{person}_"), entry["reason"]])
    return Table(["Person", "Run", "Reason"], sorted(rows), 3)
