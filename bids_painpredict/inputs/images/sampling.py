"""From image files to their values at an atlas's voxels. Each file is read once."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from threading import Lock

import numpy as np

from bids_painpredict.errors import DataError, UserError
from bids_painpredict.inputs.images.listing import Location
from bids_painpredict.inputs.images.placement import Placement
from bids_painpredict.inputs.scans.digest import digest_of
from bids_painpredict.inputs.scans.images import Image, open_image
from bids_painpredict.inputs.scans.input_kind import refuse_oversized
from bids_painpredict.inputs.signatures import Signatures
from bids_painpredict.signals.resampling import Resampler, smoothed
from bids_painpredict.study import Array, Atlas
from bids_painpredict.study.projections import Projections
from bids_painpredict.study.spaces.grid import Grid

GRIDS_REMEMBERED = 8


@dataclass(frozen=True)
class Sampled:
    """One image. Where it is NaN or zero it has no data, and counts as zero."""

    values: Array  # (voxels,)
    present: Array  # (voxels,), whether the nearest voxel of the image has data
    grid: Grid
    digest: str
    off_template: str | None  # how it fails to lie on the MNI brain
    projections: Projections | None


class Sampler:
    """Serves runs in any order and from any thread.

    A compressed 4D image can only be read from its start, and vouched for at its end. So the first
    request samples all of its wanted volumes, and these wait in memory for their runs.
    """

    def __init__(
        self,
        atlases: Mapping[Location, Callable[[], Atlas]],
        signatures: Signatures,
        fwhm: float,
        threads: int,
    ) -> None:
        """`atlases` has an entry for each image that may be asked for."""
        self._wanted: dict[Path, dict[int | None, Callable[[], Atlas]]] = {}
        for (path, volume), atlas in atlases.items():
            self._wanted.setdefault(path, {})[volume] = atlas
        self._locks = {path: Lock() for path in self._wanted}
        self._waiting: dict[Path, dict[int | None, Sampled] | UserError] = {}
        self._signatures, self._fwhm, self._threads = signatures, fwhm, threads
        self._prepare, self._preparing = lru_cache(GRIDS_REMEMBERED)(_prepare), Lock()

    def take(self, location: Location) -> Sampled:
        path, volume = location
        with self._locks[path]:
            found = self._waiting.get(path, {})
            if isinstance(found, dict) and volume not in found:
                try:
                    self._waiting[path] = self._read(open_image(path), self._wanted[path])
                except UserError as error:
                    self._waiting[path] = error
            found = self._waiting[path]
        if isinstance(found, UserError):
            raise type(found)(str(found))
        return found.pop(volume)

    def _read(
        self, image: Image, wanted: Mapping[int | None, Callable[[], Atlas]]
    ) -> dict[int | None, Sampled]:
        if None in wanted and image.count > 1:
            raise DataError(
                f"{image.path} has {image.count} volumes, but one row. Give it a row for each, "
                "and name it after the table, as in --images TABLE IMAGE."
            )
        if any(not 0 <= (volume or 0) < image.count for volume in wanted):
            raise DataError(f"{image.path} has only the volumes 1 to {image.count}. Name those.")
        refuse_oversized(image.path, len(wanted), next(iter(wanted.values()))())
        grid, sampled = Grid.of(image.shape, image.affine), {}
        for index, volume in enumerate(image.volumes(self._threads if image.count > 1 else 1)):
            for key in {index, index or None} & wanted.keys():
                sampled[key] = self._sample(volume, grid, wanted[key]())
        return sampled

    def _sample(self, volume: Array, grid: Grid, atlas: Atlas) -> Sampled:
        with self._preparing:
            resample, placement = self._prepare(atlas, grid)
        finite = np.isfinite(volume)
        if not finite.all():
            volume = np.where(finite, volume, 0)
        present, digest = volume != 0, digest_of([volume])
        volume = smoothed(volume, grid.affine, self._fwhm)
        projections = None
        if self._signatures:
            maps = self._signatures.on_grid(grid.shape, grid.affine)
            projections = maps.project_image(volume, present)
        values = resample(volume)
        values[~resample.inside] = 0
        seen = resample.nearest(present) & resample.inside
        return Sampled(values, seen, grid, digest, placement.fault(present), projections)


def _prepare(atlas: Atlas, grid: Grid) -> tuple[Resampler, Placement]:
    return Resampler(atlas, grid.shape, grid.affine), Placement(grid.shape, grid.affine)
