"""A recipe: the feature set, the machine and the options that a user chose."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from bids_painpredict.errors import UsageError
from bids_painpredict.machines.registry import load_machine, machine_name
from bids_painpredict.machines.tuning import Machine
from bids_painpredict.models.features.feature_set import FeatureSet
from bids_painpredict.models.features.registry import load_feature_set
from bids_painpredict.models.pipeline import BrainLearner
from bids_painpredict.models.span.choice import BLIND_TO_ROTATION
from bids_painpredict.settings import Analysis, Signals
from bids_painpredict.study import Study
from bids_painpredict.targets.registry import target_kind


@dataclass(frozen=True, eq=False, init=False)
class Recipe(BrainLearner):
    """A feature set, a machine and their options, checked when it is made.

    Parameters
    ----------
    features : str, optional
        A name of `--features`. By default the one in `analysis`, or else "clusters".
    machine : str or scikit-learn estimator, optional
        A name of `--machine`, or an estimator. By default the one in `analysis`.
    analysis : Analysis, optional
    signals : Signals, optional
        Its `min_cluster_mm3` and `min_correlation` make the clusters.
    classes : int or sequence of str, optional
        How many classes there are, or their names. With none, the target is a number.

    Raises
    ------
    UserError
        If a name is unknown, or the parts contradict each other.
    """

    features: str
    machine: Any

    role = "model"

    def __init__(
        self,
        features: str | None = None,
        machine: Any = None,
        analysis: Analysis | None = None,
        signals: Signals | None = None,
        classes: int | Sequence[str] = 0,
        **shared: Any,
    ) -> None:
        analysis = analysis or Analysis()
        chosen = analysis.machine != Analysis.machine or analysis.preset
        machine = _settled("machine", machine, analysis.machine if chosen else (), "nu-method")
        features = _settled("features", features, analysis.features, "clusters")
        kernel = analysis.kernel or load_feature_set(features).kernel
        shared.setdefault("kind", target_kind(classes))
        analysis = replace(analysis, kernel=kernel)
        super().__init__(analysis=analysis, signals=signals or Signals(), **shared)
        object.__setattr__(self, "features", features)
        object.__setattr__(self, "machine", machine)
        self._refuse_misfits()

    def _refuse_misfits(self) -> None:
        loaded, option = self.loaded_machine, f"--machine {self.label[1]}"
        if self.kind.classifies and not loaded.classifies:
            raise UsageError(
                f"{option} does not classify. Choose another, such as svm or logistic."
            )
        if not self.kind.classifies and not loaded.regresses:
            raise UsageError(
                f"{option} only classifies. Give --target-column or --rating-threshold."
            )
        if self.feature_set.signals != "voxels" and loaded.needs_voxels:
            raise UsageError(f"{option} penalises neighbouring voxels. Give --features voxels.")

    @property
    def label(self) -> tuple[str, str]:
        return self.features, machine_name(self.machine)

    @cached_property
    def feature_set(self) -> type[FeatureSet]:
        return load_feature_set(self.features)

    @property
    def loaded_machine(self) -> Machine:
        return load_machine(self.machine)

    @property
    def blind_to_rotation(self) -> bool:
        return isinstance(self.machine, str) and self.machine in BLIND_TO_ROTATION

    def fault(self, study: Study) -> str | None:
        fault = super().fault(study)
        if self.loaded_machine.needs_voxels:
            return fault or study.atlas.neighbour_fault(f"--machine {self.label[1]}")
        return fault


def _settled(name: str, given: Any, listed: Sequence[Any], default: str) -> Any:
    """The recipe's own choice, or the analysis's. The two must not differ."""
    if given is None:
        if len(listed) > 1:
            raise UsageError(f"The analysis lists several {name}, and a Recipe has one. Name it.")
        return listed[0] if listed else default
    if listed and given not in listed:
        raise UsageError(
            f"The Recipe has {name} {given}, but its analysis or preset has "
            f"{', '.join(map(str, listed))}. Leave out one of the two."
        )
    return given
