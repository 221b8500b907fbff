"""What the group tables and their columns mean, for their sidecars."""

from collections.abc import Iterable
from typing import Any

NO_LOCAL_INFERENCE = (
    "Weights allow no local inference: a large weight may only cancel noise, and a signal that "
    "others repeat may get none. The activation pattern shows what varies with the prediction."
)
TABLES = {
    "predictions": "Held-out predictions, a row for each rated sample and model.",
    "prediction": "The predictions of a saved model, a row for each sample.",
    "responses": "Each sample's response to each whole signature. An image or a denoised volume "
    "counts as it is; a trial as its change from the run's mean, in per cent.",
    "external": "The scores of a saved model on this run.",
    "training": "Each sample's mean prediction over the folds that trained on it. No accuracy.",
    "metrics": "Scores for each held-out person, and for their fold's training people pooled.",
    "summary": "Means over held-out people, a row for each model and baseline.",
    "comparisons": "Paired differences over people, each model less another or less a baseline.",
    "contrasts": "A minus B, for the ratings, each model and each signature.",
    "conditions": "The means under A and B that each contrast tests, a row for each unit.",
    "intensities": "The mean over people at each intensity of the stimulus.",
    "discrimination": "Each intensity of the stimulus less each lower one.",
    "studies": "The scores in each pooled study. Errors are on the common scale.",
    "tuning": "The inner folds' loss over the grid, averaged over the outer folds. No accuracy.",
    "nulls": "The statistic under each null, beside its observed value.",
    "confusion": "Counts of held-out samples by true and predicted class.",
    "classes": "Each class against the rest, over all held-out samples.",
    "weights": "Each signal's weight and activation pattern, averaged over the folds. Weights "
    "allow no local inference: a large one may only cancel noise.",
    "kernelweights": "Each region's share in multiple kernel learning. It allows no inference.",
    "ranking": "Regions by the rise in held-out loss when a ridge model is refitted without each.",
    "sufficient": "The held-out score on a small set of regions, chosen inside each fold, and its "
    "paired difference from the score on all regions.",
}
COLUMNS = {
    "features": "The feature set. A plus joins a covariate to it.",
    "machine": "The learning machine, or the baseline's rule.",
    "kind": "model, signature, baseline, or combined (a baseline plus the brain).",
    "circular": "True if a person's own ratings picked their voxels, which inflates the score.",
    "onset": "Seconds from the run's start, of the volume or the stimulus.",
    "rating": "The target: the rating, the class or the person's score.",
    "prediction": "The predicted target, on its own scale.",
    "signature": "The map's file name.",
    "dot": "The dot product with the map, which is interpolated linearly onto the data's grid.",
    "cosine": "The dot product over the lengths of the map and of the sample, on the whole grid.",
    "coverage": "The share of the map's absolute weight that lies on voxels with data.",
    "lower": "The lower end of the 90% prediction interval.",
    "upper": "The upper end of the 90% prediction interval.",
    "decision": "The machine's value for the second of two classes; positive predicts it.",
    "split": "test for the held-out person, train for the training people of their fold. Under a "
    "saved model, same-person for a new run of someone whom it was trained on.",
    "n_samples": "The number of scored samples.",
    "n_participants": "The number of people with a score.",
    "rho2": "The paper's relative error |y - f| / |y|. Lower is better.",
    "pearson_r": "Correlation within a person; across people where each has one target.",
    "mse": "Mean squared error.",
    "mae": "Mean absolute error.",
    "r2": "1 - MSE / the variance of the target.",
    "accuracy": "The share of samples put in the right class.",
    "balanced_accuracy": "The mean of the classes' sensitivities.",
    "sensitivity": "The share of a class that is found: that class's own accuracy.",
    "specificity": "The share of the other classes that is rejected.",
    "ppv": "Positive predictive value.",
    "npv": "Negative predictive value.",
    "auc": "Area under the ROC curve.",
    "between_person_r": "Correlation of people's mean ratings and mean predictions, the latter "
    "less the training mean.",
    "interval_coverage": "The share of a person's ratings inside the 90% interval that the other "
    "people's residuals give.",
    "p_value": "Two-sided for a contrast. For a score, one-sided and the largest over the nulls.",
    "p_method": "How p_value was found, and under which nulls.",
    "refitted": "True if p_value comes from permutations that refit the model.",
    "within_run_r": "r within a person, once each run's mean is taken off both sides.",
    "between_run_r": "r of the runs' means, each around its person's mean, pooled over people.",
    "between_session_r": "The same, of the sessions' means.",
    "training_mean": "The fold's share in the value. Scores across folds are taken without it.",
    "contrast": "COLUMN=A,B, which stands for A minus B.",
    "n": "The number of independent units: people, or one person's sessions, runs or samples.",
    "unit": "What counts as independent.",
    "paired": "True if each unit has both conditions; else two groups are compared.",
    "effect_size": "Cohen's d: of the paired differences, or with the groups' pooled deviation.",
    "forced_choice": "The share of units with A above B; between groups, the AUC.",
    "slope": "The rise in the held-out value for each point of the rating. 1 is no shrinkage.",
    "a": "The mean under A.",
    "b": "The mean under B.",
    "intensity": "The stimulus's value; the median of a fifth of the samples, if there are many.",
    "mean": "The mean of the people's means.",
    "baseline": "What the best row with no brain, which the gains are measured against, knows.",
    "gain_pearson_r": "The paired rise in r over the baseline alone.",
    "gain_mse": "The paired fall in MSE from the baseline alone.",
    "gain_balanced_accuracy": "The paired rise in balanced accuracy over the baseline alone.",
    "difference": "The mean difference over people.",
    "sigma": "The kernel's width; the weighted median where models are averaged.",
    "n_iter": "The number of iterations; the weighted median where models are averaged.",
    "on_edge": "The tuned parameters that lie on the edge of their grid.",
    "loss": "rho2 under the paper's preset; else relative squared error, or 1 - r for classes.",
    "weight": "The candidate's share in the model.",
    "signal": "A region, a cluster, a pair of regions or a measure.",
    "component": "The class, or the summary of a run, where a signal has several values.",
    "model_weight": "The model's mean slope on the signal.",
    "model_weight_t": "The weight divided by its standard error over people.",
    "model_weight_stable": "True if the model beats its nulls and the t passes a 5% FDR.",
    "pattern": "Haufe's activation pattern: the signal's slope on the prediction.",
    "pattern_t": "The pattern divided by its standard error over people.",
    "pattern_stable": "True if the model beats its nulls and the t passes a 5% FDR.",
    "region": "A region of the atlas.",
    "kernel_weight": "The mean over the folds of weights that sum to one.",
    "selected_share": "The share of folds that chose the region.",
    "rank": "1 for the region whose removal costs most.",
    "loss_increase": "The rise in held-out squared error, as a share of the target's variance.",
    "score_alone": "The held-out r, or balanced accuracy, of this region by itself.",
    "score_alone_p": "Its p-value, corrected over the regions, and the largest over the nulls.",
    "n_regions": "The mean size of the folds' sets.",
    "approximations": "What was approximated for speed.",
    "note": "Why a value is n/a, or what to mind.",
}
ENDS = {"ci_low": "lower", "ci_high": "upper"}


def sidecar(table: str, columns: Iterable[str]) -> dict[str, Any]:
    described = {name: {"Description": text} for name in columns if (text := _describe(name))}
    return {"Description": TABLES.get(table, table)} | described


def _describe(column: str) -> str | None:
    for ending, end in ENDS.items():
        if column.endswith(ending):
            return f"The {end} end of the 95% interval over people."
    if column.startswith(("within_", "between_")) and column.endswith("_p"):
        return "The one-sided p-value of r at this level, with the predictions held fixed."
    if column.startswith("train_"):
        return "The same score on the training people. No accuracy."
    if column.startswith("p_") and column not in COLUMNS:
        return "The p-value under this null alone."
    return COLUMNS.get(column)
