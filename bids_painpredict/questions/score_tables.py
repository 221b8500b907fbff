"""The tables that each model and baseline contributes to: their records, and their rows."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations, product
from typing import Annotated

import numpy as np
import pandas as pd

from bids_painpredict.designs.catalogue import design_of
from bids_painpredict.evaluation.estimates import Estimate
from bids_painpredict.evaluation.scores import Scores
from bids_painpredict.models.combined import Combined
from bids_painpredict.outputs.glossary import (
    ABOUT_P,
    ABOUT_SPLIT,
    NAN,
    Circular,
    MeanDifference,
    ModelRow,
    Note,
    Onset,
    PeopleCount,
    Predicted,
    Rating,
    SampleCount,
    about,
)
from bids_painpredict.questions.question import Answer, Scored
from bids_painpredict.report.saved_analysis import Row, SavedAnalysis
from bids_painpredict.study import Array, Study
from bids_painpredict.target_kinds import Classes

RESULT_COLUMNS = ("features", "machine", "prediction", "decision", "circular", "training_mean")


Sigma = Annotated[
    float, about("The kernel's width; the weighted median where models are averaged.")
]
Iterations = Annotated[
    float, about("The number of iterations; the weighted median where models are averaged.")
]


class PredictionRow(ModelRow, frozen=True):
    """Held-out predictions, a row for each rated sample and model."""

    table = "predictions"
    participant_id: str
    circular: Circular
    onset: Onset = NAN
    rating: Rating = NAN
    prediction: Predicted = NAN
    decision: Annotated[
        float, about("The machine's value for the second of two classes; positive predicts it.")
    ] = NAN
    training_mean: Annotated[
        float, about("The fold's share in the value. Scores across folds are taken without it.")
    ] = NAN


class TrainingRow(PredictionRow, frozen=True):
    """Each sample's mean prediction over the folds that trained on it. No accuracy."""

    table = "training"


class MetricsRow(ModelRow, frozen=True):
    """Scores for each held-out person, and for their fold's training people pooled."""

    table = "metrics"
    participant_id: str
    split: Annotated[str, ABOUT_SPLIT]
    n_samples: SampleCount
    circular: Circular
    p_value: Annotated[float, ABOUT_P] = NAN
    sigma: Sigma = NAN
    n_iter: Iterations = NAN
    on_edge: Annotated[str, about("The tuned parameters that lie on the edge of their grid.")] = ""
    note: Note = ""


class StudyRow(ModelRow, frozen=True):
    """The scores in each pooled study. Errors are on the common scale."""

    table = "studies"
    study: str
    n_participants: PeopleCount


class TuningRow(ModelRow, frozen=True):
    """The inner folds' loss over the grid, averaged over the outer folds. No accuracy."""

    table = "tuning"
    weight: Annotated[float, about("The candidate's share in the model.")]
    loss: Annotated[
        float,
        about("rho2 under --preset; else relative squared error, or 1 - r for classes."),
    ] = NAN
    sigma: Sigma = NAN
    n_iter: Iterations = NAN


class NullRow(ModelRow, frozen=True):
    """The statistic under each null, beside its observed value."""

    table = "nulls"
    null: str
    statistic: float = NAN
    observed: float = NAN


class ConfusionRow(ModelRow, frozen=True, rename={"true_class": "class"}):
    """Counts of held-out samples by true and predicted class."""

    table = "confusion"
    true_class: str
    predicted_class: str
    n_samples: SampleCount


class ClassRow(ModelRow, frozen=True, rename={"name": "class"}):
    """Each class against the rest, over all held-out samples."""

    table = "classes"
    name: str
    sensitivity: float = NAN
    specificity: float = NAN
    ppv: float = NAN
    npv: float = NAN
    auc: float = NAN


class ComparisonRow(ModelRow, frozen=True):
    """Paired differences over people, each model less another or less a baseline."""

    table = "comparisons"
    other_features: str
    other_machine: str
    circular: Circular
    metric: str
    difference: MeanDifference = NAN
    ci_low: float = NAN
    ci_high: float = NAN


