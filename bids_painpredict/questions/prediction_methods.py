"""The methods text on prediction. Designs, feature sets and baselines describe themselves."""

from collections import Counter
from collections.abc import Callable

from bids_painpredict.designs.design import BETAS
from bids_painpredict.designs.scans import Trials
from bids_painpredict.evaluation.inference import UNITS
from bids_painpredict.evaluation.scores import CORRECTED, PLAIN, REFITTED_JACKKNIFE
from bids_painpredict.models.baselines.registry import BASELINES
from bids_painpredict.models.features.registry import load_feature_set
from bids_painpredict.models.steps import STEPS, default_steps
from bids_painpredict.report import names
from bids_painpredict.report.saved_analysis import Row, SavedAnalysis
from bids_painpredict.report.words import counted, joined, span

NULLS = {
    "sign-flip": "flipped the sign of each {unit}'s centred targets, or its classes' names "
    "(Winkler et al., 2014), which tests for a pattern that people share (Allefeld et al., 2016)",
    "circular-shift": "exchanged a person's sessions and runs, and shifted each run's targets in "
    "time or, where samples have no time, shuffled them (Winkler et al., 2015)",
    "curve-swap": "swapped whole rating curves between people",
    "person-exchange": "exchanged targets between people, within exchangeability blocks where "
    "there were families or sites (Winkler et al., 2015)",
    "within-run-exchange": "exchanged trials within runs",
}
INTERVALS = {
    REFITTED_JACKKNIFE: "a jackknife that deleted one {unit} at a time and redid the "
    "cross-validation (Efron and Stein, 1981)",
    CORRECTED: "Student's t over {units}, with the variance corrected for shared training data "
    "(Nadeau and Bengio, 2003)",
    PLAIN: "Student's t over {units}",
}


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
    if BETAS in record.trial_windows:
        return Trials.betas_description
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
    signal_clauses = {} if BETAS in record.trial_windows else record.design.signal_clauses
    for each in map(load_feature_set, dict.fromkeys(row.features for row in _trained(saved))):
        clauses = each.description.format(**words), signal_clauses.get(each.signals)
        parts.append(f"For “{each.title.lower()}”, {'; '.join(filter(None, clauses))}.")
        if each.has_scales:
            parts.append(_scales(saved))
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


def _scales(saved: SavedAnalysis) -> str:
    prior = saved.record.prior
    source = "a meta-analytic map of pain (Dockes et al., 2020; Maumet et al., 2016)"
    text = (
        f"A fourth weighted each voxel by {source if prior == 'pain' else prior}. " if prior else ""
    )
    how = "as often as each won in the inner folds" if saved.record.tuned else "with equal weights"
    return f"{text}Linear spectral models were averaged {how}; other machines took the best scale."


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
    record = saved.record
    kernels = {
        row.features: record.kernels.get(row.features, str(record.analysis.kernel)).replace(
            "gaussian", "Gaussian"
        )
        for row in _trained(saved)
    }
    described = [
        f"a {kernel} kernel for “{names.features_name(features).lower()}”"
        for features, kernel in kernels.items()
    ]
    if len(set(kernels.values())) == 1:
        described = [f"a {next(iter(kernels.values()))} kernel"]
    return f"{text}{', with' if len(used) == 1 else '; kernel machines used'} {joined(described)}."


def _folds(saved: SavedAnalysis) -> str:
    kind = saved.record.folds
    scheme = "holding out groups of whole people" if kind.isdecimal() else f"leaving one {kind} out"
    if saved.personal:
        scheme += " within each person"
    return f"Models were validated by {scheme} ({counted(saved.record.fold_count, 'fold')})."


def _tuning(saved: SavedAnalysis) -> str:
    if not saved.record.tuned:
        return (
            "Since the target varied only between few people or sessions, nothing was tuned: the "
            "regularisation was set to the kernel's mean eigenvalue."
        )
    if not any(saved.tuned(row) or len(saved.part("tuning", row)) > 1 for row in saved.models):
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


