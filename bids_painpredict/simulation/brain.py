"""The template's anatomy around the simulated regions, so that a scan looks like a brain."""

from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
from scipy import ndimage

from bids_painpredict.inputs.scans.atlases import DATA, read_atlas
from bids_painpredict.inputs.scans.images import read_volume
from bids_painpredict.signals.resampling import voxel_positions
from bids_painpredict.simulation.scenario import LEVEL, SPACE, Scenario
from bids_painpredict.study import Array

# From the regions' box to the brain's edge, before and after each axis.
MARGINS_MM = np.array([[4, 4], [48, 24], [48, 0]])


@dataclass(frozen=True)
class Brain:
    """The grid that scans are written on: the regions' box or, if asked for, the whole brain."""

    scenario: Scenario

    @cached_property
    def _margins(self) -> Array:
        margins = np.ceil(MARGINS_MM / self.scenario.voxel_mm).astype(int)
        return margins if self.scenario.whole_brain else np.zeros_like(margins)

    @cached_property
    def labels(self) -> Array:
        return np.pad(self.scenario.atlas.labels, self._margins)

    @cached_property
    def affine(self) -> Array:
        shift = np.eye(4)
        shift[:3, 3] = -self._margins[:, 0]
        return self.scenario.atlas.affine @ shift

    @cached_property
    def _brightness(self) -> Array:
        """1 in every voxel that a region's signal is interpolated from, and 0 outside the brain."""
        template, affine = read_volume(DATA / f"tpl-{SPACE}_T1w.nii.gz")
        regions = read_atlas(DATA / f"tpl-{SPACE}_atlas-Pain40_dseg.nii.gz", "Pain40")
        brightness = ndimage.affine_transform(
            (template / np.median(template[regions.labels > 0])).astype(np.float32),
            np.linalg.solve(affine, self.affine),
            output_shape=self.labels.shape,
            order=1,
        )
        # Fainter voxels would round to a constant.
        brightness[brightness < 0.2] = 0
        positions = voxel_positions(regions, self.affine)
        for x, y, z in product(*zip(np.floor(positions), np.ceil(positions), strict=True)):
            brightness[x.astype(int), y.astype(int), z.astype(int)] = 1
        brightness[self.labels > 0] = 1
        return np.asarray(brightness)

    def holding(self, scan: Array, person: int, run: int) -> Array:
        """A scan of the regions' box, as a brain. Beyond the box there is only noise."""
        if self.scenario.whole_brain:
            scan = np.pad(scan, [*self._margins, (0, 0)])
            beyond = (scan[..., 0] == 0) & (self._brightness > 0)
            rng = np.random.default_rng([self.scenario.seed, person + 1, run + 1, 1])
            noise = rng.standard_normal((beyond.sum(), scan.shape[-1]), np.float32)
            scan[beyond] = LEVEL * (1 + self.scenario.noise / 100 * noise)
        scan *= self._brightness[..., None]
        return scan
