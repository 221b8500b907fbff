"""What an analysis was asked, and its verdicts in that order."""

from bids_painpredict.report.contrast_verdict import contrast_verdict
from bids_painpredict.report.saved_analysis import SavedAnalysis
from bids_painpredict.report.saved_contrasts import asked_contrasts
from bids_painpredict.report.verdict import Verdict, verdict_on
from bids_painpredict.report.words import counted, joined


def main_question(saved: SavedAnalysis) -> str:
    if pairs := [" and ".join(contrast.names) for contrast in asked_contrasts(saved)]:
        between = ", or between ".join(pairs) if len(pairs) < 3 else "the conditions"
        return f"Does the brain's response differ between {between}?"
    if not saved.rows:
        return (
            "What does the saved model predict?"
            if saved.external
            else "How strongly does each signature respond?"
        )
    return f"Does the brain predict {saved.target_name} in {saved.held_out}?"


def verdicts_on(saved: SavedAnalysis) -> list[Verdict]:
    verdicts = [contrast_verdict(saved, contrast) for contrast in asked_contrasts(saved)]
    if saved.rows:
        verdicts.append(verdict_on(saved))
    return verdicts or [_untested(saved)]


def _untested(saved: SavedAnalysis) -> Verdict:
    samples = counted(saved.record.samples, "sample")
    if saved.responses.empty:
        headline = "These are predictions alone: with no targets, nothing was tested."
        content = (
            f"The predictions for {samples} are in {saved.results.path('predictions.tsv').name}."
        )
    else:
        headline = "These are signature responses alone: nothing was tested."
        names = joined(saved.responses["signature"].unique())
        content = f"The dot product and the cosine of {samples} with {names}."
    advice = "To test two conditions against each other, give --contrast COLUMN=A,B."
    return Verdict("unsupported", headline, {"What is here?": [content], "What next?": [advice]})
