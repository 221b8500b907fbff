"""The baselines, in the order of their rows."""

from bids_painpredict.models.baselines.baseline import (
    Baseline,
    LinearBaseline,
    MeanRating,
    StimulusAlone,
)
from bids_painpredict.models.baselines.clock import ClockAlone, MeanCurve
from bids_painpredict.models.baselines.covariates import CovariatesAlone, SiteAlone
from bids_painpredict.models.baselines.nuisance import NuisanceAlone

_ALL = (MeanRating, MeanCurve, NuisanceAlone, ClockAlone, StimulusAlone, SiteAlone, CovariatesAlone)
BASELINES: dict[tuple[str, str], type[Baseline]] = {each.names: each for each in _ALL}
# Those of every analysis that get a further row, with the brain added.
JOINED: tuple[type[LinearBaseline], ...] = (ClockAlone, StimulusAlone)
