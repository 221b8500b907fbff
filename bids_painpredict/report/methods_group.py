"""The methods text of a group analysis, from its record and its tables."""

from bids_painpredict.evaluation.inference import DRAWS
from bids_painpredict.machines.options import MOST_ITERATIONS, USUAL_ITERATIONS
from bids_painpredict.models.features.group_clusters import T_THRESHOLDS
from bids_painpredict.models.training import MOST_INNER_FOLDS
from bids_painpredict.report.methods_signals import (
    describe_regions,
    own_cluster_rule,
    signal_methods,
    software,
)
from bids_painpredict.report.saved_analysis import (
    SavedAnalysis,
    is_refitted,
    is_scored,
    null_p_values,
)
from bids_painpredict.report.words import counted, joined, span

# A machine that is not listed goes by its own name.
KERNEL_MACHINES = {
    "nu-method": "the nu-method (nu = {nu:g}, at most {max_iter} iterations; Prato et al., 2009; "
    "Lo Gerfo et al., 2008)",
    "landweber": "Landweber iteration (at most {max_iter} iterations; Lo Gerfo et al., 2008)",
    "kernel-ridge": "kernel ridge regression",
    "svr": "support vector regression",
    "svm": "a support vector machine (Cortes and Vapnik, 1995)",
    "rvr": "relevance vector regression (Tipping, 2001)",
    "gaussian-process": "a Gaussian process (Rasmussen and Williams, 2006)",
    "mkl": "multiple kernel learning over the regions",
    "kernel-fisher": "the kernel Fisher discriminant",
}
LINEAR_MACHINES = {
    "ridge": "ridge regression",
    "lasso": "the lasso (Tibshirani, 1996)",
    "elastic-net": "the elastic net (Zou and Hastie, 2005)",
    "lasso-pcr": "LASSO-PCR (Wager et al., 2013)",
    "logistic": "logistic regression with a ridge penalty",
    "tv": "a total-variation penalty (Michel et al., 2011)",
    "tv-l1": "a sparse total-variation penalty",
    "laplacian": "a Laplacian penalty",
    "graph-net": "GraphNet (Grosenick et al., 2013)",
}
NULLS = {
    "circular-shift": "circular shifts of each run's targets",
    "curve-swap": "exchanges of whole target curves between people",
    "within-run-exchange": "exchanges of targets within runs",
    "person-exchange": "exchanges of targets between people",
}
BASELINES = {
    "mean-rating": "the training mean",
    "mean-curve": "the training data's mean curve over time or trial order",
    "nuisance": "the nu-method on motion and other nuisance signals",
    "clock": "a linear fit to that mean curve (the clock)",
    "stimulus": 'a linear fit to the stimulus (column "{stimulus_column}")',
}
MAPS = {
    "weights": "Weights and their activation patterns (Haufe et al., 2014) were averaged over the "
    "folds, and called stable where their t over people passed a false discovery rate of 5% in a "
    "model that beat its nulls.",
    "regions": "Regions were ranked by the rise in held-out squared error when ridge regression "
    "was refitted without each, and scored alone; a small sufficient set was chosen greedily "
    "inside each fold.",
    "searchlight": "A searchlight (Kriegeskorte et al., 2006) scored ridge regression in spheres "
    "of radius {searchlight_radius:g} mm on the same folds.",
    "glm": "Each voxel was also regressed on the target within each person, with a level per run.",
}


def group_methods(saved: SavedAnalysis) -> list[str]:
    atlas, paragraphs = saved.record["Atlas"], []
    if records := saved.run_records:
        regions = describe_regions(atlas["Name"], len(atlas["Regions"]))
        paragraphs.append([signal_methods(records, regions)])
    else:
        paragraphs.append([f"The data were analysed with {software([saved.record['Version']])}."])
    if saved.external:
        paragraphs.append([_cohort(saved), _saved_model(saved)])
    else:
        steps = (_cohort, _features, _window, _machines, _folds, _tuning)
        paragraphs.append([describe(saved) for describe in steps])
    paragraphs.append([describe(saved) for describe in (_scores, _tests, _baselines, _shortcuts)])
    if not saved.external and saved.settings["maps"]:
        paragraphs.append(_maps(saved))
    return [" ".join(filter(None, sentences)) for sentences in paragraphs]


