"""From extracted features to a model: centre, scale, tune and fit."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bids_painpredict.machines.options import MachineOptions
from bids_painpredict.machines.predictor import Predictor
from bids_painpredict.machines.tuning import Fit, Machine, Problem
from bids_painpredict.models import scaling as scale
from bids_painpredict.models.covariates import Covariate
from bids_painpredict.models.features import Extractor
from bids_painpredict.models.model import Adjustment, Model
from bids_painpredict.models.selection import training_units
from bids_painpredict.models.targets import encode
from bids_painpredict.settings import Analysis
from bids_painpredict.signals.scaling import centre_within
from bids_painpredict.study import Array, Study, groups_of

MOST_INNER_FOLDS = 8
NEVER = -1e6  # the decision value of a class that training never saw


@dataclass(frozen=True, eq=False)
class Training:
    """One fold's rated rows and their targets (rows, columns)."""

    study: Study
    rows: Array
    targets: Array
    classes: int
    analysis: Analysis
    hurry: bool = False

    @cached_property
    def y(self) -> Array:
        return encode(self.targets, self.classes)

    @cached_property
    def centring(self) -> tuple[list[Array], bool]:
        if self.classes or self.analysis.preset:
            return [np.arange(len(self.rows))], False
        return scale.centring_groups(self.study, self.rows, self.y[:, 0])

    def adjust_for(self, covariate: Covariate, x: Array) -> tuple[Adjustment, Array]:
        """Least-squares slopes on a covariate, and its centred training values."""
        values = covariate.values(self.study, self.rows)
        deviations = centre_within(values, self.centring[0])
        inverse = np.linalg.pinv(deviations, rcond=1e-8)
        slopes = inverse @ centre_within(self.y[:, 0], self.centring[0])
        return Adjustment(covariate, values.mean(axis=0), slopes, inverse @ x), deviations

    def fit(self, extractor: Extractor, machine: Machine, covariate: Covariate | None) -> Model:
        scaling, x = self._scaled_features(extractor)
        y, offset = self.y, np.zeros(self.y.shape[1:])
        if not self.classes and not self.analysis.preset:
            y, offset = centre_within(y, self.centring[0]), y.mean(axis=0)
        adjustment = None
        if covariate:
            adjustment, values = self.adjust_for(covariate, x)
            y = y - (values @ adjustment.target_slopes)[:, None]
            x = (x - values @ adjustment.feature_slopes).astype(np.float32)
        if self.study.design == "trials" and self.centring[1]:
            y = scale.even_out_people(y, groups_of(self.study.person_of_row[self.rows]))
        gain = np.ones_like(offset)
        if not self.classes:
            gain = np.sqrt(np.square(y).mean(axis=0))
            y = y / np.where(gain > 0, gain, 1)
        elif self.classes > 2:
            unseen = self.y.max(axis=0) < 0
            gain[unseen], offset[unseen] = 0, NEVER
        fit = Fit(Predictor(np.zeros(offset.size)))
        if x.shape[1]:
            fit = machine.fit(self._problem(x, y, extractor, scaling, machine.needs_voxels))
        predictor = fit.predictor.rescaled(gain.ravel(), offset.ravel())
        notes = [*fit.approximations, *["grouped inner folds"] * self._groups_inner_folds]
        return Model(predictor, self.classes, extractor, scaling, adjustment, fit.tuning, notes)

    def _scaled_features(self, extractor: Extractor) -> tuple[scale.Scaling, Array]:
        groups, centre_runs = self.centring
        features = extractor.extract(self.study, self.rows)
        mean = features.mean(axis=0)
        deviations = centre_within(features, groups)
        # Whole-run summaries and measures come in unlike units.
        standardise = self.study.design == "none" and extractor.name != "connectivity"
        scaling = scale.plain_scaling(
            deviations, mean * (not centre_runs), centre_runs, standardise
        )
        evoked = self.study.design == "trials" and extractor.name in ("regions", "clusters")
        if evoked and len(scaling.kept):
            scaling = scale.for_evoked_responses(scaling, deviations, mean, extractor.bins)
        if self.analysis.preset:
            # A cluster that only the held-out person has still counts in the paper's distances.
            scaling = replace(scaling, mean=0 * mean, kept=np.arange(len(mean)))
            deviations = features
        if self.analysis.keep_features:
            x = scaling.scale(deviations)
            scaling = scale.keep_strongest(scaling, x, self.y[:, 0], self.analysis.keep_features)
        return scaling, scaling.scale(deviations)

    @cached_property
    def _units(self) -> Array:
        return np.unique(training_units(self.study, self.rows), return_inverse=True)[1]

    @property
    def _groups_inner_folds(self) -> bool:
        literal = self.analysis.exact or self.analysis.preset
        return not literal and bool(self._units.max() >= MOST_INNER_FOLDS)

    @property
    def inner_fold(self) -> Array:
        if self._groups_inner_folds:
            # Dealing people out in turn keeps a cohort listed by group or site mixed.
            return self._units % MOST_INNER_FOLDS
        count = len(self.rows)
        return self._units if self._units.any() else np.arange(count) * 3 // count

    @property
    def _options(self) -> MachineOptions:
        analysis = self.analysis
        return MachineOptions(
            analysis.kernel,
            analysis.nu,
            analysis.sigmas,
            analysis.max_iter,
            analysis.exact,
            paper_rule=analysis.preset == "paper",
            hurry=self.hurry,
        )

    def _problem(
        self, x: Array, y: Array, extractor: Extractor, scaling: scale.Scaling, spatial: bool
    ) -> Problem:
        inner = self.inner_fold
        order = np.argsort(inner, kind="stable")
        regions = extractor.feature_regions(self.study, len(scaling.gain))
        return Problem(
            x[order],
            y[order],
            inner[order],
            self._options,
            classify=bool(self.classes),
            feature_regions=None if regions is None else regions[scaling.kept],
            feature_edges=self._edges(extractor, scaling) if spatial else None,
        )

    def _edges(self, extractor: Extractor, scaling: scale.Scaling) -> Array:
        """The atlas's neighbouring voxels, as pairs of positions among the kept features."""
        atlas = self.study.atlas
        voxels = np.flatnonzero(extractor.included[atlas.voxel_regions])
        per_voxel = len(scaling.gain) // len(voxels)
        position = np.full((len(atlas.voxel_regions), per_voxel), -1)
        voxel, part = np.divmod(scaling.kept, per_voxel)
        position[voxels[voxel], part] = np.arange(len(scaling.kept))
        edges = position[atlas.grid.edges].reshape(2, -1)
        return np.asarray(edges[:, (edges >= 0).all(axis=0)])
