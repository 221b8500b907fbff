"""The contrasts, mediations and covariates that were asked for, read for each sample."""

from dataclasses import replace

import numpy as np
import pandas as pd

from bids_painpredict.errors import UsageError
from bids_painpredict.evaluation.contrasts import Contrast, Treatment
from bids_painpredict.inputs.conditions import Columns, entity_name
from bids_painpredict.settings import Analysis, split_contrast, split_mediation
from bids_painpredict.study import Array


def read_contrast(columns: Columns, text: str, analysis: Analysis) -> Contrast:
    """With all that adjusts it: the stimulus and the covariates, unless they are compared."""
    factors = split_contrast(text)
    main, *others = (
        Contrast(
            text, factor.first, factor.second, columns.sides(factor, "--contrast"), factor.column
        )
        for factor in factors
    )
    compared = {entity_name(factor.column) for factor in factors}
    stimulus = analysis.stimulus_column or "rating"
    adjusts = stimulus != "rating" and entity_name(stimulus) not in compared
    covariates = read_covariates(columns, analysis)
    return replace(
        main,
        by=others[0] if others else None,
        stimulus=columns.study.as_given.get(stimulus) if adjusts else None,
        covariates=covariates[[name for name in covariates if entity_name(name) not in compared]],
        is_target=_target_column(columns) in compared,
    )


def _target_column(columns: Columns) -> str:
    target = columns.target
    return entity_name(target.target_column or target.target_participants or "rating")


def read_treatment(columns: Columns, text: str, analysis: Analysis) -> Treatment:
    factor = split_mediation(text)
    is_stimulus = factor.column.lower() == (analysis.stimulus_column or "").lower()
    if factor.first:
        sides = columns.sides(factor, "--mediation")
        values = np.where(sides == 0, np.nan, sides > 0)
        return Treatment(text, factor.column, values, False, is_stimulus)
    cells = columns.parsed(factor.column, "--mediation")
    if not pd.api.types.is_numeric_dtype(cells):
        example = ",".join(sorted(cells.dropna().unique())[:2])
        raise UsageError(
            f'--mediation {text}: the values of "{text}" are labels, not numbers. Name the two to '
            f"compare, as in --mediation {text}={example}."
        )
    return Treatment(text, factor.column, cells.to_numpy(float), True, is_stimulus)


def read_covariates(columns: Columns, analysis: Analysis) -> pd.DataFrame:
    """A row for each sample. The stimulus is not among them, since it always adjusts."""
    stimulus = entity_name(analysis.stimulus_column or "")
    names = [name for name in analysis.covariates if entity_name(name) != stimulus]
    cells = {name: columns.parsed(name, "--covariates") for name in names}
    return pd.DataFrame(cells, index=range(len(columns.study.run_of_row)))


def blinded_conditions(columns: Columns, analysis: Analysis) -> Array:
    """A label for each row, within which models learn, so that they learn no treatment.

    The stimulus is left out, since it is how pain is learnt, and so is the target itself.
    """
    skipped = _target_column(columns), entity_name(analysis.stimulus_column or "")
    codes = [np.zeros(len(columns.study.run_of_row), int)]
    for name in analysis.compared_columns:
        if entity_name(name) not in skipped:
            option = "--contrast" if name in " ".join(analysis.contrast) else "--mediation"
            codes.append(pd.factorize(columns.labels(name, option), sort=True)[0])
    return np.unique(codes, axis=1, return_inverse=True)[1].ravel()
