"""The page of a group analysis: the verdict first, then all that it rests on."""

from functools import partial
from pathlib import Path

from bids_painpredict.outputs.results import Results
from bids_painpredict.report import group_tables, maps, prediction_figures, score_figures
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
MOST_FEATURED, MOST_PANELS, MOST_TABLE_ROWS = 3, 12, 6000


def write_group_report(results: Results) -> Path:
    """Write the analysis's page and figures from its saved files, and return the page's path."""
    saved, path = SavedAnalysis(results), results.path("report.html")
    record = saved.record
    people = counted(len(record["Participants"]), "person", "people")
    runs = f", {counted(record['Runs'], 'run')}" * bool(record["Atlas"]["Regions"])
    subtitle = f"{people}{runs}. Analysis “{results.label}”."
    title = f"{'External validation' if saved.external else 'Group report'}: task {results.task}"
    page = Page(path, path.parent / "figures" / results.path("").name, title, subtitle)
    page.add("verdict", verdict=verdict_on(saved))
    for add in (_people, _predictions, _scores, _nulls, _tuning, maps.add_maps, _left_out):
        add(page, saved)
    page.methods(group_methods(saved))
    page.provenance([record["Command"]], [record["Version"]])
    return page.write()


def _people(page: Page, saved: SavedAnalysis) -> None:
    page.section("Each person")
    make, caption = group_tables.targets_table, ""
    if not saved.per_person_target:
        make, caption = group_tables.people_table, _people_caption(saved)
    rows = sorted(saved.models, key=lambda row: row is not saved.primary)
    most = max(1, MOST_TABLE_ROWS // len(saved.record["Participants"]))
    for index, row in enumerate(rows[:most]):
        if index:
            page.table(make(saved, row), folded_under=marked_name(row))
        else:
            page.table(make(saved, row), f"{marked_name(row)}. {caption}")
    if len(rows) > most:
        page.text(f"The other models are in {saved.results.path('metrics.tsv').name}.", "caption")


def _people_caption(saved: SavedAnalysis) -> str:
    parts = ["Test scores are on the person's own samples, and p tests that person alone."]
    if not saved.external:
        parts.append(
            "Training scores are on the data that their model learned from, so they test nothing."
        )
    if not saved.classes:
        parts.append("rho2 is the relative error |y - f| / |y|, so lower is better.")
    if saved.models[0]["machine"] in ("nu-method", "landweber") and not saved.external:
        parts.append("sigma is the kernel's width, and t the number of iterations.")
    return " ".join(parts)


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
    page.figure("scores", caption, partial(score_figures.scores_figure, saved))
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
    draw = partial(score_figures.nulls_figure, saved, _some(page, rows))
    page.figure("nulls", f"The score under each null, and the observed one. {how}", draw)


def _tuning(page: Page, saved: SavedAnalysis) -> None:
    rows = [r for r in saved.models if group_tables.tuned_parameters(saved.part("tuning", r))]
    if not rows:
        return
    page.section("Tuning")
    page.figure(
        "tuning",
        "The inner folds' loss for each candidate, averaged over the outer folds; lower is better. "
        "White dots mark the candidates that were used, by their weight. If they lie on an edge, "
        "a wider grid may do better.",
        partial(score_figures.tuning_figure, saved, _some(page, rows)),
    )


def _left_out(page: Page, saved: SavedAnalysis) -> None:
    page.section("Left out")
    if saved.record["LeftOut"]:
        page.table(group_tables.left_out_table(saved))
    else:
        page.text("No selected person or run was left out.")
