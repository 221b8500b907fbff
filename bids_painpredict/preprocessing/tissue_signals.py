"""Nuisance signals from white matter and the ventricles, under fMRIPrep's names."""

from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd
from nibabel.affines import apply_affine
from scipy import linalg

from bids_painpredict.preprocessing.tissues import CSF, WHITE
from bids_painpredict.preprocessing.volume import Volume
from bids_painpredict.signals.denoising import drift_terms, orthonormal_basis
from bids_painpredict.study import Array

COLUMNS = {"white_matter": WHITE, "csf": CSF}
PURE, LEAST_PURITY = 0.95, 0.3
FEWEST_VOXELS, MOST_VOXELS = 8, 1000
COMPONENTS = 5


def purest_voxels(tissue: Volume, scan: Volume) -> Array:
    """The centres of the scan's voxels that lie most wholly in a tissue, which is 1 and else 0."""
    purity = tissue.blurred(scan.zooms.mean() / 2).on_grid_of(scan, np.eye(4), outside=0).data
    # The outermost slices come and go as the head moves.
    purity = np.pad(purity[1:-1, 1:-1, 1:-1], 1) * (scan.data > 0)
    # Young people's ventricles are narrower than a voxel, so the best few must do.
    needed = np.clip(np.sort(purity, axis=None)[-FEWEST_VOXELS], LEAST_PURITY, PURE)
    points = scan.points(purity >= needed)
    return points[:: len(points) // MOST_VOXELS + 1]


class TissueSignals:
    """Samples the volumes as they pass, before any smoothing could mix grey matter in."""

    def __init__(self, sources: Volume, reference: Volume, transforms: Array) -> None:
        places = [
            purest_voxels(Volume.of_scan(sources.data == label, sources.affine), reference)
            for label in COLUMNS.values()
        ]
        self._points = np.vstack(places)
        self._owners = np.repeat(list(COLUMNS), [len(points) for points in places])
        self._affine, self._transforms = reference.affine, transforms
        self._signals = np.empty((len(transforms), len(self._points)), np.float32)

    def watch(self, volumes: Iterable[Array]) -> Iterator[Array]:
        for index, data in enumerate(volumes):
            points = apply_affine(self._transforms[index], self._points)
            self._signals[index] = Volume(data, self._affine).at(points)
            yield data

    def confounds(self, tr: float) -> pd.DataFrame:
        """A tissue that the scan does not cover has no column."""
        whole = np.isfinite(self._signals).all(axis=0)
        signals, owners = self._signals[:, whole].astype(float), self._owners[whole]
        table = {
            name: signals[:, owners == name].mean(axis=1) for name in COLUMNS if name in owners
        }
        for index, component in enumerate(compcor(signals, tr).T):
            table[f"a_comp_cor_{index:02}"] = component
        return pd.DataFrame(table, index=range(len(signals)))


def compcor(signals: Array, tr: float) -> Array:
    """The main time courses of `signals` (volumes, voxels), high-passed and scaled alike."""
    drift = orthonormal_basis(drift_terms(len(signals), tr))
    rest = signals[:, np.ptp(signals, axis=0) > 0]
    rest -= rest.mean(axis=0)
    rest -= drift @ (drift.T @ rest)
    count = min(COMPONENTS, rest.shape[1], len(rest) - drift.shape[1] - 1)
    if count < 1:
        return rest[:, :0]
    rest /= rest.std(axis=0)
    last = rest.shape[1] - 1
    maps = linalg.eigh(rest.T @ rest, subset_by_index=(last + 1 - count, last))[1]
    courses = rest @ maps[:, ::-1]
    return np.asarray(courses / np.linalg.norm(courses, axis=0))
