"""The tables of scores on a group page."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from bids_painpredict.report.names import name_of
from bids_painpredict.report.page import Table
from bids_painpredict.report.saved_analysis import Row, SavedAnalysis
from bids_painpredict.report.words import (
    LEVELS,
    amount,
    estimate,
    estimate_in,
    heading,
    number,
    p_value,
    sentence,
)

FURTHER_SCORES: dict[str, Callable[[Any], str]] = {
    "accuracy": number,
    "auc": number,
    "rho2": number,
    "mse": amount,
    "interval_coverage": partial(number, form=".0%"),
}


def _shown_as(metric: str) -> Callable[[Any], str] | None:
    return amount if metric == "mse" else None


def summary_table(saved: SavedAnalysis) -> Table:
    statistic = saved.kind.statistic
    shown = [row for row in saved.rows if row.n_participants or row.kind != "baseline"]
    others = {
        name: show
        for name, show in FURTHER_SCORES.items()
        if any(name in row.scores for row in saved.rows)
    }
    rows = [
        [name_of(row), estimate(row.score(statistic)), p_value(row.p_value)]
        + [show(row.score(name).value) for name, show in others.items()]
        if row.n_participants
        else [name_of(row), f"n/a. {row.note}"]
        for row in shown
    ]
    header = ["Model or baseline", f"{heading(statistic)} [95%]", "p", *map(heading, others)]
    return Table(header, rows, styles=[_style(saved, row) for row in shown])


def _style(saved: SavedAnalysis, row: Row) -> str:
    if row is saved.primary:
        return "primary"
    return "circular" if row.circular else row.kind


def levels_table(saved: SavedAnalysis) -> Table:
    rows = [row for row in saved.rows if any(f"{level}_r" in row.scores for level in LEVELS)]
    levels = [level for level in LEVELS if any(f"{level}_r" in row.scores for row in rows)]
    if len(levels) < 2:
        return Table([], [])
    cells = [[name_of(row), *(estimate(row.score(f"{each}_r")) for each in levels)] for row in rows]
    header = ["Model or baseline", *(sentence(LEVELS[level]) for level in levels)]
    return Table(header, cells, styles=[_style(saved, row) for row in rows])


def studies_table(saved: SavedAnalysis) -> Table:
    rows = [
        [
            own["study"],
            name_of(row),
            estimate(estimate_in(own, saved.kind.statistic)),
            str(own["n_participants"]),
        ]
        for row in saved.models
        for own in saved.part("studies", row).to_dict("records")
    ]
    return Table(["Study", "Model", f"{heading(saved.kind.statistic)} [95%]", "People"], rows, 2)


def notes_table(saved: SavedAnalysis) -> Table:
    noted = [[name_of(row), row.note] for row in saved.rows if row.note]
    return Table(["Model or baseline", "Note"], noted, 2)


def gains_table(saved: SavedAnalysis) -> Table:
    metrics = saved.kind.compared
    rows = [
        [name_of(row)] + [estimate(row.score(f"gain_{m}"), _shown_as(m)) for m in metrics]
        for row in saved.rows
        if row.baseline
    ]
    changes = (f"{'Fall' if m == 'mse' else 'Rise'} in {heading(m)} [95%]" for m in metrics)
    return Table(["Baseline + brain", *changes], rows)


def comparisons_table(saved: SavedAnalysis) -> Table:
    rows, styles, metrics = [], [], saved.kind.compared
    for row in saved.models:
        for other in saved.rows:
            found = {metric: saved.difference(row, other, metric) for metric in metrics}
            if any(np.isfinite(each.value) for each in found.values()):
                cells = [estimate(each, _shown_as(metric)) for metric, each in found.items()]
                rows.append([name_of(row), name_of(other), *cells])
                styles.append("circular" if row.circular or other.circular else "")
    return Table(["Model", "Minus", *(f"{heading(m)} [95%]" for m in metrics)], rows, 2, styles)


def classes_table(saved: SavedAnalysis, row: Row) -> Table:
    columns = ["sensitivity", "specificity", "ppv", "npv", "auc"]
    rows = [
        [entry["class"], *(number(entry[column]) for column in columns)]
        for entry in saved.part("classes", row).to_dict("records")
    ]
    styles = ["circular" if row.circular else ""] * len(rows)
    return Table(["Class", *map(heading, columns)], rows, styles=styles)


def left_out_table(saved: SavedAnalysis) -> Table:
    analysed, rows = set(saved.record.participants), []
    for entry in saved.record.left_out:
        person = entry.participant_id
        what = entry.run or ("a run" if person in analysed else "all runs")
        rows.append([person, what.removeprefix(f"{person}_"), entry.reason])
    return Table(["Person", "Run", "Reason"], sorted(rows), 3)
