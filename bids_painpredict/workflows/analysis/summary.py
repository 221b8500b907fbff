"""The summary: every row side by side, and what the brain adds."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import combinations

import numpy as np
import pandas as pd
from msgspec.structs import replace

from bids_painpredict.evaluation.estimates import Estimate
from bids_painpredict.evaluation.levels import level_scores
from bids_painpredict.evaluation.scores import Scores
from bids_painpredict.models.baselines.baseline import Baseline
from bids_painpredict.models.baselines.combined import Combined
from bids_painpredict.models.learner import Learner
from bids_painpredict.outputs.summary_rows import SummaryRow

Scored = Mapping[Learner, Scores]
WITHIN_RUNS = "Its predictions are relative to each run, so runs and people cannot be compared."
CIRCULAR = "Circular: each person's own ratings picked their voxels, so this is no accuracy."


def summary_rows(
    learners: Sequence[Learner], scored: Scored, unscored: Mapping[Learner, str]
) -> list[SummaryRow]:
    rows = []
    for learner in learners:
        features, machine = learner.label
        row = SummaryRow(
            features=features, machine=machine, kind=learner.role, circular=learner.circular
        )
        if learner in scored:
            rows.append(_filled(row, scored[learner], scored))
        else:
            rows.append(replace(row, note=unscored[learner]))
    return rows


def _filled(row: SummaryRow, scores: Scores, scored: Scored) -> SummaryRow:
    used = {name for each in scores.validation.results for name in each.approximations}
    row = replace(
        row,
        n_participants=len(scores.people),
        scores=scores.summary() | level_scores(scores),
        approximations=", ".join(sorted(used)) or None,
        note=_note(scores),
    )
    if isinstance(scores.learner, Combined):
        knows = scores.learner.baseline.knows
        row = replace(row, baseline=knows, scores=row.scores | gains(scores, knows, scored))
    # With no score, as for a prediction that never varies, a p of 1 would be no finding.
    if (test := scores.test) and np.isfinite(row.score(scores.statistic.name).value):
        row = replace(row, p_value=test.p_value, null_p_values=test.p_values)
        row = replace(row, p_method=test.method, refitted=test.refitted)
    return row


def gains(scores: Scores, knows: str | None, scored: Scored) -> dict[str, Estimate]:
    """Over the best row, in each metric, that has no brain and knows the same or nothing."""
    rivals = [
        theirs
        for learner, theirs in scored.items()
        if isinstance(learner, Baseline) and (learner.knows == knows or not learner.varies)
    ]
    found = {}
    for metric in scores.statistic.kind.compared:
        if metric == scores.statistic.name:
            each = [scores.difference_from(rival, metric) for rival in rivals]
        else:
            each = [rival.difference_from(scores, metric) for rival in rivals]
        found[f"gain_{metric}"] = min(each, key=lambda gain: np.nan_to_num(gain.value, nan=np.inf))
    return found


def _note(scores: Scores) -> str | None:
    notes = [CIRCULAR] if scores.learner.circular else []
    people, results = len(scores.people), scores.validation.results
    reasons = Counter(filter(None, map(scores.why_undefined, range(people))))
    notes += [f"For {count} of {people} people: {reason}" for reason, count in reasons.items()]
    if not scores.validation.keeps_level and scores.learner.uses_brain_alone:
        notes.append(WITHIN_RUNS)
    notes += [
        f"In {count} of {len(results)} folds, {name} is on the edge of its grid."
        for name, count in edge_counts(scores).items()
    ]
    return " ".join(notes) or None


def edge_counts(scores: Scores) -> Counter[str]:
    """In how many folds each tuned parameter lies on the edge of its grid."""
    tunings = filter(None, (result.tuning for result in scores.validation.results))
    return Counter(name for tuning in tunings for name in tuning.on_edge)


def comparisons_table(scored: Scored) -> pd.DataFrame:
    records = []
    for first, second in combinations(scored.values(), 2):
        if not first.learner.uses_brain_alone or isinstance(second.learner, Combined):
            continue
        head = first.identity | {f"other_{key}": name for key, name in second.identity.items()}
        head["circular"] = first.learner.circular or second.learner.circular
        for metric in first.statistic.kind.compared:
            found = first.difference_from(second, metric)
            ends = {"difference": found.value, "ci_low": found.low, "ci_high": found.high}
            records.append(head | {"metric": metric} | ends)
    return pd.DataFrame(records)
