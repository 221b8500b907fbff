"""The sections of a group page that compare conditions, and the stimulus's intensities."""

from functools import partial
from itertools import pairwise

import pandas as pd

from bids_painpredict.report import paper_figures
from bids_painpredict.report.page import Page, Table
from bids_painpredict.report.saved_analysis import SavedAnalysis
from bids_painpredict.report.saved_contrasts import (
    Compared,
    SavedContrast,
    asked_contrasts,
    quantity_of,
    read_compared,
    rows_of,
)
from bids_painpredict.report.words import amount, estimate, estimate_in, number, p_value, sentence

MOST_DRAWN = 4  # contrasts; the tables have all
FEWEST_SHOWN = 5  # people at an intensity, since a huge interval would flatten the figure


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
    if (whole := saved.table("intensities")).empty:
        return
    table = whole[whole["n"] >= min(FEWEST_SHOWN, whole["n"].max())]
    column = str(saved.record.analysis.stimulus_column)
    page.section("By stimulus intensity")
    columns: dict[str, pd.Series] = {}
    for row in _shown_by_intensity(saved, table):
        own = rows_of(table, features=row.features, machine=row.machine).set_index("intensity")
        means = {
            str(k): estimate_in(cells, "mean", "") for k, cells in own.to_dict("index").items()
        }
        quantity = _axis_label(saved, row)
        titles = f"{quantity} by intensity", row.name
        page.figure(
            "intensity_ratings" if row.is_rating else "intensity",
            "The mean at each intensity, with its 95% interval.",
            partial(paper_figures.means_figure, titles, (column, quantity), means),
        )
        columns.setdefault("n", own["n"].astype(str))
        columns[f"{quantity} [95%]"] = pd.Series({k: estimate(v, amount) for k, v in means.items()})
        if not row.is_rating:
            columns["Forced choice"] = _steps(saved, row, column, list(means))
    cells = pd.DataFrame(columns).reindex(table["intensity"].unique()).fillna("n/a")
    rare = " The rarest intensities are not shown." if len(table) < len(whole) else ""
    page.table(
        Table([column, *cells], cells.reset_index().to_numpy().tolist()),
        f"Forced choice is how often an intensity gets a higher value than the row above.{rare} "
        f"Every pair is in {saved.results.path('discrimination.tsv').name}.",
    )


def _shown_by_intensity(saved: SavedAnalysis, table: pd.DataFrame) -> list[Compared]:
    """The first model or signature that is not circular, and the ratings."""
    circular = [row.label for row in saved.rows if row.circular]
    labels = dict.fromkeys(zip(table["features"], table["machine"].fillna(""), strict=True))
    measures = [Compared("", *label) for label in labels if label not in circular]
    brains = [each for each in measures if not each.is_rating]
    return brains[:1] + [each for each in measures if each.is_rating]


def _steps(saved: SavedAnalysis, row: Compared, column: str, levels: list[str]) -> pd.Series:
    pairs = rows_of(saved.table("discrimination"), features=row.features, machine=row.machine)
    shares = {pair.contrast: pair.forced_choice for pair in read_compared(pairs)}
    steps = {high: shares.get(f"{column}={high},{low}") for low, high in pairwise(levels)}
    return pd.Series({level: number(share, ".0%") for level, share in steps.items()}, dtype=object)