def add_score_tables(answer: Answer, scores: Scores) -> None:
    answer.add(PredictionRow, _predictions_table(scores))
    answer.add(MetricsRow, _metrics_table(scores))
    answer.add(StudyRow, _studies_table(scores))
    if scores.learner.uses_brain_alone:
        answer.add(NullRow, _nulls_table(scores))
        answer.add(TuningRow, _tuning_table(scores))
        if scores.validation.folds:
            answer.add(TrainingRow, _training_table(scores))
    if isinstance(kind := scores.statistic.kind, Classes):
        held_out = scores.statistic.targets[scores.rows], scores.offset_free[scores.rows]
        counts = zip(product(kind.names, repeat=2), kind.confusion(*held_out).ravel(), strict=True)
        rows = (
            ConfusionRow(*scores.learner.label, true, called, n) for (true, called), n in counts
        )
        answer.add(ConfusionRow, ConfusionRow.frame(rows))
        by_class = {"class": kind.names} | kind.by_class(*held_out)
        answer.add(ClassRow, pd.DataFrame(scores.identity | by_class))


def comparison_rows(scored: Scored) -> Iterator[ComparisonRow]:
    for first, second in combinations(scored.values(), 2):
        if first.learner.uses_brain_alone and not isinstance(second.learner, Combined):
            labels = *first.learner.label, *second.learner.label
            circular = first.learner.circular or second.learner.circular
            for metric in first.statistic.kind.compared:
                difference = first.difference_from(second, metric)
                yield ComparisonRow(*labels, circular, metric, *difference)


def differences_from_others(saved: SavedAnalysis, row: Row) -> dict[tuple[str, ...], Estimate]:
    """A model's paired differences, by the other row's features and machine and by the metric."""
    differences: dict[tuple[str, ...], Estimate] = defaultdict(Estimate)
    for pair in saved.read(ComparisonRow, row):
        key = pair.other_features, pair.other_machine, pair.metric
        differences[key] = pair.interval("difference")
    return differences


def given_columns(study: Study, taken: Sequence[str]) -> pd.DataFrame:
    """Each sample's participant, entities and columns as given, apart from the names `taken`."""
    table = study.samples.assign(**study.as_given.drop(columns="participant_id", errors="ignore"))
    return table.rename(columns={name: f"{name}_given" for name in taken})


def _predictions_table(scores: Scores) -> pd.DataFrame:
    rows, validation = listed_rows(scores), scores.validation
    table = _samples_table(scores, _reported(scores), rows)
    study, kind = scores.statistic.study, scores.statistic.kind
    if validation.folds and kind.outputs == 1:
        levels = np.zeros(len(validation.decisions))
        for fold, result in zip(validation.folds, validation.results, strict=True):
            levels[fold.test] = np.ravel(result.mean_offset)[0]
        table["training_mean"] = kind.on_own_scales(levels[rows], study, rows)
    return table if design_of(study).one_target_per_person else _with_others(table, study, rows)


def unscored_predictions(scores: Scores) -> pd.DataFrame:
    """Those of a saved model, where no sample has a target."""
    study, rows = scores.statistic.study, np.arange(len(scores.validation.decisions))
    return _with_others(_samples_table(scores, _reported(scores), rows), study, rows)


def _reported(scores: Scores) -> Array:
    reported = scores.learner.reported
    return scores.validation.decisions if reported is None else reported


def _with_others(table: pd.DataFrame, study: Study, rows: Array) -> pd.DataFrame:
    others = given_columns(study, RESULT_COLUMNS).iloc[rows].reset_index(drop=True)
    return table.join(others.drop(columns=list(table), errors="ignore"))


def _training_table(scores: Scores) -> pd.DataFrame:
    total = np.zeros_like(scores.validation.decisions)
    count = np.zeros((len(total), 1))
    for fold, result in zip(scores.validation.folds, scores.validation.results, strict=True):
        total[fold.train] += result.train
        count[fold.train] += 1
    return _samples_table(scores, total / np.where(count, count, np.nan), listed_rows(scores))


def listed_rows(scores: Scores) -> Array:
    """The rows of a table of samples: each with a target, or one for each person."""
    if design_of(scores.statistic.study).one_target_per_person:
        return scores.rows
    return np.concatenate(scores.statistic.people)


