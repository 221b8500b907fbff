"""Fisher's z between each pair of regions."""

from itertools import combinations

import numpy as np

from bids_painpredict.designs.registry import design_of
from bids_painpredict.models.features.exclusion import included_regions
from bids_painpredict.models.features.feature_set import FeatureSet, too_many_values
from bids_painpredict.settings import Analysis
from bids_painpredict.signals.connectivity import connectivity
from bids_painpredict.signals.scaling import standardised
from bids_painpredict.study import Array, Atlas, Run, Study
from bids_painpredict.targets.kind import TargetKind


class Connectivity(FeatureSet):
    name = "connectivity"
    title = "Connectivity"
    description = "the features were correlations between regions {stretch}"
    signals = "correlations"

    @classmethod
    def fault(cls, study: Study, kind: TargetKind, analysis: Analysis) -> str | None:
        design = design_of(study)
        if not design.has_time_series:
            return (
                f"--features connectivity needs time series, and each sample is "
                f"{design.sample_noun}. Choose voxels or regions."
            )
        regions = int(included_regions(study.atlas, analysis.exclude_regions).sum())
        if regions < 2:
            return "--features connectivity needs two regions or more. Choose another --atlas."
        return too_many_values("--features connectivity", regions**2 // 2, study)

    def series(self, study: Study, run: Run) -> Array:
        return standardised(run.regions[:, self.included], run.kept)

    def of_run(self, study: Study, run: Run) -> Array:
        stretches = design_of(run).stretches(run, self.sampling.window)
        return connectivity(self.series(study, run), stretches).astype(np.float32)

    def signal_names(self, atlas: Atlas) -> list[str]:
        names = [atlas.regions[region] for region in np.flatnonzero(self.included)]
        return [f"{first} ~ {second}" for first, second in combinations(names, 2)]

    def signal_regions(self, atlas: Atlas) -> Array:
        """The first of each pair."""
        regions = np.flatnonzero(self.included)
        return regions[np.triu_indices(len(regions), 1)[0]]
