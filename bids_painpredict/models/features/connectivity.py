"""Fisher's z between each pair of regions."""

from functools import partial
from itertools import combinations, pairwise

import numpy as np

from bids_painpredict.designs.registry import design_of
from bids_painpredict.models.features.exclusion import included_regions
from bids_painpredict.models.features.feature_set import WideFeatureSet
from bids_painpredict.settings import Analysis
from bids_painpredict.signals.connectivity import connectivity, first_pairs, unit_stretches
from bids_painpredict.signals.scaling import standardised
from bids_painpredict.study import Array, Atlas, Run, Study
from bids_painpredict.targets.kind import TargetKind

PAIRS_PER_BLOCK = 16_384


class Connectivity(WideFeatureSet):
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
        return None

    @staticmethod
    def count_signals(atlas: Atlas, included: Array) -> int:
        return int(first_pairs(included.sum())[-1])

    def series(self, study: Study, run: Run) -> Array:
        return standardised(run.regions[:, self.included], run.kept)

    def extract(self, study: Study, rows: Array) -> Array:
        if (width := self.width(study)) <= PAIRS_PER_BLOCK:
            return super().extract(study, rows)
        features = np.empty((len(rows), width), np.float32)
        for run, places, own_rows in study.split_by_run(rows):
            features[places] = connectivity(self._kept_stretches(study, run)[own_rows])
        return features

    def of_run(self, study: Study, run: Run) -> Array:
        return connectivity(self._stretches(study, run))

    def column_blocks(self, study: Study) -> list[slice]:
        starts = first_pairs(self.included.sum())
        bounds = starts[np.searchsorted(starts, range(0, starts[-1], PAIRS_PER_BLOCK))]
        return [slice(*ends) for ends in pairwise(np.union1d(bounds, starts[-1]).tolist())]

    def prepare(self, study: Study, rows: Array) -> None:
        """Nothing is read: blocks are made anew from the stretches, which are far smaller."""

    def block_of_run(self, study: Study, run: Run, columns: slice) -> Array:
        stretches, starts = self._kept_stretches(study, run), first_pairs(self.included.sum())
        return connectivity(stretches, *np.searchsorted(starts, [columns.start, columns.stop]))

    def _kept_stretches(self, study: Study, run: Run) -> Array:
        return self.memo.get((run, "stretches"), partial(self._stretches, study, run))

    def _stretches(self, study: Study, run: Run) -> Array:
        weights = design_of(run).stretches(run, self.sampling.window)
        series = self.series(study, run)
        return unit_stretches(series, weights, self.sampling.detrend).astype(np.float32)

    def signal_names(self, atlas: Atlas) -> list[str]:
        names = [atlas.regions[region] for region in np.flatnonzero(self.included)]
        return [f"{first} ~ {second}" for first, second in combinations(names, 2)]

    def signal_regions(self, atlas: Atlas) -> Array:
        """The first of each pair."""
        regions = np.flatnonzero(self.included)
        return regions[np.triu_indices(len(regions), 1)[0]]
