"""The page of a group analysis: the verdict first, then all that it rests on."""

from functools import partial
from pathlib import Path

import pandas as pd

from bids_painpredict.outputs.results import Results
from bids_painpredict.report import (
    group_tables,
    maps,
    people,
    prediction_figures,
    regions,
    score_figures,
)
from bids_painpredict.report.methods_group import group_methods
from bids_painpredict.report.page import Page
from bids_painpredict.report.saved_analysis import (
    Row,
    SavedAnalysis,
    entities_of,
    is_refitted,
    marked_name,
)
from bids_painpredict.report.verdict import verdict_on
from bids_painpredict.report.words import counted

# Past these, a page would grow slow and large. The summary always has every model.
MOST_FEATURED, MOST_PANELS = 3, 4


def write_group_report(results: Results) -> Path:
    """Write the analysis's page and figures from its saved files, and return the page's path."""
    with results.amending() as staged:
        _write_page(SavedAnalysis(results), staged.path("report.html"))
    return results.path("report.html")


def _write_page(saved: SavedAnalysis, path: Path) -> None:
    results = saved.results
    record = saved.record
    cohort = counted(len(record["Participants"]), "person", "people")
    runs = f", {counted(record['Runs'], 'run')}" * bool(record["Atlas"]["Regions"])
    subtitle = f"{cohort}{runs}. Analysis “{results.label}”."
    title = f"{'External validation' if saved.external else 'Group report'}: task {results.task}"
    page = Page(path, path.parent / "figures" / results.path("").name, title, subtitle)
    page.add("verdict", verdict=verdict_on(saved))
    for add in (
        *(_predictions, _scores, people.add_people, regions.add_ranking, maps.add_weights),
        *(regions.add_kernel_weights, maps.add_searchlight, maps.add_glm, maps.add_selection),
        *(_nulls, _tuning, _left_out),
    ):
        with page.tolerating_faults(add.__name__):
            add(page, saved)
    page.methods(group_methods(saved))
    page.provenance([record["Command"]], [record["Version"]])
    page.write()


def _predictions(page: Page, saved: SavedAnalysis) -> None:
    page.section("Predicted against true")
    for row in saved.featured[:MOST_FEATURED]:
        name = f"{entities_of(row)}_predictions"
        if saved.classes:
            caption = "Counts of held-out samples, pooled. Shade shows the share of the true class."
            page.figure(name, caption, partial(prediction_figures.confusion_figure, saved, row))
            page.table(
                group_tables.classes_table(saved, row),
                f"{marked_name(row)}: each class against the rest. A class's sensitivity is its "
                "own accuracy. PPV and NPV are the positive and negative predictive values.",
            )
        elif saved.per_person_target:
            caption = "Each person's target and its prediction. The dotted line is equality."
            page.figure(name, caption, partial(prediction_figures.across_people_figure, saved, row))
        else:
            draw = partial(prediction_figures.people_figure, saved, row)
            page.figure(name, _panels_caption(saved, row), draw)


def _panels_caption(saved: SavedAnalysis, row: Row) -> str:
    shown, count = len(prediction_figures.shown_people(saved, row)), len(saved.people(row))
    parts = ["A panel per person, with their test r."]
    if shown < count:
        parts.append(f"Shown are {shown} of {count}, at even ranks from the best to the worst.")
    if saved.record["Design"] == "trials":
        parts.append("A point is a trial, and the dotted line is equality.")
    elif saved.record["Runs"] > count:
        parts.append("Runs are joined end to end.")
    if not saved.external:
        parts.append("The training fit is the mean over the folds that trained on these samples.")
    return " ".join(parts)


def _scores(page: Page, saved: SavedAnalysis) -> None:
    page.section("Scores" if saved.external else "Models and baselines")
    points = "A point per person. " * (not saved.per_person_target)
    if points and (most := score_figures.most_points(saved)) < len(saved.record["Participants"]):
        points = f"Points show {most} people, at even ranks from the best to the worst. "
    caption = f"{points}Bars give the score and its 95% interval. The dotted line is chance."
    for name, metric in zip(("scores", saved.scores[1]), saved.scores, strict=True):
        if any(pd.notna(row.get(metric)) for row in saved.rows):
            page.figure(name, caption, partial(score_figures.scores_figure, saved, metric))
    caption = "The verdict rests on the bold row. " * bool(saved.primary)
    caption += "p is one-sided, and the largest over the nulls. A constant prediction has no r."
    if not saved.classes and not saved.per_person_target:
        caption += " Between-person r compares people's mean ratings with their mean predictions."
    page.table(group_tables.summary_table(saved), caption)
    if (notes := group_tables.notes_table(saved)).rows:
        page.table(notes, folded_under="Notes on these rows")
    if (gains := group_tables.gains_table(saved)).rows:
        page.section("What the brain adds")
        page.table(
            gains,
            "Paired over people. An interval above zero shows that the brain adds to the baseline. "
            "The clock is the training data's mean curve over time, or over the order of trials.",
        )
    if (pairs := group_tables.comparisons_table(saved)).rows:
        caption = "Mean paired differences over people, not corrected for their number."
        page.table(pairs, caption, "Each model against the others and the baselines")


def _some(page: Page, rows: list[Row]) -> list[Row]:
    if len(rows) > MOST_PANELS:
        page.text(f"Shown for the first {MOST_PANELS} of {len(rows)} models.", "caption")
    return rows[:MOST_PANELS]


def _nulls(page: Page, saved: SavedAnalysis) -> None:
    rows = [row for row in saved.models if len(saved.part("nulls", row))]
    if not rows:
        return
    page.section("Against chance")
    if is_refitted(rows[0]):
        how = "Each draw refits everything, with selection and tuning."
        how += " So a circular model's p is valid, unlike its score." * any(
            r["circular"] for r in rows
        )
    else:
        how = "Each draw scores the same predictions against rearranged targets; a sample is shown."
        if not saved.external:
            how += " Shifts and exchanges are spread out, to allow for shared training data."
    page.text(how, "caption")
    for row in _some(page, rows):
        draw = partial(score_figures.nulls_figure, saved, row)
        page.figure(
            f"{entities_of(row)}_nulls", "The score under each null, and as observed.", draw
        )


def _tuning(page: Page, saved: SavedAnalysis) -> None:
    rows = [r for r in saved.models if saved.tuned(r)]
    if not rows:
        return
    page.section("Tuning")
    page.text(
        "White dots mark the candidates that were used, by their weight. If they lie on an edge, "
        "a wider grid may do better.",
        "caption",
    )
    caption = "The loss for each candidate, averaged over the outer folds; lower is better."
    for row in _some(page, rows):
        draw = partial(score_figures.tuning_figure, saved, row)
        page.figure(f"{entities_of(row)}_tuning", caption, draw)


def _left_out(page: Page, saved: SavedAnalysis) -> None:
    page.section("Left out")
    if saved.record["LeftOut"]:
        page.table(group_tables.left_out_table(saved))
    else:
        page.text("No selected person or run was left out.")
