"""The tables that one row of results contributes to."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd

from bids_painpredict.designs.registry import design_of
from bids_painpredict.evaluation.scores import Scores
from bids_painpredict.study import Array, Study
from bids_painpredict.targets.classes import Classes

RESULT_COLUMNS = ("features", "machine", "prediction", "decision", "circular", "training_mean")
MOST_SAVED_DRAWS = 1000  # of a null that needs no refit


def own_columns(study: Study, taken: Sequence[str]) -> pd.DataFrame:
    """Each sample's participant, entities and columns as given, apart from the names `taken`."""
    table = study.samples.assign(**study.as_given.drop(columns="participant_id", errors="ignore"))
    return table.rename(columns={name: f"{name}_given" for name in taken})


def predictions_table(scores: Scores) -> pd.DataFrame:
    rows, validation = listed_rows(scores), scores.validation
    table = _samples_table(scores, validation.decisions, rows)
    study, kind = scores.statistic.study, scores.statistic.kind
    if validation.folds and kind.outputs == 1:
        levels = np.zeros(len(validation.decisions))
        for fold, result in zip(validation.folds, validation.results, strict=True):
            levels[fold.test] = np.ravel(result.level)[0]
        table["training_mean"] = kind.on_own_scales(levels[rows], study, rows)
    return table if design_of(study).one_target_per_person else _with_others(table, study, rows)


def unscored_predictions(scores: Scores) -> pd.DataFrame:
    """Those of a saved model, where no sample has a target."""
    study, rows = scores.statistic.study, np.arange(len(scores.validation.decisions))
    return _with_others(_samples_table(scores, scores.validation.decisions, rows), study, rows)


def _with_others(table: pd.DataFrame, study: Study, rows: Array) -> pd.DataFrame:
    others = own_columns(study, RESULT_COLUMNS).iloc[rows].reset_index(drop=True)
    return table.join(others.drop(columns=list(table), errors="ignore"))


def training_table(scores: Scores) -> pd.DataFrame:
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


def studies_table(scores: Scores) -> pd.DataFrame:
    """The scores in each of several pooled studies. Errors are on the common scale."""
    statistic, study = scores.statistic, scores.statistic.study
    names, records = np.array([run.study or "" for run in study.runs])[study.run_of_row], []
    for name in filter(None, dict.fromkeys(names[scores.rows])):
        own = replace(statistic, targets=np.where(names == name, statistic.targets, np.nan))
        part = Scores(own, scores.validation)
        record = {"study": name} | scores.identity | {"n_participants": len(part.people)}
        for metric in part.contributions:
            found = part.estimate(metric)
            record |= found.columns(metric) if metric == statistic.name else {metric: found.value}
        records.append(record)
    return pd.DataFrame(records)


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
        if scores.statistic.personal:
            name = scores.statistic.name
            test |= scores.own_estimate(rows, name).columns(name)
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
