"""The sections of a group page that compare regions or signals."""

from functools import partial
from typing import Any

import pandas as pd

from bids_painpredict.report.bar_figures import Bars, bars_figure
from bids_painpredict.report.names import features_name, name_of
from bids_painpredict.report.page import Page, Table
from bids_painpredict.report.saved_analysis import Row, SavedAnalysis, entities_of
from bids_painpredict.report.words import (
    LEVEL,
    counted,
    estimate,
    estimate_in,
    named,
    number,
    p_is,
    p_value,
)

USUAL_BARS, MOST_BARS, MOST_ROWS = 15, 150, 500


def _drawn(ranked: pd.DataFrame, passed: pd.Series, what: str) -> tuple[pd.DataFrame, str]:
    """All rows that pass their test and the first of the others, with a remark for the caption."""
    count = min(max(USUAL_BARS, passed.sum() + 3), MOST_BARS)
    chosen = passed.sort_values(ascending=False, kind="stable").index[:count]
    top = ranked.loc[chosen]
    if len(top) == len(ranked):
        return top, ""
    rule = "all that pass, and the first of the others" if passed.any() else "the first"
    rule = rule if passed.sum() < MOST_BARS else "the first that pass"
    return top, f" Shown are {len(top)} of {len(ranked):,} {what}: {rule}."


def add_signal_weights(page: Page, saved: SavedAnalysis, row: Row, stable: str) -> None:
    if (table := saved.part("weights", row)).empty:
        return
    table = table.sort_values("pattern", key=abs, ascending=False)
    table["name"] = table["signal"] + (" (" + table["component"] + ")").fillna("")
    passed = table["pattern_stable"].astype(bool)
    found = named(table.loc[passed, "signal"].unique()) or "no signal"
    page.text(f"{name_of(row)}: the activation pattern is stable for {found}.")
    top, remark = _drawn(table, passed, "signals")
    panels = [
        Bars(label, top[column].to_numpy(), top[f"{column}_stable"].to_numpy(bool))
        for column, label in (("pattern", "Activation pattern"), ("model_weight", "Weight"))
    ]
    titles = "Which signals vary with the prediction?", name_of(row)
    page.figure(
        f"{entities_of(row)}_signals",
        f"Blue bars are stable, and grey ones are not. {stable}{remark}",
        partial(bars_figure, *titles, top["name"].tolist(), panels, row.circular),
    )


def add_ranking(page: Page, saved: SavedAnalysis) -> None:
    if (ranking := saved.table("ranking")).empty:
        return
    page.section("Regions")
    sets = {row["features"]: row for row in saved.table("sufficient").to_dict("records")}
    for features, table in ranking.groupby("features", sort=False):
        _ranking(page, saved, str(features), table)
        page.text(_sufficient_set(saved, sets[features]))


def _ranking(page: Page, saved: SavedAnalysis, features: str, table: pd.DataFrame) -> None:
    passed, alone = table["score_alone_p"] <= LEVEL, f"{saved.kind.score_name} alone"
    if len(found := table[passed].sort_values("score_alone", ascending=False)):
        scores = (f"{r.region} ({number(r.score_alone)})" for r in found.itertuples())
        verb = "predicts alone" if len(found) == 1 else "predict alone"
        page.text(
            f"After family-wise correction, {counted(len(found), 'region')} of {len(table)} {verb}."
            f" With the held-out {saved.kind.score_name}: {named(scores, MOST_BARS)}."
        )
    else:
        page.text(f"After family-wise correction, none of the {len(table)} regions predicts alone.")
    top, remark = _drawn(table, passed, "regions")
    values = {name: top[name].to_numpy() for name in top}
    interval = values["loss_increase_ci_low"], values["loss_increase_ci_high"]
    panels = [
        Bars(
            alone, values["score_alone"], values["score_alone_p"] <= LEVEL, start=saved.kind.chance
        ),
        Bars("Rise in loss without it", values["loss_increase"], interval=interval),
        Bars("Share of sufficient sets", values["selected_share"]),
    ]
    titles = "Which regions carry the prediction?", features_name(features)
    page.figure(
        f"features-{features}_ranking",
        "Regions in dark blue predict alone. The others follow by the rise in held-out squared "
        "error when ridge regression is refitted without each, as a share of the target's "
        "variance, with uncorrected 95% intervals. Removal understates a region that others "
        f"repeat, so judge by the score alone.{remark}",
        partial(bars_figure, *titles, top["region"].tolist(), panels),
    )
    rows = [
        [
            str(entry["region"]),
            str(entry["rank"]),
            estimate(estimate_in(entry, "loss_increase")),
            number(entry["score_alone"]),
            p_value(entry["score_alone_p"]),
            number(entry["selected_share"], ".0%"),
        ]
        for entry in table.head(MOST_ROWS).to_dict("records")
    ]
    header = ["Region", "Rank", "Rise in loss [95%]", alone, "Corrected p", "In sufficient sets"]
    page.table(Table(header, rows), folded_under=f"The ranking of {counted(len(rows), 'region')}")


def _sufficient_set(saved: SavedAnalysis, entry: dict[Any, Any]) -> str:
    text = (
        f"Each fold chose a small set of regions from its training data, {entry['n_regions']:.1f} "
        f"on average. On those, the held-out {saved.kind.score_name} is "
        f"{estimate(estimate_in(entry, saved.kind.statistic))} "
        f"({p_is(entry['p_value'])}), which differs from "
        f"that on all regions by {estimate(estimate_in(entry, 'difference', ''))}."
    )
    if entry["p_value"] <= LEVEL:
        return text
    return f"{text} A set is chosen even on noise, and these are not shown to beat chance."


def add_kernel_weights(page: Page, saved: SavedAnalysis) -> None:
    rows = [row for row in saved.models if len(saved.part("kernelweights", row))]
    if rows:
        page.section("Kernel weights")
    for row in rows:
        table = saved.part("kernelweights", row)
        top = table.nlargest(USUAL_BARS, "kernel_weight")
        panels = [
            Bars("Kernel weight", top["kernel_weight"].to_numpy()),
            Bars("Share of folds that used it", top["selected_share"].to_numpy()),
        ]
        titles = "Which regions does the model lean on?", name_of(row)
        page.figure(
            f"{entities_of(row)}_kernelweights",
            "Each region's share in the model, averaged over the folds. A weight is no test: some "
            f"region gets one even on noise. Shown are the first {len(top)} of {len(table)}.",
            partial(bars_figure, *titles, top["region"].tolist(), panels, row.circular),
        )
