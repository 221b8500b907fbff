"""The plain feature sets: region means, voxels, and a table of measures."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from bids_painpredict.designs.design import Design, Sampling
from bids_painpredict.designs.registry import design_of
from bids_painpredict.models.features.feature_set import FeatureSet, WideFeatureSet, positions_among
from bids_painpredict.models.training import Training
from bids_painpredict.settings import Analysis
from bids_painpredict.study import Array, Atlas, Run, Study
from bids_painpredict.targets.kind import TargetKind

ONE_ROW_A_PERSON = (
    "--features measures has one value per person here, so it needs --target-participants. For a "
    "table with a row for each sample, name its features with --measure-columns."
)


class Regions(FeatureSet):
    name = "regions"
    title = "Region means"
    description = "the features came from each region's mean signal"
    ranks_regions = True

    def series(self, study: Study, run: Run) -> Array:
        return run.regions[:, self.included]

    def signal_names(self, atlas: Atlas) -> list[str]:
        return [atlas.regions[region] for region in np.flatnonzero(self.included)]

    def signal_regions(self, atlas: Atlas) -> Array:
        return np.flatnonzero(self.included)

    def signal_of_voxel(self, atlas: Atlas) -> Array:
        return np.asarray(positions_among(self.included)[atlas.voxel_regions])


class Voxels(WideFeatureSet):
    name = "voxels"
    title = "Voxels"
    description = "the features came from each voxel's signal"
    signals = "voxels"
    needs_same_voxels = True
    ranks_regions = True

    @staticmethod
    def count_signals(atlas: Atlas, included: Array) -> int:
        return int(included[atlas.voxel_regions].sum())

    def series(self, study: Study, run: Run) -> Array:
        assert run.voxels is not None
        return np.asarray(run.voxels()[self.included[run.atlas.voxel_regions]]).T

    def signal_regions(self, atlas: Atlas) -> Array:
        return np.asarray(atlas.voxel_regions[self.included[atlas.voxel_regions]])

    def signal_of_voxel(self, atlas: Atlas) -> Array:
        return positions_among(self.included[atlas.voxel_regions])


@dataclass(frozen=True, eq=False)
class Measures(FeatureSet):
    """The columns of --measures: a row for each person, or for each sample."""

    columns: tuple[str, ...]

    name = "measures"
    title = "Measures"
    description = "the features were the measures in {measures}"
    needs_scans = False

    @classmethod
    def fault(cls, study: Study, kind: TargetKind, analysis: Analysis) -> str | None:
        if design_of(study).is_table:
            return None
        if not design_of(study).one_target_per_person:
            return ONE_ROW_A_PERSON
        if study.measures is None:
            return "--features measures needs its table. Give --measures FILE."
        return None

    @classmethod
    def steps(cls, design: Design) -> tuple[str, ...]:
        return ("standardise",)

    @classmethod
    def _choose(cls, training: Training, sampling: Sampling) -> list[Self]:
        study = training.study
        columns = np.array(study.atlas.regions)[training.included].tolist()
        if study.measures is not None:
            columns = list(study.measures.columns)
        return [cls(training.included, Sampling(), tuple(columns))]

    def series(self, study: Study, run: Run) -> Array:
        if design_of(run).is_table:
            return run.regions[:, self.included]
        assert study.measures is not None
        return study.measures.loc[[run.participant], list(self.columns)].to_numpy(np.float32)

    def of_run(self, study: Study, run: Run) -> Array:
        return super().of_run(study, run) if design_of(run).is_table else self.series(study, run)

    def signal_names(self, atlas: Atlas) -> list[str]:
        return list(self.columns)
