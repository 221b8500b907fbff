"""--contrast: do the ratings, the predictions and the signatures differ between two conditions?"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Annotated

import msgspec
import numpy as np
import pandas as pd

from bids_painpredict.errors import UsageError
from bids_painpredict.evaluation.contrasts import (
    Contrast,
    Difference,
    difference,
    held_out_slope,
)
from bids_painpredict.evaluation.effects import Values
from bids_painpredict.evaluation.estimates import Estimate
from bids_painpredict.models.anchor import NO_LEVEL
from bids_painpredict.models.features.signature import Signature
from bids_painpredict.outputs.glossary import (
    ABOUT_P,
    NAN,
    Circular,
    Features,
    Machine,
    MeanDifference,
    Note,
    TableRow,
    about,
)
from bids_painpredict.questions.question import Answer, Evidence, Question, Sections
from bids_painpredict.report.names import CIRCULAR, RATING, label_name
from bids_painpredict.report.page import Page, Table, Verdict
from bids_painpredict.report.saved_analysis import SavedAnalysis
from bids_painpredict.report.words import (
    LEVEL,
    amount,
    counted_units,
    estimate,
    joined,
    number,
    p_is,
    p_value,
    sentence,
)
from bids_painpredict.settings import split_contrast
from bids_painpredict.study import Study

MAX_DRAWN = 4  # contrasts; the tables have all
PERSONAL = "Each person's own model knows their mean rating, so people cannot be compared by it."

ContrastText = Annotated[str, about("COLUMN=A,B, which stands for A minus B.")]
Unit = Annotated[str, about("What counts as independent.")]
UnitCount = Annotated[
    int,
    about("The number of independent units: people, or one person's sessions, runs or samples."),
]


class ContrastRow(TableRow, frozen=True):
    """A minus B, for the ratings, each model and each signature."""

    table = "contrasts"
    contrast: ContrastText
    features: Features
    machine: Machine = ""
    n: UnitCount = 0  # a row that was refused has none, and a note
    difference: MeanDifference = NAN
    ci_low: float = NAN
    ci_high: float = NAN
    effect_size: Annotated[
        float, about("Cohen's d: of the paired differences, or with the groups' pooled deviation.")
    ] = NAN
    p_value: Annotated[float, ABOUT_P] = NAN
    forced_choice: Annotated[
        float, about("The share of units with A above B; between groups, the AUC.")
    ] = NAN
    paired: Annotated[
        bool | None, about("True if each unit has both conditions; else two groups are compared.")
    ] = None
    unit: Unit = ""
    slope: Annotated[
        float,
        about("The rise in the held-out value for each point of the rating. 1 is no shrinkage."),
    ] = NAN
    slope_ci_low: float = NAN
    slope_ci_high: float = NAN
    circular: Circular = False
    note: Note = ""

    @property
    def estimate(self) -> Estimate:
        return Estimate(self.difference, self.ci_low, self.ci_high)

    @property
    def held_out_slope(self) -> Estimate:
        return Estimate(self.slope, self.slope_ci_low, self.slope_ci_high)

    @property
    def differs(self) -> bool:
        return self.p_value <= LEVEL

    @property
    def name(self) -> str:
        return label_name(self.features, self.machine, self.circular)


class ConditionRow(TableRow, frozen=True):
    """The means under A and B that each contrast tests, a row for each unit."""

    table = "conditions"
    contrast: ContrastText
    features: Features
    machine: Machine = ""
    participant_id: str = ""
    unit: Unit = ""
    a: Annotated[float, about("The mean under A.")] = NAN
    b: Annotated[float, about("The mean under B.")] = NAN


class Contrasts(Question):
    def refuse(self, evidence: Evidence) -> None:
        statistic = evidence.statistic
        if not statistic.folds:
            return  # nothing is trained, so `answer` can refuse at no cost
        brains = [learner for learner in evidence.learners if learner.uses_brain_alone]
        if any(brain.keeps_level(statistic.study, statistic.targets) for brain in brains):
            return
        for contrast in evidence.contrasts:
            if not contrast.lies_within_runs(evidence.study):
                raise UsageError(f"--contrast {contrast.text} compares runs. {NO_LEVEL}")

    def answer(self, evidence: Evidence) -> Answer:
        study, answer = evidence.study, Answer()
        means: list[ConditionRow] = []
        for contrast in evidence.contrasts:
            rows, refusals = [], []
            for measured in evidence.measured(contrast):
                row, tested, refusal = compare(study, contrast, measured)
                if tested:
                    slope = held_out_slope(study, contrast.sides, measured)
                    row = msgspec.structs.replace(row, **slope.columns("slope"))
                    means += _condition_rows(study, row, tested)
                if measured.features != RATING:
                    refusals.append(refusal)
                rows.append(row)
            if refusals and all(refusals):
                raise UsageError(f"--contrast {contrast.text} cannot be answered. {refusals[0]}")
            answer.add(ContrastRow, ContrastRow.frame(rows))
        table = ConditionRow.frame(means)
        answer.add(
            ConditionRow, table if table["unit"].notna().any() else table.drop(columns="unit")
        )
        return answer

    def title(self, saved: SavedAnalysis) -> str:
        pairs = [" and ".join(contrast.names) for contrast in asked_contrasts(saved)]
        between = ", or between ".join(pairs) if len(pairs) < 3 else "the conditions"
        return f"Does the brain's response differ between {between}?" if pairs else ""

    def verdicts(self, saved: SavedAnalysis) -> list[Verdict]:
        return [contrast_verdict(saved, contrast) for contrast in asked_contrasts(saved)]

    def terminal_tables(self, saved: SavedAnalysis) -> Iterator[list[dict[str, str]]]:
        # The verdict speaks of one row, and a signature's may be the one that was wanted.
        for contrast in asked_contrasts(saved):
            yield [
                {
                    "": row.name,
                    " minus ".join(contrast.names) + " [95%]": estimate(row.estimate, amount),
                    "p": p_value(row.p_value),
                    "forced choice": number(row.forced_choice, ".0%"),
                }
                for row in contrast.rows
            ]

    def sections(self) -> Sections:
        return {"the contrasts": _add_contrasts}

    def methods(self, saved: SavedAnalysis) -> dict[str, list[str]]:
        rows = [row for row in saved.read(ContrastRow) if row.n]
        tested = [row for row in rows if np.isfinite(row.p_value)]
        tests = {"a paired t test" if row.paired else "Welch's t test" for row in tested}
        units = joined(dict.fromkeys(row.unit for row in rows), "or")
        text = (
            f"Conditions were compared on each {units}'s mean in each, by "
            f"{joined(sorted(tests), 'or')} (two-sided), with Cohen's d and forced-choice accuracy."
        )
        if saved.rows and not saved.external:
            text += (
                " Predictions were held out, and the variance allowed for the folds' dependence."
            )
        return {"contrasts": [text]} if tested else {}


def compare(
    study: Study, contrast: Contrast, measured: Values
) -> tuple[ContrastRow, Difference | None, str | None]:
    """The row, without its slope; the means that it tests; and why it is refused, if it is."""
    label = contrast.text, measured.features, measured.machine
    row = partial(ContrastRow, *label, circular=measured.circular, note=measured.note or "")
    fault = measured.level_fault(study, contrast.sides)
    tested = difference(study, measured.values, contrast.sides, within_runs=bool(fault))
    if tested and measured.personal and tested.unit == "person" and not tested.paired:
        tested, fault = None, PERSONAL
    if tested is None:
        note = fault or measured.note or "One of the two conditions has no value."
        return row(note=note), None, fault
    gap, d, p = tested.t_test(measured.variance_ratio)
    numbers = len(tested.means), *gap, d, p, tested.forced_choice
    return row(*numbers, paired=bool(tested.paired), unit=tested.unit), tested, None


def _condition_rows(study: Study, row: ContrastRow, tested: Difference) -> Iterator[ConditionRow]:
    for means in tested.means.to_dict("records"):
        person = study.runs[means["run"]].participant
        unit = "" if row.unit == "person" else f"{row.unit} {means[row.unit] + 1}"
        label = row.contrast, row.features, row.machine
        yield ConditionRow(*label, person, unit, means["a"], means["b"])


@dataclass(frozen=True)
class SavedContrast:
    text: str  # COLUMN=A,B
    rows: list[ContrastRow]

    @property
    def names(self) -> tuple[str, str]:
        """A and B. A bare number or letter needs its column's name to be understood."""
        column, first, second = split_contrast(self.text)[0]
        if all(sum(map(str.isalpha, value)) > 2 for value in (first, second)):
            return first, second
        column = "session" if column == "ses" else column
        return f"{column} {first}", f"{column} {second}"

    @property
    def of_ratings(self) -> ContrastRow | None:
        return next((row for row in self.rows if row.features == RATING and row.n), None)

    @property
    def of_brain(self) -> list[ContrastRow]:
        return [row for row in self.rows if row.features != RATING]

    @property
    def main(self) -> ContrastRow | None:
        """The first sound row. The best of several would flatter the result."""
        return next((row for row in self.of_brain if row.n and not row.circular), None)


