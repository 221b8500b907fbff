"""How a model fares against each baseline that could explain its score without a brain."""

from dataclasses import dataclass, field

import numpy as np

from bids_painpredict.models.baselines.baseline import Baseline
from bids_painpredict.models.baselines.registry import BASELINES
from bids_painpredict.models.baselines.stimulus import StimulusAlone
from bids_painpredict.outputs.analysis_record import AnalysisRecord
from bids_painpredict.report.saved_analysis import Row, SavedAnalysis
from bids_painpredict.report.words import amount, estimate, number


@dataclass(frozen=True)
class Contest:
    feat: str  # what the model has to do, such as "add to the stimulus"
    answer: list[str]
    won: bool = False
    shortfalls: list[str] = field(default_factory=list)  # clauses for the headline
    is_missed: bool = False  # untested, in a study where that leaves a doubt


def contests_of(saved: SavedAnalysis, row: Row) -> list[Contest]:
    if saved.external:
        answer = "Not tested: a saved model is scored alone."
        return [Contest("beat a baseline", [answer], is_missed=True)]
    contests = []
    for baseline in (each for each in BASELINES.values() if each.feat):
        alone = saved.find(*baseline.names)
        if alone and alone.n_participants:
            contests.append(_contest(saved, row, baseline, alone))
        elif _is_missed(saved.record, baseline):
            reason = alone.note if alone else "No --stimulus-column was given."
            contests.append(Contest(baseline.feat, [f"Not tested. {reason}"], is_missed=True))
    return contests


def _is_missed(record: AnalysisRecord, baseline: type[Baseline]) -> bool:
    if baseline is not StimulusAlone:
        return record.design.has_time_series and not record.across_people
    # Only rated trials usually have a graded stimulus. Other studies lack nothing without one.
    rated_trials = record.design.has_trial_window and not record.target.target_column
    return bool(record.analysis.stimulus_column) or (rated_trials and not record.across_people)


def _contest(saved: SavedAnalysis, row: Row, baseline: type[Baseline], alone: Row) -> Contest:
    statistic, score_name, feat = saved.kind.statistic, saved.kind.score_name, baseline.feat
    theirs, ours = (number(each.score(statistic).value) for each in (alone, row))
    lead = advantage = saved.difference(row, alone, statistic)
    what = baseline.description.format(**saved.record.settings)
    gives = f"{score_name} = {theirs}" if statistic in alone.scores else "one value for all samples"
    lines = [
        f"The baseline “{baseline.title}” is {what}. It uses no brain data, and gives {gives}."
    ]
    shortfalls, in_error = [], ""
    if lead.value < 0:
        worse = "does worse" if lead.high < 0 else "scores lower, though not beyond doubt"
        lines.append(f"The brain alone {worse}: {ours}, a difference of {estimate(lead)}.")
    if lead.high < 0:
        shortfalls.append(f"does worse than the {baseline.title.lower()}")
    if both := saved.find(f"{baseline.knows}+{row.features}", row.machine):
        advantage, fall = both.score(f"gain_{statistic}"), both.score("gain_mse")
        gain = f"With the brain added, the gain is {estimate(advantage)}"
        if np.isfinite(fall.value):
            gain += f", and the fall in squared error {estimate(fall, amount)}"
        lines.append(f"{gain}.")
        in_error = f" in {score_name} (only in squared error)" if fall.low > 0 else ""
    elif not lead.value < 0:
        lines.append(f"The brain's lead is {estimate(lead)}.")

    # The headline has just named a baseline that the brain does worse than.
    unmet = "add to it" if both and shortfalls else feat
    if np.isnan(advantage.low):
        answer = "Not tested: too few people have a score."
    elif advantage.low > 0:
        answer = "Yes."
    elif advantage.high <= 0:
        answer = "No: the whole interval lies below zero." if advantage.high < 0 else "No."
        if both or not shortfalls:
            shortfalls.append(f"does not {unmet}{in_error}")
    else:
        answer = "Not shown."
        shortfalls.append(f"is not shown to {unmet}{in_error}")
    lines[0] = f"{answer} {lines[0]}"
    return Contest(feat, lines, advantage.low > 0, shortfalls, bool(np.isnan(advantage.low)))
