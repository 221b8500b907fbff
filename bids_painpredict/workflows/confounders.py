"""The site, the study and --covariates, as a baseline that the brain has to add to."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from bids_painpredict.designs.registry import design_of
from bids_painpredict.errors import UsageError
from bids_painpredict.evaluation.statistic import Statistic
from bids_painpredict.inputs.conditions import Columns
from bids_painpredict.models.baselines.combined import with_brain_added
from bids_painpredict.models.baselines.covariates import CovariatesAlone, SiteAlone
from bids_painpredict.models.learner import Learner
from bids_painpredict.study import Array, Study
from bids_painpredict.targets.numbers import Numbers
from bids_painpredict.workflows.comparisons import read_covariates

ORIGINS = ("site", "study")
MIN_VALUES_OF_A_COPY = 3


def with_confounders(
    learners: Sequence[Learner], columns: Columns, statistic: Statistic
) -> list[Learner]:
    """The learners, with that baseline and its rows with the brain.

    Only the columns count that vary where the score is taken: within people, or across them.
    """
    first = learners[0]
    given = read_covariates(columns, first.analysis)
    given = given.drop(columns=[name for name in given if str(name).lower() in ORIGINS])
    given, origins = (
        _on_scored_rows(table, columns.study, statistic.study)
        for table in (given, _origins(columns))
    )
    for name in given:
        _refuse_target(given[name], columns, statistic)
    varying = [
        cells
        for _, cells in (*given.items(), *origins.items())
        if any(cells.iloc[rows].nunique() > 1 for rows in statistic.groups)
    ]
    if not (learnable := [cells for cells in varying if _can_be_learnt(cells, statistic)]):
        return list(learners)
    baseline = (CovariatesAlone if learnable[0].name in given else SiteAlone)(
        columns=np.hstack([_as_numbers(cells) for cells in learnable]),
        all_columns=np.hstack([_as_numbers(cells) for cells in varying]),
        analysis=first.analysis,
        signals=first.signals,
        kind=first.kind,
        memo=first.memo,
    )
    alone = [learner for learner in learners if learner.role != "combined"]
    combined = [*learners[len(alone) :], *with_brain_added([baseline], alone, statistic.study)]
    return [*alone, baseline, *combined]


def _origins(columns: Columns) -> pd.DataFrame:
    """Each sample's site and study, as far as the data name them and they are not the target."""
    target = columns.target.target_participants or columns.target.target_column or ""
    origins = pd.DataFrame(index=range(len(columns.study.run_of_row)))
    for name in ORIGINS:
        with suppress(UsageError):  # there is no such column
            if name != target.lower():
                origins[name] = columns.labels(name, "The baseline").astype(object)
    if origins.shape[1] > 1:  # two studies may give unlike sites one name
        origins["site"] = origins["study"] + "/" + origins["site"]
    return origins


def _on_scored_rows(table: pd.DataFrame, whole: Study, scored: Study) -> pd.DataFrame:
    """The scored study may lack some runs, or have one row for each, which gets their mean."""
    owners = np.array([run.name for run in whole.runs])[whole.run_of_row]
    names = [run.name for run in scored.runs]
    if not design_of(scored).one_target_per_person:
        return table[np.isin(owners, names)].reset_index(drop=True)
    how = {name: "mean" if is_numeric_dtype(table[name]) else "first" for name in table}
    return table.groupby(owners).agg(how).reindex(names).reset_index(drop=True) if how else table


def _refuse_target(cells: pd.Series, columns: Columns, statistic: Statistic) -> None:
    target = columns.target
    is_target = (
        str(cells.name).lower()
        == (target.target_participants or target.target_column or "rating").lower()
    )
    known = cells.notna().to_numpy() & np.isfinite(statistic.targets)
    values = cells.to_numpy()[known]
    if not is_target and len(values) >= MIN_VALUES_OF_A_COPY and len(set(values)) > 1:
        kind, targets = statistic.kind, statistic.targets
        if target.rating_threshold is not None:
            kind, targets = Numbers(), statistic.study.ratings
        if kind.classifies or is_numeric_dtype(cells):
            is_target = kind.is_copy(values, targets[known])
    if is_target:
        raise UsageError(
            f"--covariates {cells.name} is the target itself, or a copy of it, so it would leave "
            "nothing to explain. Leave it out."
        )


def _can_be_learnt(cells: pd.Series, statistic: Statistic) -> bool:
    """A site that is itself held out would get only the other sites' mean target."""
    return is_numeric_dtype(cells) or any(
        cells.iloc[fold.test].isin(cells.iloc[fold.train].dropna().unique()).any()
        for fold in statistic.folds
    )


def _as_numbers(cells: pd.Series) -> Array:
    """(rows, columns): numbers in units of their deviation, or an indicator for each label."""
    if is_numeric_dtype(cells):
        return (cells / cells.std()).to_numpy(float)[:, None]
    return np.where(cells.isna().to_numpy()[:, None], np.nan, pd.get_dummies(cells, dtype=float))
