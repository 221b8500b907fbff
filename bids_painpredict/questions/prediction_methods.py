"""The methods text on prediction. Designs, feature sets and baselines describe themselves."""

from bids_painpredict.evaluation.inference import DRAWS
from bids_painpredict.models.baselines.registry import BASELINES
from bids_painpredict.models.features.registry import load_feature_set
from bids_painpredict.models.steps import STEPS, default_steps
from bids_painpredict.report import names
from bids_painpredict.report.saved_analysis import Row, SavedAnalysis
from bids_painpredict.report.words import counted, joined, span


def prediction_methods(saved: SavedAnalysis) -> dict[str, list[str]]:
    """Sentences by their paragraph."""
    data = []
    if saved.external:
        data = [_saved_model, _levels]
    elif saved.rows:
        data = [_samples, _features, _levels, _machines, _folds, _tuning]
    scores = [_scores, _tests, _baselines, _shortcuts] if saved.rows else []
    return {"data": [part(saved) for part in data], "scores": [part(saved) for part in scores]}


def _trained(saved: SavedAnalysis) -> list[Row]:
    return [row for row in saved.models if row.kind == "model"]


def _samples(saved: SavedAnalysis) -> str:
    record, window = saved.record, ""
    if not record.atlas.regions:
        return ""
    if record.trial_windows:
        start, end = (span(ends, between="-") for ends in zip(*record.trial_windows, strict=True))
        window = f"from {start} to {end} s"
    return record.design.description.format(window=window, **record.settings)


def _saved_model(saved: SavedAnalysis) -> str:
    name = f" ({names.name_of(saved.models[0])})" if saved.models else ""
    return (
        f"The saved model {saved.record.applied_model}{name} was applied unchanged to "
        f"{saved.held_out}, on which it was not trained."
    )


def _features(saved: SavedAnalysis) -> str:
    record, analysis, parts = saved.record, saved.record.analysis, []
    words = record.settings | {"stretch": record.design.stretch.format(**record.settings)}
    for each in map(load_feature_set, dict.fromkeys(row.features for row in _trained(saved))):
        clauses = each.description.format(**words), record.design.signal_clauses.get(each.signals)
        parts.append(f"For “{each.title.lower()}”, {'; '.join(filter(None, clauses))}.")
        usual = default_steps(each.steps(record.design), record.design, saved.kind)
        steps = record.steps.get(each.name, usual)
        if not analysis.preset and (done := [d for s in steps if (d := STEPS[s].description)]):
            parts.append(f"On the training data, {'; '.join(done)}.")
    if excluded := analysis.exclude_regions:
        parts.append(f"Regions matching {joined(excluded, 'or')} were excluded.")
    if count := analysis.keep_features:
        parts.append(f"Each fold kept the {count} features most correlated with its own targets.")
    if any(row.kind == "signature" for row in saved.models):
        parts.append("Each signature's response was put on the target's scale inside each fold.")
    return " ".join(parts)


def _levels(saved: SavedAnalysis) -> str:
    record, parts = saved.record, []
    if not (
        saved.external or saved.kind.classifies or record.across_people or record.analysis.preset
    ):
        parts.append(
            "Models learned from differences within each training person, or within runs where "
            "the runs' means did not follow the same pattern."
        )
    if record.anchor:
        times = joined(f"{start:g}-{end:g} s" for start, end in record.anchor)
        parts.append(f"Each run's predictions were anchored on a pain-free stretch ({times}).")
    elif record.keeps_level and not record.across_people:
        parts.append("Held-out data were not centred, so predictions keep each run's level.")
    return " ".join(parts)


def _machines(saved: SavedAnalysis) -> str:
    used, described = list(dict.fromkeys(row.machine for row in _trained(saved))), []
    for machine in used:
        name, details = names.MACHINES.get(machine, (machine, ""))
        described.append(f"{name} ({details.format(**saved.record.settings)})" if details else name)
    if not used:
        return ""
    text = (
        f"The learning {'machine was' if len(used) == 1 else 'machines were'} {joined(described)}"
    )
    if not set(used) & set(names.KERNEL_MACHINES):
        return f"{text}."
    kernel = saved.record.analysis.kernel.replace("gaussian", "Gaussian")
    return f"{text}{', with' if len(used) == 1 else '; kernel machines used'} a {kernel} kernel."


def _folds(saved: SavedAnalysis) -> str:
    kind = saved.record.folds
    scheme = "holding out groups of whole people" if kind.isdecimal() else f"leaving one {kind} out"
    if saved.personal:
        scheme += " within each person"
    return f"Models were validated by {scheme} ({counted(saved.record.fold_count, 'fold')})."


def _tuning(saved: SavedAnalysis) -> str:
    if not any(saved.tuned(row) for row in saved.models):
        return ""
    text = "Hyperparameters were tuned in inner folds of each training set"
    if saved.record.analysis.preset and not saved.kind.classifies:
        return (
            f"{text}: for each kernel width, the iteration count or penalty was the floored mean "
            "of the inner folds' best, and the width with the least relative error was chosen."
        )
    return (
        f"{text}, on {saved.kind.tuned_on}; candidates were averaged in proportion to how often "
        "they won in bootstrap resamples of the inner folds."
    )


def _scores(saved: SavedAnalysis) -> str:
    text, people = f"The score was {saved.kind.score_description}", len(saved.record.participants)
    if saved.record.across_people:
        text += " across people, with a 95% jackknife interval on Fisher's scale"
    elif people > 1:
        text += " within each person, averaged over people, with a 95% t interval on Fisher's scale"
    else:
        text += ", with a 95% jackknife interval over the held-out parts, on Fisher's scale"
    if saved.external or (saved.personal and people > 1):
        return f"{text}."
    return f"{text}, widened since folds share training data."


def _tests(saved: SavedAnalysis) -> str:
    row = next((row for row in saved.models if row.null_p_values), None)
    if row is None:
        return ""
    nulls = joined((names.NULLS[name] for name in row.null_p_values), "and as many of")
    analysis = saved.record.analysis
    if row.refitted:
        text = "refitting the whole analysis, with selection and tuning, on "
        text += f"{analysis.n_permutations:,} draws of {nulls}"
    else:
        text = f"scoring the fixed predictions against {DRAWS:,} draws of {nulls}"
        text += "" if saved.external else ", with the variance widened for the folds' dependence"
    larger = ", taking the larger" if len(row.null_p_values) > 1 else ""
    return (
        f"One-sided p-values came from {text}; p = (1 + k) / (1 + N) (Phipson and Smyth, 2010)"
        f"{larger}. The random seed was {analysis.random_seed}."
    )


def _baselines(saved: SavedAnalysis) -> str:
    used = [BASELINES[r.label] for r in saved.rows if r.label in BASELINES and r.n_participants]
    if not used:
        return ""
    settings = saved.record.settings
    described = (f"“{each.title.lower()}” ({each.description.format(**settings)})" for each in used)
    text = f"Baselines used the same folds and no brain data: {joined(described)}."
    if added := dict.fromkeys(f"the {row.baseline}" for row in saved.rows if row.baseline):
        text += (
            f" The brain's gain over {joined(added)} was the paired difference between a model of "
            "both, in which inner folds chose the brain's weight, and the best such baseline."
        )
    return text


def _shortcuts(saved: SavedAnalysis) -> str:
    used = saved.record.approximations
    return f"These approximations were used for speed: {'; '.join(used)}." if used else ""
