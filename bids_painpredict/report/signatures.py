"""The section of a group page on signatures' responses, which need no ratings."""

from functools import partial

import pandas as pd

from bids_painpredict.evaluation.estimates import mean_estimate
from bids_painpredict.report.page import Page, Table
from bids_painpredict.report.paper_figures import levels_figure
from bids_painpredict.report.saved_analysis import SavedAnalysis
from bids_painpredict.report.words import amount, estimate, number

MOST_FIGURES, MOST_LEVELS = 4, 8
LITTLE_COVERAGE = 0.9
NO_CONDITIONS = [
    *("participant_id", "study", "task", "run", "signature", "dot", "cosine", "coverage"),
    *("onset", "duration", "rating", "rating_onset"),
]


def add_responses(page: Page, saved: SavedAnalysis) -> None:
    if (responses := saved.responses).empty:
        return
    page.section("Signature responses")
    column, rows = _condition_column(responses, saved.record.analysis.stimulus_column), []
    for place, (name, own) in enumerate(responses.groupby("signature", sort=False), start=1):
        means = own.groupby("participant_id")[["dot", "cosine"]].mean()
        dot, cosine = (mean_estimate(means[each].to_numpy()) for each in means)
        covered = own["coverage"].agg(["mean", "min"])
        shares = [number(share, ".0%") for share in covered]
        rows.append([str(name), estimate(dot, amount), estimate(cosine, amount), *shares])
        if covered["min"] < LITTLE_COVERAGE:
            page.text(
                f"Some data cover only {shares[1]} of the weight of {name}. The rest counts as "
                "zero, which shrinks those responses.",
                "warning",
            )
        if place <= MOST_FIGURES:
            levels = own[column] if column else pd.Series("all samples", own.index)
            values = own.groupby(["participant_id", levels])["dot"].mean().unstack()
            titles, labels = ("Signature response", str(name)), (column or "", "Dot product")
            draw = partial(levels_figure, titles, labels, values)
            page.figure(f"signature{place}_responses", "Each person's mean. This is no test.", draw)
    page.table(
        Table(["Signature", "Dot product [95%]", "Cosine [95%]", "Covered", "At the least"], rows),
        "Means over people. Covered is the share of the map's absolute weight that lies on data. "
        "Dot products depend on the data's units and voxel size, so compare them within a study.",
    )


def _condition_column(responses: pd.DataFrame, preferred: str | None) -> str | None:
    """The first column that sorts the samples into a few conditions."""
    columns = responses.columns.difference(NO_CONDITIONS, sort=False)
    ordered = sorted(columns, key=lambda name: name != preferred)
    return next((name for name in ordered if 2 <= responses[name].nunique() <= MOST_LEVELS), None)