def asked_contrasts(saved: SavedAnalysis) -> list[SavedContrast]:
    rows, asked = saved.read(ContrastRow), dict.fromkeys(saved.record.analysis.contrast)
    return [SavedContrast(text, [row for row in rows if row.contrast == text]) for text in asked]


def quantity_of(saved: SavedAnalysis, features: str, machine: str) -> str:
    """What the values that are compared are called."""
    if features == RATING:
        return "the rating"
    if features == Signature.name:
        return f"the response of {machine}"
    if saved.kind.classifies:
        return "the classifier's decision value"
    return f"predicted {'pain' if saved.record.target.predicts_ratings else saved.target_name}"


def axis_label(saved: SavedAnalysis, features: str, machine: str) -> str:
    return sentence(quantity_of(saved, features, machine).removeprefix("the "))


def contrast_verdict(saved: SavedAnalysis, contrast: SavedContrast) -> Verdict:
    (first, second), row, ratings = contrast.names, contrast.main, contrast.of_ratings
    of_ratings = [f"{_difference(contrast, ratings)}."] if ratings else []
    if row is None:
        reasons = dict.fromkeys(each.note for each in contrast.of_brain if not each.n)
        answers = {"Why?": list(reasons) or [CIRCULAR], "And the ratings?": of_ratings}
        headline = f"No verdict: {first} and {second} cannot be compared by the brain here."
        return Verdict("unsupported", headline, answers)
    answers = {
        "How large?": [f"{_difference(contrast, row)}. Source: {row.name}."],
        "How consistent?": [_consistency(contrast, row)],
        "And the ratings?": of_ratings + _shrinkage(row, ratings),
        "Keep in mind": _cautions(saved, contrast, row),
    }
    return Verdict(*_headline(saved, contrast, row), answers)


