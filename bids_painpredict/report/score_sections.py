"""The sections of a group page on prediction: how it looks, how it scores, and how it was tuned."""

from functools import partial

import numpy as np

from bids_painpredict.report import group_tables, paper_figures, prediction_figures, score_figures
from bids_painpredict.report.names import name_of
from bids_painpredict.report.page import Page
from bids_painpredict.report.saved_analysis import Row, SavedAnalysis, entities_of

# Past these, a page would grow slow and large. The summary always has every model.
MOST_FEATURED, MOST_PANELS, MOST_COURSES = 3, 2, 4
BINS = 4


def add_predictions(page: Page, saved: SavedAnalysis) -> None:
    if not saved.models:
        return
    page.section("Predicted against true")
    if saved.primary:
        _add_courses(page, saved, saved.primary)
        _add_bins(page, saved, saved.primary)
        _add_roc(page, saved, saved.primary)
    for row in saved.featured[:MOST_FEATURED]:
        name = f"{entities_of(row)}_predictions"
        if saved.kind.classifies:
            caption = "Counts of held-out samples, pooled. Shade shows the share of the true class."
            page.figure(name, caption, partial(prediction_figures.confusion_figure, saved, row))
            page.table(
                group_tables.classes_table(saved, row),
                f"{name_of(row)}: each class against the rest. A class's sensitivity is its own "
                "accuracy. PPV and NPV are the positive and negative predictive values.",
            )
        elif saved.record.across_people:
            caption = "Each person's target and its prediction. The dotted line is equality."
            page.figure(name, caption, partial(prediction_figures.across_people_figure, saved, row))
        else:
            draw = partial(prediction_figures.people_figure, saved, row)
            page.figure(name, _panels_caption(saved, row), draw)


def _add_courses(page: Page, saved: SavedAnalysis, row: Row) -> None:
    """Where a few people are followed, each one's sessions or runs in order."""
    if saved.kind.classifies or len(saved.record.participants) > MOST_COURSES:
        return
    samples = saved.samples(row)
    for place, (person, own) in enumerate(samples.groupby("participant_id"), start=1):
        entity = next(
            (name for name in ("ses", "run") if name in own and own[name].nunique() > 2), ""
        )
        if entity and saved.record.keeps_level:
            unit = "session" if entity == "ses" else entity
            means = own.groupby(entity, sort=False)[["rating", "prediction"]].mean()
            titles = f"{person}, {unit} by {unit}", name_of(row)
            draw = partial(paper_figures.course_figure, titles, (unit, "Mean rating"), means)
            page.figure(f"person{place}_course", f"Each {unit}'s held-out mean.", draw)


def _add_bins(page: Page, saved: SavedAnalysis, row: Row) -> None:
    if saved.kind.classifies or saved.record.across_people:
        return
    samples = saved.samples(row)
    people = samples["participant_id"]
    bins = np.ceil(BINS * samples["rating"].groupby(people).rank(pct=True))
    means = samples.groupby([people, bins.rename("bin")])[["rating", "prediction"]].mean()
    values = means["prediction"].unstack().set_axis(means["rating"].unstack().mean(), axis=1)
    titles = "Do predictions rise with the rating?", name_of(row)
    labels = f"Mean rating in the bin{saved.unit}", f"Predicted rating{saved.unit}"
    page.figure(
        f"{entities_of(row)}_bins",
        "Held-out predictions by quarter of each person's own ratings; equal ratings share a bin.",
        partial(paper_figures.levels_figure, titles, labels, values),
    )


def _add_roc(page: Page, saved: SavedAnalysis, row: Row) -> None:
    samples, names = saved.part("predictions", row), saved.kind.names
    if len(names) == 2:
        high, values = samples["rating"] == names[1], samples["decision"]
        title, caption = f"Is {names[1]} told from {names[0]}?", "Held-out decision values."
    elif not names and not saved.record.across_people:
        ratings = samples["rating"].groupby(samples["participant_id"])
        high, values = ratings.rank() > (ratings.transform("size") + 1) / 2, samples["prediction"]
        title = "Are high ratings told from low ones?"
        caption = (
            "Held-out predictions of the upper half of each person's ratings, against the rest."
        )
    else:
        return
    # The training mean falls as the held-out value rises, which would tilt the curve.
    values = values - samples.get("training_mean", 0)
    units = np.zeros(len(samples)) if saved.record.across_people else samples["participant_id"]
    pairs = [
        (own[high[own.index]].to_numpy(), own[~high[own.index]].to_numpy())
        for _, own in values.groupby(units)
    ]
    if pairs := [pair for pair in pairs if all(map(len, pair))]:
        draw = partial(paper_figures.roc_figure, (title, name_of(row)), pairs)
        page.figure(f"{entities_of(row)}_roc", f"{caption} The dotted line is chance.", draw)


