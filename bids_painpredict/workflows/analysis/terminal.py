"""What the group level prints: the verdict, short tables, and where the rest is."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from bids_painpredict.evaluation.estimates import Estimate
from bids_painpredict.models.baselines.baseline import Baseline
from bids_painpredict.outputs.results import Results
from bids_painpredict.outputs.summary_rows import read_summary
from bids_painpredict.report import words
from bids_painpredict.report.names import label_name, name_of
from bids_painpredict.report.saved_analysis import SavedAnalysis
from bids_painpredict.report.saved_contrasts import asked_contrasts
from bids_painpredict.report.terminal import PLAIN, verdict_text
from bids_painpredict.workflows.analysis.findings import Findings
from bids_painpredict.workflows.analysis.summary import edge_counts

# The option that widens the grid of each tuned parameter.
GRIDS = {"sigma": "sigmas", "n_iter": "max_iter"}


def terminal_text(findings: Findings, results: Results) -> str:
    places = [f"Results: {results.path('*')}"]
    if not findings.settings.execution.no_report:
        places.append(f"Report: {results.path('report.html')}")
    parts = [verdict_text(results), *_contrasts(results), _scores(findings, results)]
    parts += ["\n".join(_remarks(findings)), "\n".join(places)]
    return "\n\n".join(filter(None, parts))


def _shown(estimate: Estimate) -> str:
    if np.isnan(estimate.value):
        return "n/a"
    ends = "" if np.isnan(estimate.low) else f" [{estimate.low:.2f}, {estimate.high:.2f}]"
    return f"{estimate.value:.2f}{ends}"


def _contrasts(results: Results) -> Iterator[str]:
    """The verdict speaks of one row, and a signature's may be the one that was wanted."""
    for contrast in asked_contrasts(SavedAnalysis(results)):
        difference = " minus ".join(contrast.names) + " [95%]"
        records = [
            {
                "": row.name,
                difference: words.estimate(row.estimate, words.amount),
                "p": words.p_value(row.p_value),
                "forced choice": words.number(row.forced_choice, ".0%"),
            }
            for row in contrast.rows
        ]
        yield _aligned(records).translate(PLAIN)


def _scores(findings: Findings, results: Results) -> str:
    kind = findings.targets.kind
    shown = {each.label for each in findings.scored if not isinstance(each, Baseline) or each.brief}
    records = [
        {
            "": name_of(row),
            f"held-out {kind.score_name} [95%]": _shown(row.score(kind.statistic)),
            "p": "n/a" if row.p_value is None else f"{row.p_value:.2g}",
            "brain adds": _shown(row.score(f"gain_{kind.statistic}")) if row.baseline else "",
        }
        for row in read_summary(results)
        if row.label in shown
    ]
    return _aligned(records)


def _aligned(records: list[dict[str, str]]) -> str:
    if not records:
        return ""
    table = pd.DataFrame(records)
    table[""] = table[""].str.ljust(table[""].str.len().max())
    text = table.loc[:, (table != "").any()].to_string(index=False)
    return "\n".join(line.rstrip() for line in text.splitlines())


def _remarks(findings: Findings) -> Iterator[str]:
    """Only what the user can act on. The summary's notes have the rest."""
    for learner, reason in findings.unscored.items():
        if not isinstance(learner, Baseline) or learner.was_asked_for():
            yield f"{label_name(*learner.label)}: n/a. {reason}"
    for learner, scores in findings.scored.items():
        for name, count in edge_counts(scores).items():
            # The default grids reach as far as is useful, so only a user's own can be too narrow.
            is_own = GRIDS.get(name) in findings.settings.given and learner.role == "model"
            if is_own and 2 * count > len(scores.validation.results):
                option = GRIDS[name].replace("_", "-")
                yield (
                    f"{label_name(*learner.label)}: {name} is on the edge of its grid in {count} "
                    f"folds. Widen --{option}."
                )
