"""The verdict as plain text. This imports neither matplotlib nor nilearn."""

from textwrap import fill

from bids_painpredict.outputs.results import Results
from bids_painpredict.report.questions import verdicts_on
from bids_painpredict.report.saved_analysis import SavedAnalysis

# A terminal may be able to show nothing but ASCII.
PLAIN = str.maketrans({"\N{MINUS SIGN}": "-", "“": '"', "”": '"'})


def verdict_text(results: Results, width: int = 100) -> str:
    """Each question's answer, followed by its main evidence.

    Parameters
    ----------
    results : Results
        The analysis, as ``Results(output_dir, task, label)``.
    width : int
        Lines are wrapped to so many characters.

    Returns
    -------
    str
    """
    lines = []
    for verdict in verdicts_on(SavedAnalysis(results)):
        evidence = next(iter(verdict.answers.values()))[0]
        lines.append(fill(verdict.headline, width, break_on_hyphens=False))
        lines.append(
            fill(
                evidence, width, initial_indent="  ", subsequent_indent="  ", break_on_hyphens=False
            )
        )
    return "\n".join(lines).translate(PLAIN)
