"""Whether the brain's response differs between two conditions, in plain words."""

import numpy as np

from bids_painpredict.report.saved_analysis import SavedAnalysis
from bids_painpredict.report.saved_contrasts import SIGNATURE, Compared, SavedContrast, quantity_of
from bids_painpredict.report.verdict import CIRCULAR, Verdict
from bids_painpredict.report.words import (
    LEVEL,
    amount,
    counted_units,
    estimate,
    number,
    p_is,
    sentence,
)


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


def _headline(saved: SavedAnalysis, contrast: SavedContrast, row: Compared) -> tuple[str, str]:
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


def _fails_as_a_model(saved: SavedAnalysis, row: Compared) -> bool:
    model = saved.find(row.features, row.machine)
    return bool(model and model.kind == "model" and (model.p_value or 0) > LEVEL)


def _difference(contrast: SavedContrast, row: Compared) -> str:
    first, second = contrast.names
    how = f"paired over {counted_units(row.n, row.unit)}"
    if not row.paired:
        how = f"between groups, with {counted_units(row.n, row.unit)} in all"
    text = f"The difference, {first} minus {second}, is {estimate(row.estimate, amount)}, {how}"
    if np.isnan(row.p_value):
        return text
    return f"{text}; d = {number(row.effect_size)}, {p_is(row.p_value)}"


def _consistency(contrast: SavedContrast, row: Compared) -> str:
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


def _shrinkage(row: Compared, ratings: Compared | None) -> list[str]:
    if np.isnan(row.slope) or not ratings:
        return []
    text = f"The held-out slope of prediction on rating is {estimate(row.held_out_slope)}."
    if not (row.slope_ci_low > 0 and row.slope < 1):
        return [text]
    return [
        f"{text} Regularisation shrinks predictions, so if the brain followed the ratings in full, "
        f"the predicted difference would be about {amount(row.slope * ratings.difference)}."
    ]


def _cautions(saved: SavedAnalysis, contrast: SavedContrast, row: Compared) -> list[str]:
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
    if saved.record.anchor and row.features != SIGNATURE:
        lines.append("A prediction is a change from its run's pain-free stretch.")
    if len(contrast.of_brain) > 1 or len(saved.record.analysis.contrast) > 1:
        lines.append(
            "The verdict is on the first model or signature that can be compared, not the best. No "
            "p-value is corrected for the number of models or contrasts."
        )
    return [*lines, row.note] if row.note else lines
