"""Whether the brain predicts the target, in plain words. It never rests on a circular row."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from bids_painpredict.inputs.layout import RUN_ENTITIES
from bids_painpredict.models.baselines.baseline import Baseline, MeanRating, StimulusAlone
from bids_painpredict.models.baselines.registry import BASELINES
from bids_painpredict.outputs.analysis_record import AnalysisRecord
from bids_painpredict.questions.score_tables import differences_from_others
from bids_painpredict.report.names import CIRCULAR, NULLS, name_of
from bids_painpredict.report.page import Verdict
from bids_painpredict.report.saved_analysis import Row, SavedAnalysis
from bids_painpredict.report.words import (
    LEVEL,
    LEVELS,
    amount,
    counted,
    counted_units,
    estimate,
    joined,
    number,
    p_is,
    sentence,
)

FEW_PEOPLE = 10
RUNS_UNTESTED = "The larger differences between runs were not tested"
TO_TEST_RUNS = ", since BOLD has no zero: give --pain-free START END, or --features connectivity"


def verdict_on(saved: SavedAnalysis) -> Verdict:
    row = saved.primary
    if row is None:
        headline = "No verdict: every model here is circular, so its score is inflated."
        advice = "To test prediction, add --features clusters, which picks voxels inside each fold."
        return Verdict("unsupported", headline, {"Why?": [CIRCULAR], "What next?": [advice]})
    contests = _contests(saved, row)
    answers = {
        "How well?": _accuracy(saved, row),
        "Better than chance?": _chance(saved, row),
        "At which level?": _levels(row),
        **{f"Does it {contest.feat}?": contest.answer for contest in contests},
        "Keep in mind": _cautions(saved, row),
    }
    tone, headline = _headline(saved, row, contests)
    if _only_within_runs(saved, row) and _varies_most_between_runs(saved, row):
        # The advice is for an analysis that had these options, and that trained its model.
        can_mend = "pain_free" in saved.record.settings and not saved.external
        headline += f" {RUNS_UNTESTED}{TO_TEST_RUNS if can_mend else ''}."
    return Verdict(tone, headline, answers)


def _only_within_runs(saved: SavedAnalysis, row: Row) -> bool:
    """Whether someone has several runs, which the model cannot compare."""
    record = saved.record
    has_several = record.runs > len(record.participants)
    # The record speaks of the first model, which may be a circular one before this row.
    keeps_level = record.keeps_level or np.isfinite(row.score("between_run_r").value)
    return has_several and not (keeps_level or record.across_people)


def _varies_most_between_runs(saved: SavedAnalysis, row: Row) -> bool:
    """Whether a person's targets differ more between their runs than within them."""
    samples = saved.samples(row)
    targets = samples[["rating"]]
    if saved.kind.classifies:
        targets = pd.get_dummies(samples["rating"], dtype=float)

    def squares_within(*keys: str) -> float:
        groups = targets.groupby([samples[key] for key in keys if key in samples], dropna=False)
        return float(((targets - groups.transform("mean")) ** 2).sum().sum())

    person = "study", "participant_id"
    return squares_within(*person, *RUN_ENTITIES) < squares_within(*person) / 2


def _subject(saved: SavedAnalysis, row: Row) -> str:
    if row.kind == "signature":
        return "the signature"
    return "the saved model" if saved.external else "the brain model"


def _headline(saved: SavedAnalysis, row: Row, contests: list["Contest"]) -> tuple[str, str]:
    scope = "within-run changes in " if _only_within_runs(saved, row) else ""
    claim = f"predicts {scope}{saved.target_name} in {saved.held_out} better than chance"
    model, kind = _subject(saved, row), saved.kind
    if row.p_value is None:
        return "unsupported", "No verdict: the predictions could not be tested."
    if row.p_value > LEVEL:
        return "unsupported", " ".join(
            [f"No evidence that {model} {claim}.", *_too_small(saved, row)]
        )
    if not row.score(kind.statistic).value > kind.chance:
        score = f"{kind.score_name} in {saved.held_out} is not above {kind.chance:.2g}"
        return "unsupported", f"No useful prediction: {model}'s {score}."
    text = f"{sentence(model)} {claim}"
    feats = joined(contest.feat.replace(" ", "s ", 1) for contest in contests if contest.won)
    if shortfalls := [each for contest in contests for each in contest.shortfalls]:
        # A model that does worse than a baseline may still know something that the baseline lacks.
        adds = any(contest.won and contest.shortfalls for contest in contests)
        return "qualified", f"{text}, but {joined(shortfalls)}." + f" It still {feats}." * adds
    text += f". It {feats}." if feats else "."
    if untested := [contest.feat for contest in contests if contest.is_missed]:
        return "qualified", f"{text} Whether it can {joined(untested, 'or')} is untested."
    return "supported", text


