"""The sections of a group page that compare conditions, and the stimulus's intensities."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise

import pandas as pd

from bids_painpredict.evaluation.estimates import Estimate
from bids_painpredict.report import paper_figures
from bids_painpredict.report.page import Page, Table
from bids_painpredict.report.saved_analysis import SavedAnalysis
from bids_painpredict.report.saved_contrasts import (
    RATING,
    Compared,
    SavedContrast,
    asked_contrasts,
    quantity_of,
    read_compared,
    rows_of,
)
from bids_painpredict.report.words import amount, estimate, estimate_in, number, p_value, sentence

MOST_DRAWN = 4  # contrasts; the tables have all


def add_contrasts(page: Page, saved: SavedAnalysis) -> None:
    for place, contrast in enumerate(asked_contrasts(saved), start=1):
        first, second = contrast.names
        page.section(f"{sentence(first)} against {second}")
        if place <= MOST_DRAWN:
            _add_figures(page, saved, contrast, f"contrast{place}")
        page.table(
            _table(contrast),
            f"Each difference is {first} minus {second}, and d is Cohen's. Forced choice is how "
            f"often {first} is the higher: the share of pairs, or between groups the AUC. The "
            "slope is the rise in the held-out prediction for each point of the rating.",
        )


def _add_figures(page: Page, saved: SavedAnalysis, contrast: SavedContrast, start: str) -> None:
    (first, second), main = contrast.names, contrast.main
    for name, row in (("conditions", main), ("ratings", contrast.of_ratings)):
        if row:
            values = _means(saved, row)[["b", "a"]].set_axis([second, first], axis=1)
            titles = f"{sentence(first)} against {second}", row.name
            labels = "", _axis_label(saved, row)
            draw = partial(paper_figures.levels_figure, titles, labels, values, row.unit)
            page.figure(f"{start}_{name}", f"Each {row.unit}'s mean in each condition.", draw)
    if not main or main.n < 3:
        return
    means = _means(saved, main)
    if main.paired:
        titles = f"{sentence(first)} minus {second}", main.name
        shown = _axis_label(saved, main), means["a"] - means["b"], main.estimate, main.unit
        draw = partial(paper_figures.differences_figure, titles, *shown)
        page.figure(f"{start}_differences", "The paired differences, from the lowest.", draw)
    sides = [(first, means["a"].dropna().to_numpy()), (second, means["b"].dropna().to_numpy())]
    # Following the sign of a difference that may be noise would flatter the curve.
    (high, higher), (low, lower) = sides[::-1] if main.differs and main.difference < 0 else sides
    page.figure(
        f"{start}_roc",
        f"One threshold for all, above which a {main.unit}'s mean is called {high}. The dotted "
        "line is chance.",
        partial(
            paper_figures.roc_figure, (f"Is {high} told from {low}?", main.name), [(higher, lower)]
        ),
    )


def _means(saved: SavedAnalysis, row: Compared) -> pd.DataFrame:
    table = saved.table("conditions")
    return rows_of(table, contrast=row.contrast, features=row.features, machine=row.machine)


def _axis_label(saved: SavedAnalysis, row: Compared) -> str:
    return sentence(quantity_of(saved, row.features, row.machine).removeprefix("the "))


def _table(contrast: SavedContrast) -> Table:
    rows, main, choice = contrast.rows, contrast.main, f"Forced choice: {contrast.names[0]} higher"
    header = ["Measure", "Difference [95%]", "p", "d", choice, "n", "Slope [95%]"]
    cells = [
        [
            *(row.name, estimate(row.estimate, amount), p_value(row.p_value)),
            *(number(row.effect_size), number(row.forced_choice, ".0%"), f"{row.n:,}"),
            estimate(row.held_out_slope),
        ]
        if row.n
        else [row.name, f"Refused. {row.note}"]
        for row in rows
    ]
    styles = ["primary" if row is main else "circular" if row.circular else "" for row in rows]
    return Table(header, cells, styles=styles)


def add_intensities(page: Page, saved: SavedAnalysis) -> None:
    if (table := saved.table("intensities")).empty:
        return
    column = str(saved.record.analysis.stimulus_column)
    pairs = read_compared(saved.table("discrimination"))
    labels = table[["features", "machine"]].fillna("").drop_duplicates().itertuples(index=False)
    circular = [row.label for row in saved.rows if row.circular]
    measures = [Compared("", *label) for label in labels if tuple(label) not in circular]
    shown = SavedContrast("", measures).of_brain[:1] + [m for m in measures if m.features == RATING]
    page.section("By stimulus intensity")
    columns: dict[str, pd.Series] = {}
    for row in shown:
        own = rows_of(table, features=row.features, machine=row.machine).set_index("intensity")
        means = {
            str(k): estimate_in(cells, "mean", "") for k, cells in own.to_dict("index").items()
        }
        quantity, is_rating = _axis_label(saved, row), row.features == RATING
        titles = f"{quantity} by intensity", "" if is_rating else row.name
        draw = partial(paper_figures.means_figure, titles, (column, quantity), means)
        name = "intensity_ratings" if is_rating else "intensity"
        page.figure(name, "The mean at each intensity, with its 95% interval.", draw)
        columns[f"{quantity} [95%]"] = pd.Series({k: estimate(v, amount) for k, v in means.items()})
        if not is_rating:
            columns["Forced choice"] = _steps(pairs, row, column, means)
    cells = pd.DataFrame(columns).reindex(table["intensity"].astype(str).unique()).fillna("n/a")
    page.table(
        Table([column, *cells], cells.reset_index().to_numpy().tolist()),
        "Forced choice is how often an intensity gets a higher value than the one below it. Every "
        f"pair of intensities is in {saved.results.path('discrimination.tsv').name}.",
    )


def _steps(
    pairs: Sequence[Compared], measure: Compared, column: str, means: dict[str, Estimate]
) -> pd.Series:
    own = {row.contrast: row.forced_choice for row in pairs if row.name == measure.name}
    steps = {high: own.get(f"{column}={high},{low}") for low, high in pairwise(means)}
    return pd.Series({high: number(share, ".0%") for high, share in steps.items()}, dtype=object)
