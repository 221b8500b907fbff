"""The methods text of a group analysis. Designs, feature sets and baselines describe themselves."""

from bids_painpredict.evaluation.inference import DRAWS
from bids_painpredict.models.baselines.registry import BASELINES
from bids_painpredict.models.features.feature_set import FeatureSet
from bids_painpredict.models.features.registry import load_feature_set
from bids_painpredict.models.steps.registry import STEPS, default_steps
from bids_painpredict.report import names
from bids_painpredict.report.methods_signals import describe_regions, signal_methods, software
from bids_painpredict.report.saved_analysis import Row, SavedAnalysis
from bids_painpredict.report.saved_contrasts import asked_contrasts
from bids_painpredict.report.words import counted, counted_units, joined, span

MAPS = {
    "weights": "Weights and their activation patterns (Haufe et al., 2014) were averaged over the "
    "folds, and called stable where their t over people passed a false discovery rate of 5% in a "
    "model that beat its nulls.",
    "regions": "Regions were ranked by the rise in held-out squared error when ridge regression "
    "was refitted without each, and scored alone; a small sufficient set was chosen greedily "
    "inside each fold.",
    "searchlight": "A searchlight (Kriegeskorte et al., 2006) scored ridge regression in spheres "
    "of radius {searchlight_radius:g} mm on the same folds.",
    "glm": "Each voxel was also regressed on the target within each person.",
}


def group_methods(saved: SavedAnalysis) -> list[str]:
    atlas, first = (
        saved.record.atlas,
        f"The data were analysed with {software([saved.record.version])}.",
    )
    if records := saved.run_records:
        # Signatures alone use no atlas, and some targets no rating.
        regions = describe_regions(atlas.name, len(atlas.regions))
        uses_atlas = saved.external or bool(_trained(saved))
        first = signal_methods(
            records, regions if uses_atlas else "", saved.record.target.predicts_ratings
        )
    paragraphs = [[_cohort, _signatures]]
    if saved.external:
        paragraphs[0] += [_saved_model, _levels]
    elif saved.rows:
        paragraphs[0] += [_samples, _features, _levels, _machines, _folds, _tuning]
    if saved.rows:
        paragraphs += [
            [_scores, _tests, _baselines, _shortcuts],
        ]
    paragraphs += [[_contrasts], [_maps]]
    texts = (" ".join(filter(None, (part(saved) for part in parts))) for parts in paragraphs)
    return [first, *filter(None, texts)]


def _trained(saved: SavedAnalysis) -> list[Row]:
    return [row for row in saved.models if row.kind == "model"]


def _feature_sets(saved: SavedAnalysis) -> list[type[FeatureSet]]:
    return [load_feature_set(name) for name in dict.fromkeys(r.features for r in _trained(saved))]


def _cohort(saved: SavedAnalysis) -> str:
    record, target = saved.record, saved.record.target
    sizes = [counted_units(len(record.participants))]
    if saved.has_scans:
        sizes.append(counted(record.runs, "run"))
    if not record.across_people:
        sizes.append(counted(record.samples, "sample"))
    pooled = f", pooled from {len(record.pool)} studies" if record.pool else ""
    text = f"The analysis covered {joined(sizes)}{pooled}."
    if (
        saved.record.target.predicts_ratings
        and len({each.done.rating_scale for each in saved.run_records}) > 1
    ):
        text += " Ratings were put on a common scale by the ends that each dataset declared."
    if (limit := record.settings["max_fd"]) is not None:
        text += f" Runs with a mean framewise displacement over {limit:g} mm (Power et al., 2012)"
        text += " were left out."
    if target.rating_threshold is not None:
        return f"{text} Ratings of {target.rating_threshold:g} or more were classed as high."
    if target.target_participants or target.target_column:
        origin = " of participants.tsv" if target.target_participants else ""
        classes = f", with the classes {joined(record.classes)}" if record.classes else ""
        return f"{text} The target was the column {saved.target_name}{origin}{classes}."
    return text


def _signatures(saved: SavedAnalysis) -> str:
    if saved.responses.empty:
        return ""
    return (
        f"Each sample's response to {joined(saved.responses['signature'].unique())} was its dot "
        "product with the whole map, interpolated linearly onto the data's grid; voxels without "
        "data counted as zero."
    )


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
    for each in _feature_sets(saved):
        clauses = each.description.format(**words), record.design.signal_clauses.get(each.signals)
        parts.append(f"For “{each.title.lower()}”, {'; '.join(filter(None, clauses))}.")
        steps = default_steps(each.steps(record.design), record.design, saved.kind)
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


def _contrasts(saved: SavedAnalysis) -> str:
    rows = [row for contrast in asked_contrasts(saved) for row in contrast.rows if row.n]
    tests = {
        "a paired t test" if row.paired else "Welch's t test" for row in rows if row.p_value >= 0
    }
    if not tests:
        return ""
    units = joined(dict.fromkeys(row.unit for row in rows), "or")
    text = (
        f"Conditions were compared on each {units}'s mean in each, by "
        f"{joined(sorted(tests), 'or')} (two-sided), with Cohen's d and forced-choice accuracy."
    )
    if saved.rows and not saved.external:
        text += " Predictions were held out, and the variance allowed for the folds' dependence."
    return text


def _maps(saved: SavedAnalysis) -> str:
    chosen = [
        name
        for name in MAPS
        if name in saved.record.analysis.maps and saved.rows and not saved.external
    ]
    sentences = [MAPS[name].format(**saved.record.settings) for name in chosen]
    if set(chosen) - {"weights"}:
        sentences.append(
            "Family-wise p-values came from the largest score in each map (Nichols and Holmes, "
            "2002), under the same nulls."
        )
    return " ".join(sentences)


def _shortcuts(saved: SavedAnalysis) -> str:
    used = saved.record.approximations
    return f"These approximations were used for speed: {'; '.join(used)}." if used else ""