def _by_method(rows: list[Row], method_of: Callable[[Row], str]) -> list[tuple[str, Row]]:
    """For each method, the words for the rows that used it, and the first of these rows."""
    firsts: dict[str, Row] = {}
    for row in rows:
        firsts.setdefault(method_of(row), row)
    if len(firsts) == 1:
        return [("", rows[0])]
    counts = Counter(map(method_of, rows))
    return [
        (
            f" of “{names.name_of(row)}”"
            if counts[method] == 1
            else " of the other rows"
            if row is not rows[0]
            else " of the trained models",
            row,
        )
        for method, row in firsts.items()
    ]


def _scores(saved: SavedAnalysis) -> str:
    record, text = saved.record, f"The score was {saved.kind.score_description}"
    if record.across_people:
        text += " across people"
    elif len(record.participants) > 1:
        text += " within each person, averaged over people"
    rows = [row for row in saved.rows if row.ci_method]
    if not rows:
        return f"{text}, with a 95% interval as release {record.version} computed it."
    words = {"unit": record.unit, "units": UNITS[record.unit]}
    sentences = [
        f"The 95% intervals{whose} came from {INTERVALS[row.ci_method].format(**words)}."
        for whose, row in _by_method(rows, lambda row: row.ci_method)
    ]
    return " ".join(
        [f"{text}.", *sentences, "Intervals of r and accuracy were taken on Fisher's scale."]
    )


def _tests(saved: SavedAnalysis) -> str:
    rows = [row for row in saved.rows if row.null_p_values]
    if not rows:
        return ""
    sentences = [
        f"The one-sided p-value{whose} came from {_test(saved, row)}."
        for whose, row in _by_method(rows, lambda row: "refitted" if row.refitted else row.p_method)
    ]
    if len(rows[0].null_p_values) > 1:
        sentences.append("Of two p-values, the larger is reported.")
    if rho := saved.record.autocorrelation:
        sentences.append(
            f"Successive {UNITS['session' if saved.record.folds == 'session' else 'run']} were "
            f"prewhitened for the targets' bias-corrected lag-one autocorrelation of {rho:.2f}, "
            "and permuted targets were given it again (Bullmore et al., 1996)."
        )
    return " ".join([*sentences, f"The random seed was {saved.record.analysis.random_seed}."])


def _test(saved: SavedAnalysis, row: Row) -> str:
    if "t" in row.null_p_values:
        text = f"a {row.p_method}".replace(
            "Nadeau and Bengio's variance", "a corrected variance (Nadeau and Bengio, 2003)"
        )
        if "curve-swap" in row.null_p_values:
            text += ", of the score and of its lead over the score against other people's curves"
        return text
    counts = saved.part("nulls", row)["null"].value_counts()
    described = {name: NULLS[name].format(unit=saved.record.unit) for name in row.null_p_values}
    nulls = joined(
        f"{counted(int(counts.get(name, 0)), 'permutation')} that {words}"
        for name, words in described.items()
    )
    how = (
        "refitting selection, tuning and the machine on"
        if row.refitted
        else "scoring the fixed predictions against"
    )
    text = f"{how} {nulls}, as p = (1 + k) / (1 + N) (Phipson and Smyth, 2010)"
    if row.refitted and row.ci_method and not saved.record.analysis.n_permutations:
        text += (
            "; a test that did not use every distinct permutation stopped once 20 had reached the "
            "score (Besag and Clifford, 1991)"
        )
    return text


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
    for row in {row.baseline: row for row in reversed(saved.rows) if row.gain_p_method}.values():
        text += f" Whether “{names.name_of(row)}” gained was tested {_gain_test(saved, row)}."
    return text


def _gain_test(saved: SavedAnalysis, row: Row) -> str:
    if "curve-swap" in row.gain_p_method or row.gain_p_method.startswith("paired"):
        return f"by {row.gain_p_method}"
    names_of = {"stimulus": "the stimulus's levels", "clock": "the baseline's prediction"}
    whose = "the" if saved.record.across_people else "each person's"
    removed = names_of.get(row.baseline, f"the {row.baseline}")
    return f"with {removed} taken out of {whose} targets and predictions ({row.gain_p_method})"


def _shortcuts(saved: SavedAnalysis) -> str:
    used = saved.record.approximations
    return f"These approximations were used for speed: {'; '.join(used)}." if used else ""
