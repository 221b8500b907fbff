"""The tables that one row of results contributes to."""

from itertools import product

import numpy as np
import pandas as pd

from bids_painpredict.designs.registry import design_of
from bids_painpredict.evaluation.scores import Scores
from bids_painpredict.study import Array
from bids_painpredict.targets.classes import Classes

MOST_SAVED_DRAWS = 1000  # of a null that needs no refit


def predictions_table(scores: Scores) -> pd.DataFrame:
    return _samples_table(scores, scores.validation.decisions)


def training_table(scores: Scores) -> pd.DataFrame:
    total = np.zeros_like(scores.validation.decisions)
    count = np.zeros((len(total), 1))
    for fold, result in zip(scores.validation.folds, scores.validation.results, strict=True):
        total[fold.train] += result.train
        count[fold.train] += 1
    return _samples_table(scores, total / np.where(count, count, np.nan))


def listed_rows(scores: Scores) -> Array:
    """The rows of a table of samples: each with a target, or one for each person."""
    if design_of(scores.statistic.study).one_target_per_person:
        return scores.rows
    return np.concatenate(scores.statistic.people)


def _samples_table(scores: Scores, decisions: Array) -> pd.DataFrame:
    study, kind = scores.statistic.study, scores.statistic.kind
    rows = listed_rows(scores)
    runs = pd.DataFrame([{"participant_id": r.participant, **r.entities} for r in study.runs])
    table = runs.iloc[study.run_of_row[rows]].reset_index(drop=True)
    if design_of(study).one_target_per_person:
        table = table[["participant_id"]]
    for place, (name, value) in enumerate(scores.identity.items(), start=1):
        table.insert(place, name, value)
    table["onset"] = study.samples.reindex(columns=["onset"])["onset"].to_numpy()[rows]
    table["rating"] = kind.labels(scores.statistic.targets[rows])
    table["prediction"] = kind.labels(kind.decode(decisions[rows]))
    if len(kind.names) == 2:
        table["decision"] = decisions[rows, 0]
    return table.assign(circular=scores.learner.circular)


def metrics_table(scores: Scores) -> pd.DataFrame:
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
        test["note"] = scores.why_undefined(index)
        own_folds = [fold for fold in np.unique(fold_of_row[rows]) if fold >= 0]
        if len(own_folds) == 1 and (tuning := validation.results[own_folds[0]].tuning):
            test |= tuning.chosen | {"on_edge": ", ".join(tuning.on_edge) or None}
        records.append(head | test)
        if own_folds:
            trained = [scores.training[fold] for fold in own_folds]
            means = {name: np.mean([each[name] for each in trained]) for name in trained[0]}
            records.append(head | means | {"split": "train", "n_samples": int(means["n_samples"])})
    return pd.DataFrame(records).assign(circular=scores.learner.circular)


def tuning_table(scores: Scores) -> pd.DataFrame:
    """Grids that come from the data differ a little by fold, so their values are averaged too."""
    tunings = [result.tuning for result in scores.validation.results if result.tuning]
    tunings = [tuning for tuning in tunings if tuning.loss.shape == tunings[0].loss.shape]
    if not tunings:
        return pd.DataFrame()
    axes = {name: np.mean([t.axes[name] for t in tunings], axis=0) for name in tunings[0].axes}
    grids = np.meshgrid(*axes.values(), indexing="ij")
    columns = {name: grid.ravel() for name, grid in zip(axes, grids, strict=True)}
    columns["loss"] = np.mean([tuning.loss for tuning in tunings], axis=0).ravel()
    columns["weight"] = np.mean([tuning.weights for tuning in tunings], axis=0).ravel()
    tried = np.isfinite([tuning.loss for tuning in tunings]).any(axis=0).ravel()
    return pd.DataFrame(scores.identity | columns)[tried]


def nulls_table(scores: Scores) -> pd.DataFrame:
    test = scores.test
    if test is None:
        return pd.DataFrame()
    most = None if test.refitted else MOST_SAVED_DRAWS
    parts = [
        pd.DataFrame(scores.identity | {"null": name, "statistic": draws[:most]})
        for name, draws in test.nulls.items()
    ]
    return pd.concat(parts).assign(observed=test.observed)


def confusion_table(scores: Scores, kind: Classes) -> pd.DataFrame:
    counts = kind.confusion(scores.statistic.targets[scores.rows], scores.levelled[scores.rows])
    true, predicted = zip(*product(kind.names, repeat=2), strict=True)
    columns = {"class": true, "predicted_class": predicted, "n_samples": counts.ravel()}
    return pd.DataFrame(scores.identity | columns)


def classes_table(scores: Scores, kind: Classes) -> pd.DataFrame:
    by_class = kind.by_class(scores.statistic.targets[scores.rows], scores.levelled[scores.rows])
    return pd.DataFrame(scores.identity | {"class": kind.names} | by_class)