def _headline(saved: SavedAnalysis, contrast: SavedContrast, row: ContrastRow) -> tuple[str, str]:
    (first, second), ratings = contrast.names, contrast.of_ratings
    quantity = quantity_of(saved, row.features, row.machine)
    if np.isnan(row.p_value):
        return "unsupported", f"No verdict: {first} and {second} have too few values for a test."
    if not row.differs:
        text = f"No evidence that {quantity} differs between {first} and {second}"
        return "unsupported", text + (
            ", though the ratings do." if ratings and ratings.differs else "."
        )
    way = "higher" if row.difference > 0 else "lower"
    text = f"{sentence(quantity)} is {way} for {first} than for {second}"
    if _fails_as_a_model(saved, row):
        return "qualified", f"{text}, but the model is not shown to predict its target."
    if not ratings:
        return "supported", f"{text}."
    if not ratings.differs:
        return "qualified", f"{text}, but the ratings are not shown to differ."
    # A decision value points towards a class, which need not be the more painful one.
    if ratings.difference * row.difference > 0 or saved.kind.classifies:
        return "supported", f"{text}, and the ratings differ too."
    return "qualified", f"{text}, but the ratings go the other way."


def _fails_as_a_model(saved: SavedAnalysis, row: ContrastRow) -> bool:
    model = saved.find(row.features, row.machine)
    return bool(model and model.kind == "model" and (model.p_value or 0) > LEVEL)


