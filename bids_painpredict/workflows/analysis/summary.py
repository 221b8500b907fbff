"""The summary: every row side by side, what the brain adds, and the table for the terminal."""

from collections.abc import Mapping
from itertools import combinations
from typing import Any

import pandas as pd

from bids_painpredict.evaluation.scores import Scores
from bids_painpredict.workflows.analysis.plan import Row

Scored = Mapping[Row, Scores]
CIRCULAR = "Circular: each person's own ratings picked their voxels, so this is no accuracy."


def summary_table(rows: list[Row], scored: Scored) -> pd.DataFrame:
    records = []
    for row in rows:
        features, machine = row.recipe.label
        record: dict[str, Any] = {"features": features, "machine": machine, "kind": row.kind}
        record |= {"circular": row.recipe.circular, "note": row.reason}
        if scores := scored.get(row):
            record |= scores.summary() | _gains(row, scored) | {"note": _note(scores)}
            used = {name for each in scores.validation.results for name in each.approximations}
            record["approximations"] = ", ".join(sorted(used)) or None
        records.append(record)
    table = pd.DataFrame(records)
    last = ["p_value", "p_method", "approximations", "note"]
    table = table.reindex(columns=[*table.columns.drop(last, errors="ignore"), *last])
    return table.astype({"n_participants": "Int64"})


def _metrics(scores: Scores) -> list[str]:
    return [scores.statistic.name, *["mse"] * (not scores.statistic.classes)]


def _gains(row: Row, scored: Scored) -> dict[str, Any]:
    if row.kind != "combined":
        return {}
    label = (row.recipe.covariate, "linear")
    alone = next(scores for other, scores in scored.items() if other.recipe.label == label)
    gains: dict[str, Any] = {"baseline": row.recipe.covariate}
    for metric in _metrics(alone):
        first, second = (alone, scored[row]) if metric == "mse" else (scored[row], alone)
        names = [f"gain_{metric}{ending}" for ending in ("", "_ci_low", "_ci_high")]
        gains |= zip(names, first.difference_from(second, metric), strict=True)
    return gains


def _note(scores: Scores) -> str | None:
    notes = [CIRCULAR] * scores.validation.recipe.circular
    reasons = [reason for rows in scores.people if (reason := scores.why_undefined(rows))]
    notes += [
        f"For {reasons.count(reason)} of {len(scores.people)} people: {reason}"
        for reason in dict.fromkeys(reasons)
    ]
    results = scores.validation.results
    edges = [name for result in results if result.tuning for name in result.tuning.on_edge]
    notes += [
        f"In {edges.count(name)} of {len(results)} folds, {name} is on the edge of its grid."
        for name in dict.fromkeys(edges)
    ]
    return " ".join(notes) or None


def comparisons_table(scored: Scored) -> pd.DataFrame:
    records = []
    for first, second in combinations(scored, 2):
        if not first.uses_brain_alone or second.kind == "combined":
            continue
        head = scored[first].identity | {
            f"other_{k}": v for k, v in scored[second].identity.items()
        }
        head["circular"] = first.recipe.circular or second.recipe.circular
        for metric in _metrics(scored[first]):
            values = scored[first].difference_from(scored[second], metric)
            named = zip(("difference", "ci_low", "ci_high"), values, strict=True)
            records.append(head | {"metric": metric} | dict(named))
    return pd.DataFrame(records)


def terminal_table(summary: pd.DataFrame, statistic: str) -> str:
    def shown(column: str, form: str) -> pd.Series:
        values = summary.reindex(columns=[column])[column]
        return values.map(lambda value: "n/a" if pd.isna(value) else format(value, form))

    def interval(column: str) -> pd.Series:
        low, high = (shown(f"{column}_ci_{end}", ".2f") for end in ("low", "high"))
        return shown(column, ".2f") + (" [" + low + ", " + high + "]").where(low != "n/a", "")

    second = "rho2" if "rho2" in summary else "auc"
    marks = summary["circular"].map({True: " (circular)", False: ""})
    table = pd.DataFrame({"features": summary["features"] + marks, "machine": summary["machine"]})
    table[f"held-out {statistic} [95%]"] = interval(statistic)
    table[second], table["p"] = shown(second, ".2f"), shown("p_value", ".2g")
    if f"gain_{statistic}" in summary:
        table["brain adds"] = interval(f"gain_{statistic}").replace("n/a", "")
    noted = summary[summary["note"].notna() & (summary["machine"] != "mean-rating")]
    notes = [f"{row.features} {row.machine}: {row.note}" for row in noted.itertuples()]
    return "\n".join([table.to_string(index=False), "", *notes])