def _cohort(saved: SavedAnalysis) -> str:
    record, settings = saved.record, saved.settings
    people = counted(len(record["Participants"]), "person", "people")
    samples = "" if saved.per_person_target else f" and {counted(record['Samples'], 'sample')}"
    runs = f", with {counted(record['Runs'], 'run')}" * bool(record["Atlas"]["Regions"])
    text = f"The analysis covered {people}{runs}{samples}."
    if settings["max_fd"] is not None:
        text += f" Runs with a mean framewise displacement over {settings['max_fd']:g} mm"
        text += " (Power et al., 2012) were left out."
    if settings["rating_threshold"] is not None:
        return f"{text} Ratings of {settings['rating_threshold']:g} or more were classed as high."
    if settings["target_participants"] or settings["target_column"]:
        origin = "participants.tsv" if saved.per_person_target else "the events"
        classes = f", with the classes {joined(saved.classes)}" * bool(saved.classes)
        return f"{text} The target was column {saved.target_name} of {origin}{classes}."
    return text


def _saved_model(saved: SavedAnalysis) -> str:
    row = saved.models[0]
    return (
        f"The saved model {saved.record['AppliedModel']} (features {row['features']}, machine "
        f"{row['machine']}) was applied unchanged, to people whose runs it was not trained on."
    )


def _features(saved: SavedAnalysis) -> str:
    settings, design = saved.settings, saved.record["Design"]
    units = "runs'" if saved.record["Folds"] == "run" else "people's"
    summary = "level and fluctuation over a run" if design == "none" else "signal"
    stretch = {"continuous": f"in windows of {settings['connectivity_window']:g} s"}
    stretch |= {"trials": "within each trial's window", "none": "over each run"}
    texts = {
        "clusters": f"voxels were selected inside each fold, by a one-sample t over the training "
        f"{units} Fisher-z maps of correlation with the target (|t| ≥ {T_THRESHOLDS[0]:g}, "
        "lowered in steps where too few regions passed), kept in face-connected clusters of at "
        f"least {settings['min_cluster_mm3']:g} mm³, and averaged into a positive and a negative "
        "signal per region (after Prato et al., 2009)",
        "own-clusters": own_cluster_rule(settings["min_correlation"], settings["min_cluster_mm3"]),
        "regions": f"the features were each region's mean {summary}",
        "voxels": f"the features were each voxel's {summary}",
        "connectivity": f"the features were correlations between regions {stretch[design]}",
        "measures": f"the features were the per-person measures in {settings['measures']}",
    }
    parts = [f'For "{name}", {texts[name]}.' for name in settings["features"] if name in texts]
    if excluded := settings["exclude_regions"]:
        parts.append(f"Regions matching {joined(excluded, 'or')} were excluded.")
    if count := settings["keep_features"]:
        parts.append(f"Each fold kept the {count} features most correlated with its own targets.")
    if maps := settings["signature"]:
        parts.append(f"The response to {joined(maps)} was scored too, rescaled inside each fold.")
    return " ".join(parts)


def _window(saved: SavedAnalysis) -> str:
    design, settings, parts = saved.record["Design"], saved.settings, []
    if design == "trials" and (windows := saved.record["TrialWindows"]):
        start, end = (span(times).replace(" to ", "-") for times in zip(*windows, strict=True))
        parts.append(
            "Signals were standardised within each run, and each trial was described by the "
            f"window from {start} to {end} s after the stimulus's onset."
        )
        if {"regions", "clusters"} & set(settings["features"]):
            parts.append(
                "Region and cluster signals were averaged in consecutive parts of that window, "
                "partly whitened, and weighted by the size of their mean response in training."
            )
    elif design == "continuous":
        parts.append("Signals were centred, and put on a common scale, within each run.")
    if design != "none" and not saved.classes and not settings["preset"]:
        within = (
            "runs" if design == "continuous" else "runs (or people, if they varied little there)"
        )
        parts.append(
            f"Models learned from training ratings centred within {within}, and the training "
            "mean was added back to their predictions."
        )
    return " ".join(parts)


def _machines(saved: SavedAnalysis) -> str:
    names, known = saved.settings["machine"], KERNEL_MACHINES | LINEAR_MACHINES
    default = USUAL_ITERATIONS if saved.settings["preset"] else MOST_ITERATIONS
    settings = {**saved.settings, "max_iter": saved.settings["max_iter"] or default}
    described = joined(known.get(name, name).format(**settings) for name in names)
    text = f"Models were fitted with {described}"
    if not set(names) & set(KERNEL_MACHINES):
        return f"{text}."
    kernel = saved.settings["kernel"].replace("gaussian", "Gaussian")
    return f"{text}{', using' if len(names) == 1 else '; kernel machines used'} a {kernel} kernel."