def _accuracy(saved: SavedAnalysis, row: Row) -> list[str]:
    kind, count = saved.kind, row.n_participants
    if saved.record.across_people:
        line = f"Across {counted_units(count)}, {kind.score_name} is"
    elif count == 1:
        line = f"For {saved.record.participants[0]}, {kind.score_name} is"
    else:
        line = f"Over {count:,} people, the mean within-person {kind.score_name} is"
    score = row.score(kind.statistic)
    line += f" {estimate(score)}" + (f", where chance is {kind.chance:.3g}" if kind.chance else "")
    lines = [f"{line}; {p_is(row.p_value)}. Model: {name_of(row)}."]
    if guess := saved.find(*MeanRating.names):
        lines += _error(saved, row, guess)
    return [*lines, "Brackets hold 95% intervals."] if np.isfinite(score.low) else lines


def _error(saved: SavedAnalysis, row: Row, guess: Row) -> list[str]:
    excess = differences_from_others(saved, row)[*guess.label, "mse"]
    if np.isnan(excess.high):
        return []
    ours, theirs = (f"{each.score('mse').value ** 0.5:.3g}" for each in (row, guess))
    relation = "smaller" if excess.high < 0 else "not shown to be smaller"
    return [
        f"The error (root mean square {ours}) is "
        f"{'larger' if excess.low > 0 else relation} than that of always guessing the training "
        f"mean ({theirs})."
    ]


def _chance(saved: SavedAnalysis, row: Row) -> list[str]:
    nulls, kind = row.null_p_values, saved.kind
    if row.p_value is None:
        return ["Not tested: the targets or the predictions never vary."]
    score = row.score(kind.statistic)
    answer = "Yes" if score.value > kind.chance else "Only as the null is lower still"
    answer = f"{answer if row.p_value <= LEVEL else 'Not shown'}, at the {LEVEL:.0%} level"
    if score.high < kind.chance:
        answer = "No: its whole interval lies below chance"
    outcomes = [
        f"{'beats' if p <= LEVEL else 'does not beat'} {NULLS[null]} ({p_is(p)})"
        for null, p in nulls.items()
    ]
    lines = [f"{answer}. It {joined(outcomes)}."]
    if min(nulls.values(), default=1) <= LEVEL < nulls.get("curve-swap", 0):
        lines.append(
            "So the predictions fit other people's ratings about as well as a person's own, and a "
            "time course that people share could explain them."
        )
    if row.p_value <= LEVEL and score.low <= kind.chance < score.value:
        lines.append(
            "The interval still reaches chance, because it is two-sided and cautious, while the "
            "test is one-sided. So the effect is shown, but its size is uncertain."
        )
    elif row.p_value > LEVEL and score.low > kind.chance:
        lines.append(
            "The interval lies above chance, but only the test allows for the few permutations of "
            "a small study, and for drift and a shared time course. So the test decides."
        )
    if row.refitted:
        lines.append("This test refitted the whole analysis on every permutation.")
    elif not saved.external and row.kind == "model":
        lines.append(
            f"The test was not refitted ({row.p_method}). To refit, give --n-permutations."
        )
    return [*lines, *_too_small(saved, row)]


def _too_small(saved: SavedAnalysis, row: Row) -> list[str]:
    """A sentence, if no result could have reached significance."""
    count = saved.record.analysis.n_permutations if row.refitted else None
    least = row.least_p_value or (1 / (1 + count) if count else 0)
    if least <= LEVEL:
        return []
    if count and np.isclose(least, 1 / (1 + count)):
        return [f"With {counted(count, 'permutation')}, p cannot reach {LEVEL}. Ask for more."]
    return [
        f"This study is too small to reach p <= {LEVEL}, whatever its result: the least p that it "
        f"allows is {least:.3g}."
    ]


