"""A finished analysis, before anything is written. So a fault leaves older results whole."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from bids_painpredict.inputs.ratings.targets import Targets
from bids_painpredict.models.learner import Learner
from bids_painpredict.outputs.cohort import Cohort
from bids_painpredict.outputs.model_files import SavedModel
from bids_painpredict.settings import Settings
from bids_painpredict.workflows.analysis.maps import Maps
from bids_painpredict.workflows.analysis.summary import Scored


@dataclass(frozen=True, eq=False)
class Findings:
    cohort: Cohort
    targets: Targets
    settings: Settings  # with the defaults that the data settled
    learners: Sequence[Learner] = ()  # every row of the summary
    scored: Scored = field(default_factory=dict)
    unscored: Mapping[Learner, str] = field(default_factory=dict)  # the other rows, and why
    folds: str = "none"
    tables: Mapping[str, pd.DataFrame] = field(default_factory=dict)  # further ones, by name
    models: Mapping[str, SavedModel] = field(default_factory=dict)  # by their files' entities
    maps: Maps | None = None
    checkpoints: Sequence[Path] = ()  # of permutations; obsolete once the results are stored
    applied_personal_model: bool = False
