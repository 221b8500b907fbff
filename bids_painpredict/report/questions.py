"""What an analysis was asked, and its verdicts in that order."""

from bids_painpredict.report.saved_analysis import SavedAnalysis
from bids_painpredict.report.verdict import Verdict, subject_of, verdict_on
from bids_painpredict.report.words import counted, joined


def main_question(saved: SavedAnalysis) -> str:
    if not saved.rows:
        return "How strongly does each signature respond?"
    subject = subject_of(saved, saved.primary or saved.models[0]).replace("brain model", "brain")
    return f"Does {subject} predict {saved.target_name} in {saved.held_out}?"


def verdicts_on(saved: SavedAnalysis) -> list[Verdict]:
    return [verdict_on(saved) if saved.rows else _untested_responses(saved)]


def _untested_responses(saved: SavedAnalysis) -> Verdict:
    samples = counted(saved.record.samples, "sample")
    names = joined(saved.responses["signature"].unique())
    answers = {
        "What is here?": [f"The dot product and the cosine of {samples} with {names}."],
        "What next?": ["To test two conditions against each other, give --contrast COLUMN=A,B."],
    }
    return Verdict(
        "unsupported", "These are signature responses alone: nothing was tested.", answers
    )