def _folds(saved: SavedAnalysis) -> str:
    kind, count = saved.record["Folds"], saved.record["FoldCount"]
    schemes = {
        "person": "leaving one person out",
        "run": "leaving one run out within each person",
        "site": "leaving one site out",
    }
    scheme = schemes.get(kind, "holding out groups of whole people")
    return f"They were validated by {scheme} ({counted(count, 'fold')})."


def _tuning(saved: SavedAnalysis) -> str:
    if not any(saved.tuned(row) for row in saved.models):
        return ""
    grouped = "grouped inner folds" in saved.record["Approximations"]
    inner = f"{MOST_INNER_FOLDS} grouped inner folds" if grouped else "inner folds"
    text = f"Hyperparameters were tuned in {inner} of each training set"
    if saved.settings["preset"] and not saved.classes:
        return (
            f"{text}: for each kernel width, the iteration count or penalty was the floored mean "
            "of the inner folds' best, and the width with the least relative error was chosen."
        )
    loss = (
        "the correlation of decision values with the classes" if saved.classes else "squared error"
    )
    return (
        f"{text}, on {loss}; candidates were averaged in proportion to how often they won in "
        "bootstrap resamples of the inner folds."
    )


def _scores(saved: SavedAnalysis) -> str:
    score = "balanced accuracy" if saved.classes else "Pearson's r between prediction and target"
    if saved.per_person_target:
        text = f"The score was {score} across people, with a 95% jackknife interval"
    else:
        text = f"The score was {score} within each person, averaged over people"
        text += ", with a 95% t interval" * (len(saved.record["Participants"]) > 1)
    doubled = not saved.external and "interval" in text
    return text + " whose variance was doubled, since folds share training data" * doubled + "."


def _tests(saved: SavedAnalysis) -> str:
    row = next((row for row in saved.models if null_p_values(row)), None)
    if row is None:
        return ""
    nulls = [NULLS[name] for name in null_p_values(row)]
    draws = joined(nulls, "and as many")
    if is_refitted(row):
        count = saved.settings["n_permutations"]
        text = f"refitting the whole analysis, with selection and tuning, on {count:,} {draws}"
    else:
        text = f"scoring the fixed predictions against {DRAWS:,} {draws}"
        text += ", with the variance widened for the folds' dependence" * (not saved.external)
    larger = ", taking the larger of the two" * (len(nulls) > 1)
    return (
        f"One-sided p-values came from {text}; p = (1 + k) / (1 + N) (Phipson and Smyth, 2010)"
        f"{larger}. The random seed was {saved.settings['random_seed']}."
    )


def _baselines(saved: SavedAnalysis) -> str:
    rows = [row for row in saved.rows if row["kind"] == "baseline" and is_scored(row)]
    keys = [row["machine" if row["features"] == "none" else "features"] for row in rows]
    names = [BASELINES.get(key, key).format(**saved.settings) for key in keys]
    text = f"Baselines on the same folds were {joined(names)}." if names else ""
    added = dict.fromkeys(f"the {r['baseline']}" for r in saved.rows if r["kind"] == "combined")
    if added:
        text += f" The brain's gain over {joined(added)} was the paired difference between a model"
        text += " of both and that baseline alone."
    return text


def _maps(saved: SavedAnalysis) -> list[str]:
    chosen = [name for name in MAPS if name in saved.settings["maps"]]
    sentences = [MAPS[name].format(**saved.settings) for name in chosen]
    if chosen == ["weights"]:
        return sentences
    nulls = [NULLS["person-exchange" if saved.per_person_target else "circular-shift"]]
    if saved.record["Design"] == "continuous" and len(saved.record["Participants"]) > 1:
        nulls.append(NULLS["curve-swap"])
    source = "the largest score in each map (Nichols and Holmes, 2002)"
    return [*sentences, f"Family-wise p-values came from {source}, under {joined(nulls)}."]


def _shortcuts(saved: SavedAnalysis) -> str:
    used = saved.record["Approximations"]
    return f"These approximations were used for speed: {'; '.join(used)}." if used else ""