def _levels(row: Row) -> list[str]:
    lines = {}
    for level, where in LEVELS.items():
        if np.isfinite((found := row.score(f"{level}_r")).value):
            p = row.score(f"{level}_p").value
            # With one run a session, the two levels are one.
            lines[found.value] = f"{sentence(where)}, r is {estimate(found)}; {p_is(p)}."
    return list(lines.values()) if len(lines) > 1 else []


def _cautions(saved: SavedAnalysis, row: Row) -> list[str]:
    lines, record, kind = [], saved.record, saved.kind
    if saved.personal:
        lines.append("Each person has their own model, so this says nothing about new people.")
    elif record.applied_personal_model:
        lines.append("This is one person's own model: their new runs say nothing about others.")
    elif len(record.participants) < FEW_PEOPLE:
        lines.append("With so few people, intervals and p-values are rough.")
    if not record.across_people:
        if len(record.participants) > 1:
            lines.append("The main score compares a person's samples, not one person with another.")
        scores = saved.people(row)[kind.statistic]
        if missing := int(scores.isna().sum()):
            lines.append(f"{missing} of {len(scores)} people have no {kind.score_name}.")
    if (count := sum(not each.circular for each in saved.models)) > 1:
        lines.append(
            f"This verdict is on the first of {count} models, not the best: picking the best "
            "afterwards would flatter it. No p-value is corrected for their number."
        )
    if record.left_out:
        lines.append(f"Left out: {saved.left_out}.")
    if record.approximations:
        lines.append(f"Approximated for speed: {'; '.join(record.approximations)}.")
    return [*lines, CIRCULAR] if any(each.circular for each in saved.models) else lines


@dataclass(frozen=True)
class Contest:
    """How a model fares against a baseline that could explain its score without a brain."""

    feat: str  # what the model has to do, such as "add to the stimulus"
    answer: list[str]
    won: bool = False
    shortfalls: list[str] = field(default_factory=list)  # clauses for the headline
    is_missed: bool = False  # untested, in a study where that leaves a doubt


def _contests(saved: SavedAnalysis, row: Row) -> list[Contest]:
    if saved.external:
        answer = "Not tested: a saved model is scored alone."
        return [Contest("beat a baseline", [answer], is_missed=True)]
    contests = []
    for baseline in (each for each in BASELINES.values() if each.feat):
        alone = saved.find(*baseline.names)
        if alone and alone.n_participants:
            contests.append(_contest(saved, row, baseline, alone))
        elif not baseline.is_optional and _is_missed(saved.record, baseline):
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
    lead = advantage = differences_from_others(saved, row)[*alone.label, statistic]
    what = baseline.description.format(**saved.record.settings)
    gives = f"{score_name} = {theirs}" if statistic in alone.scores else "one value for all samples"
    lines = [
        f"The baseline “{baseline.title}” is {what}. It uses no brain data, and gives {gives}."
    ]
    shortfalls, in_error, gain_p = [], "", None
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
        if (gain_p := both.gain_p_value) is not None:
            lines.insert(
                1, f"The test of whether the brain follows what it leaves gives {p_is(gain_p)}."
            )
        elif fall.low > 0:
            in_error = f" in {score_name} (only in squared error)"
    elif not lead.value < 0:
        lines.append(f"The brain's lead is {estimate(lead)}.")

    # The headline has just named a baseline that the brain does worse than.
    unmet = "add to it" if both and shortfalls else feat
    won = advantage.low > 0 if gain_p is None else gain_p <= LEVEL
    is_untested = gain_p is None and bool(np.isnan(advantage.low))
    if is_untested:
        answer = "Not tested: too few people have a score."
    elif won:
        answer = "Yes."
    elif advantage.high <= 0:
        answer = "No: the whole interval lies below zero." if advantage.high < 0 else "No."
        if both or not shortfalls:
            shortfalls.append(f"does not {unmet}{in_error}")
    else:
        answer = "Not shown."
        shortfalls.append(f"is not shown to {unmet}{in_error}")
    lines[0] = f"{answer} {lines[0]}"
    return Contest(feat, lines, won, shortfalls, is_untested)
