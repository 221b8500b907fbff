"""The steps by name, and which of them a model takes."""

from collections.abc import Sequence

from bids_painpredict.designs.design import Design
from bids_painpredict.models.steps.centre import Centre
from bids_painpredict.models.steps.gain import DampNoisy, FavourEvoked, Standardise
from bids_painpredict.models.steps.project import Project
from bids_painpredict.models.steps.scale_targets import (
    EvenOutPeople,
    MuteUnseenClasses,
    ScaleRatings,
)
from bids_painpredict.models.steps.select import DropConstant, KeepStrongest
from bids_painpredict.models.steps.step import Batch, Step
from bids_painpredict.models.steps.whiten import Whiten
from bids_painpredict.targets.kind import TargetKind

_ALL = (
    *(Centre, Standardise, Whiten, DampNoisy, FavourEvoked, DropConstant, KeepStrongest),
    *(EvenOutPeople, ScaleRatings, MuteUnseenClasses, Project),
)
STEPS: dict[str, type[Step]] = {step.name: step for step in _ALL}


def default_steps(own: Sequence[str], design: Design, kind: TargetKind) -> list[str]:
    """`own` are the feature set's steps under this design."""
    return ["centre", *own, "drop-constant", "keep-strongest", *kind.steps(design.rating_steps)]


def paper_steps(kind: TargetKind) -> list[str]:
    """Nothing is centred or dropped: a cluster that only the held-out person has still counts."""
    return ["keep-strongest", *kind.steps()]


def fit_steps(names: Sequence[str], batch: Batch) -> tuple[list[Step], Batch]:
    steps = []
    for name in names:
        step, batch = STEPS[name].fit(batch)
        if step:
            steps.append(step)
    return steps, batch