def _samples_table(scores: Scores, decisions: Array, rows: Array) -> pd.DataFrame:
    study, kind = scores.statistic.study, scores.statistic.kind
    entities = dict.fromkeys(key for run in study.runs for key in run.entities)
    keys = ["participant_id", *(() if design_of(study).one_target_per_person else entities)]
    table = study.samples[keys].iloc[rows].reset_index(drop=True)
    for place, (name, value) in enumerate(scores.identity.items(), start=1):
        table.insert(place, name, value)
    table["onset"] = study.onsets[rows]
    for name, values in (
        ("rating", scores.statistic.targets),
        ("prediction", kind.decode(decisions)),
    ):
        table[name] = kind.labels(kind.on_own_scales(values[rows], study, rows))
    if len(kind.names) == 2:
        table["decision"] = decisions[rows, 0]
    return table.assign(circular=scores.learner.circular)


def _studies_table(scores: Scores) -> pd.DataFrame:
    """The scores in each of several pooled studies. Errors are on the common scale."""
    statistic, study = scores.statistic, scores.statistic.study
    names, records = np.array([run.study or "" for run in study.runs])[study.run_of_row], []
    for name in filter(None, dict.fromkeys(names[scores.rows])):
        in_study = replace(statistic, targets=np.where(names == name, statistic.targets, np.nan))
        part = Scores(in_study, scores.without_refits.validation)
        record = {"study": name} | scores.identity | {"n_participants": len(part.people)}
        for metric in part.contributions:
            score = part.estimate(metric)
            record |= score.columns(metric) if metric == statistic.name else {metric: score.value}
        records.append(record)
    return pd.DataFrame(records)


def _metrics_table(scores: Scores) -> pd.DataFrame:
    study, validation = scores.statistic.study, scores.validation
    fold_of_row = np.full(len(study.run_of_row), -1)
    for index, fold in enumerate(validation.folds):
        fold_of_row[fold.test] = index
    tested = scores.test.per_person if scores.test else None
    records = []
    for index, rows in enumerate(scores.people):
        head = {"participant_id": study.participants[study.person_of_row[rows[0]]]}
        head |= scores.identity
        test = {"split": "test", **scores.per_person.iloc[index], "n_samples": len(rows)}
        test["p_value"] = np.nan if tested is None else tested[index]
        if scores.statistic.personal:
            name = scores.statistic.name
            test |= scores.by_person[index].estimate(name).columns(name)
        test["note"] = scores.why_undefined(index)
        own_folds = [fold for fold in np.unique(fold_of_row[rows]) if fold >= 0]
        if len(own_folds) == 1 and (tuning := validation.results[own_folds[0]].tuning):
            test |= tuning.chosen | {"on_edge": ", ".join(tuning.on_edge) or None}
        records.append(head | test)
        if own_folds:
            trained = [scores.training[fold] for fold in own_folds]
            means = {name: np.mean([fold[name] for fold in trained]) for name in trained[0]}
            records.append(head | means | {"split": "train", "n_samples": int(means["n_samples"])})
    return pd.DataFrame(records).assign(circular=scores.learner.circular)


def _tuning_table(scores: Scores) -> pd.DataFrame:
    """Grids that come from the data differ a little by fold, so their values are averaged too."""
    tunings = [result.tuning for result in scores.validation.results if result.tuning]
    tunings = [tuning for tuning in tunings if tuning.loss.shape == tunings[0].loss.shape]
    if not tunings:
        return pd.DataFrame()
    axes = {
        name: values
        if values.dtype.kind == "U"
        else np.mean([t.axes[name] for t in tunings], axis=0)
        for name, values in tunings[0].axes.items()
    }
    grids = np.meshgrid(*axes.values(), indexing="ij")
    columns = {name: grid.ravel() for name, grid in zip(axes, grids, strict=True)}
    columns["loss"] = np.mean([tuning.loss for tuning in tunings], axis=0).ravel()
    columns["weight"] = np.mean([tuning.weights for tuning in tunings], axis=0).ravel()
    tried = np.isfinite([tuning.loss for tuning in tunings]).any(axis=0).ravel()
    return pd.DataFrame(scores.identity | columns)[tried]


def _nulls_table(scores: Scores) -> pd.DataFrame:
    test = scores.test
    if not (test and test.nulls):
        return pd.DataFrame()
    parts = [
        pd.DataFrame(scores.identity | {"null": name, "statistic": null})
        for name, null in test.nulls.items()
    ]
    return pd.concat(parts).assign(observed=test.observed)