def _difference(contrast: SavedContrast, row: ContrastRow) -> str:
    first, second = contrast.names
    how = f"paired over {counted_units(row.n, row.unit)}"
    if not row.paired:
        how = f"between groups, with {counted_units(row.n, row.unit)} in all"
    text = f"The difference, {first} minus {second}, is {estimate(row.estimate, amount)}, {how}"
    if np.isnan(row.p_value):
        return text
    return f"{text}; d = {number(row.effect_size)}, {p_is(row.p_value)}"


def _consistency(contrast: SavedContrast, row: ContrastRow) -> str:
    (higher, lower), share = contrast.names, row.forced_choice
    if row.difference < 0:
        higher, lower, share = lower, higher, 1 - share
    if row.paired:
        return (
            f"It is higher for {higher} than for {lower} in {round(share * row.n, 1):g} of "
            f"{counted_units(row.n, row.unit)} ({share:.0%} in a forced choice, where chance is "
            "50%)."
        )
    return f"It is higher for {higher} in {share:.0%} of the pairs across the groups (the AUC)."


def _shrinkage(row: ContrastRow, ratings: ContrastRow | None) -> list[str]:
    if np.isnan(row.slope) or not ratings:
        return []
    text = f"The held-out slope of prediction on rating is {estimate(row.held_out_slope)}."
    if not (row.slope_ci_low > 0 and row.slope < 1):
        return [text]
    return [
        f"{text} Regularisation shrinks predictions, so if the brain followed the ratings in full, "
        f"the predicted difference would be about {amount(row.slope * ratings.difference)}."
    ]


def _cautions(saved: SavedAnalysis, contrast: SavedContrast, row: ContrastRow) -> list[str]:
    lines = ["Brackets hold 95% intervals, and p is two-sided."]
    if not row.differs:
        lines.append(
            "No evidence is not evidence of no effect: the interval shows what is possible."
        )
        if _fails_as_a_model(saved, row):
            lines.append(
                "The model is not shown to predict its target, so it could miss an effect."
            )
    if row.unit != "person":
        lines.append("This holds for one person, and says nothing about others.")
    if saved.record.anchor and row.features != Signature.name:
        lines.append("A prediction is a change from its run's pain-free stretch.")
    if len(contrast.of_brain) > 1 or len(saved.record.analysis.contrast) > 1:
        lines.append(
            "The verdict is on the first model or signature that can be compared, not the best. No "
            "p-value is corrected for the number of models or contrasts."
        )
    return [*lines, row.note] if row.note else lines


def _add_contrasts(page: Page, saved: SavedAnalysis) -> None:
    for place, contrast in enumerate(asked_contrasts(saved), start=1):
        first, second = contrast.names
        page.section(f"{sentence(first)} against {second}")
        if place <= MAX_DRAWN:
            _add_figures(page, saved, contrast, f"contrast{place}")
        page.table(
            _table(contrast),
            f"Each difference is {first} minus {second}, and d is Cohen's. Forced choice is how "
            f"often {first} is the higher: the share of pairs, or between groups the AUC. The "
            "slope is the rise in the held-out prediction for each point of the rating.",
        )


def _add_figures(page: Page, saved: SavedAnalysis, contrast: SavedContrast, start: str) -> None:
    from bids_painpredict.report import paper_figures  # slow to import

    (first, second), main = contrast.names, contrast.main
    for name, row in (("conditions", main), ("ratings", contrast.of_ratings)):
        if row:
            values = _means(saved, row)[["b", "a"]].set_axis([second, first], axis=1)
            titles = f"{sentence(first)} against {second}", row.name
            labels = "", axis_label(saved, row.features, row.machine)
            draw = partial(paper_figures.levels_figure, titles, labels, values, row.unit)
            page.figure(f"{start}_{name}", f"Each {row.unit}'s mean in each condition.", draw)
    if not main or main.n < 3:
        return
    means = _means(saved, main)
    if main.paired:
        titles = f"{sentence(first)} minus {second}", main.name
        label = axis_label(saved, main.features, main.machine)
        shown = label, means["a"] - means["b"], main.estimate, main.unit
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


def _means(saved: SavedAnalysis, row: ContrastRow) -> pd.DataFrame:
    table = saved.table(ConditionRow.table)
    labels = table[["contrast", "features", "machine"]].fillna("")
    return table[(labels == [row.contrast, row.features, row.machine]).all(axis=1)]