def _panels_caption(saved: SavedAnalysis, row: Row) -> str:
    shown, count = len(prediction_figures.shown_people(saved, row)), len(saved.people(row))
    parts, design = ["A panel per person, with their test r."], saved.record.design
    if shown < count:
        parts.append(f"Shown are {shown} of {count}, at even ranks from the best to the worst.")
    if not design.samples_between_stimuli:
        parts.append(f"A point is {design.sample_noun}, and the dotted line is equality.")
    elif saved.record.runs > count:
        parts.append("Runs are joined end to end.")
    if not saved.external:
        parts.append("The training fit is the mean over the folds that trained on these samples.")
    return " ".join(parts)


def add_scores(page: Page, saved: SavedAnalysis) -> None:
    if not saved.rows:
        return
    page.section("Scores" if saved.external else "Models and baselines")
    if any(row.kind == "baseline" for row in saved.rows):
        page.text("Baselines use no brain data. They show how much can be predicted without it.")
    caption = "Bars give the score and its 95% interval."
    if not saved.record.across_people:
        most = score_figures.most_points(saved)
        if most < len(saved.record.participants):
            caption += f" Points show {most} people, at even ranks from the best to the worst."
        else:
            caption += " A point is a person."
    for name, metric in zip(("scores", saved.kind.beside), saved.scores, strict=True):
        if any(metric in row.scores for row in saved.rows):
            page.figure(name, caption, partial(score_figures.scores_figure, saved, metric))
    caption = "p is one-sided, and the largest over the nulls."
    if saved.primary:
        caption = f"The verdict rests on the bold row. {caption}"
    page.table(group_tables.summary_table(saved), caption)
    page.table(
        group_tables.levels_table(saved),
        "r at each level, with its 95% interval. It is n/a where the ratings do not vary at that "
        "level, or where the model cannot know it.",
    )
    page.table(group_tables.studies_table(saved), "The main score in each of the pooled studies.")
    page.table(group_tables.notes_table(saved), folded_under="Notes, and what could not be scored")
    if (gains := group_tables.gains_table(saved)).rows:
        page.section("What the brain adds")
        page.table(
            gains,
            "Against the best model without a brain, on the same samples. An interval above zero "
            "shows that the brain adds to the baseline, and one below zero that it does harm.",
        )
    page.table(
        group_tables.comparisons_table(saved),
        "Mean paired differences, not corrected for their number.",
        "Each model against the others and the baselines",
    )


def _some(page: Page, rows: list[Row]) -> list[Row]:
    if len(rows) > MOST_PANELS:
        page.text(f"Shown for the first {MOST_PANELS} of {len(rows)} models.", "caption")
    return rows[:MOST_PANELS]


def add_checks(page: Page, saved: SavedAnalysis) -> None:
    tested = [row for row in saved.models if len(saved.part("nulls", row))]
    tuned = [row for row in saved.models if saved.tuned(row)]
    if tested or tuned:
        page.section("Nulls and tuning" if tuned else "Nulls")
    for row in _some(page, [row for row in saved.models if row in tested or row in tuned]):
        if row in tested:
            draw = partial(score_figures.nulls_figure, saved, row)
            page.figure(f"{entities_of(row)}_nulls", _nulls_caption(saved, row), draw)
        if row in tuned:
            page.figure(
                f"{entities_of(row)}_tuning",
                "The loss for each candidate, averaged over the outer folds; lower is better. "
                "White dots mark those used; on an edge, a wider grid may do better. A blank was "
                "not tried in every fold.",
                partial(score_figures.tuning_figure, saved, row),
            )


def _nulls_caption(saved: SavedAnalysis, row: Row) -> str:
    if row.refitted:
        valid = " So a circular model's p is valid, unlike its score." if row.circular else ""
        return f"Each draw refits everything, with selection and tuning.{valid}"
    spread = "" if saved.external else " Draws are spread out, to allow for shared training data."
    return f"Each draw scores the same predictions against rearranged targets.{spread}"
