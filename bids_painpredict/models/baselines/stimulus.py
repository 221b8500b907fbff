"""The stimulus's intensity, or its kind."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bids_painpredict.designs.registry import design_of
from bids_painpredict.models.baselines.linear import LinearBaseline
from bids_painpredict.models.training import Training
from bids_painpredict.study import Array, Study


@dataclass(frozen=True)
class Stimulus:
    """An events column: a number, or an indicator for each of its training levels."""

    column: str
    levels: tuple[str, ...]
    usual: Array

    def values(self, study: Study, rows: Array) -> Array:
        given = study.as_given[self.column].iloc[rows]
        if self.levels:
            indicators = given.to_numpy(object, na_value=None)[:, None] == np.array(
                self.levels, object
            )
            return np.where(indicators.any(axis=1, keepdims=True), indicators, self.usual)
        # Between the stimuli of a continuous design, that there is none says the most.
        absent = given.isna() if design_of(study).samples_between_stimuli else np.zeros(len(rows))
        return np.column_stack([given.fillna(self.usual[0]).to_numpy(float), absent])


class StimulusAlone(LinearBaseline):
    names = "stimulus", "linear"
    title = "Stimulus alone"
    description = 'a linear fit to the column "{stimulus_column}"'
    feat = "add to the stimulus"
    knows = "stimulus"

    def was_asked_for(self) -> bool:
        return bool(self.analysis.stimulus_column)

    def fault(self, study: Study) -> str | None:
        column = self.analysis.stimulus_column
        if not column:
            return "No --stimulus-column was given."
        if column != "rating" and column in study.as_given and study.as_given[column].notna().any():
            return None
        fault = f'The samples have no stimulus values in a column "{column}".'
        if design_of(study).samples_between_stimuli:
            fault += " Give --stimulus-column at the participant level too."
        return fault

    def covariate(self, training: Training) -> Stimulus:
        column = str(self.analysis.stimulus_column)
        seen = training.study.as_given[column].iloc[training.rows].dropna()
        if pd.api.types.is_numeric_dtype(seen):
            return Stimulus(column, (), np.array([seen.mean() if len(seen) else 0.0]))
        shares = seen.value_counts(normalize=True).sort_index()
        return Stimulus(column, tuple(shares.index), shares.to_numpy())
