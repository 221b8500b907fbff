"""A study in memory: its runs, their samples, and the space that their signals lie in."""

from bids_painpredict.study.arrays import Array, fingerprint, finite_mean, groups_of
from bids_painpredict.study.runs import Run, Study
from bids_painpredict.study.spaces import Atlas, GridAtlas, ParcelAtlas

__all__ = [
    "Array",
    "Atlas",
    "GridAtlas",
    "ParcelAtlas",
    "Run",
    "Study",
    "fingerprint",
    "finite_mean",
    "groups_of",
]
