"""Raw runs: correct motion and slice timing, register, and sample in one interpolation."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from nibabel.affines import apply_affine

from bids_painpredict.errors import DataError
from bids_painpredict.inputs.scans.atlases import Atlases
from bids_painpredict.inputs.scans.confounds import read_confounds
from bids_painpredict.inputs.scans.digest import ScanDigest
from bids_painpredict.inputs.scans.discovery import Source, find_anatomies
from bids_painpredict.inputs.scans.images import Image, open_image
from bids_painpredict.inputs.scans.input_kind import Extracted, Scan
from bids_painpredict.inputs.scans.slice_times import SliceTimes, read_slice_times
from bids_painpredict.inputs.scans.timing import read_timing
from bids_painpredict.inputs.signatures import load_signatures
from bids_painpredict.notes import note
from bids_painpredict.outputs import preprocessed
from bids_painpredict.parallel import usable_cpus
from bids_painpredict.preprocessing.motion import Motion, estimate_motion
from bids_painpredict.preprocessing.moving_volumes import moving_samples, sample_moving_volumes
from bids_painpredict.preprocessing.normalization import Registration
from bids_painpredict.preprocessing.slice_timing import bridged, shift_slices
from bids_painpredict.preprocessing.template import TEMPLATE_SPACE, template
from bids_painpredict.preprocessing.tissue_signals import TissueSignals
from bids_painpredict.preprocessing.volume import Volume, limit_threads
from bids_painpredict.settings import Settings
from bids_painpredict.signals.projection import Spool
from bids_painpredict.study import Array, Atlas
from bids_painpredict.study.projections import Projections
from bids_painpredict.workflows.extraction.raw_registration import (
    blaming,
    register_run,
    save_registration,
)

ANATOMICAL_SPACES = ("T1w", "anat", "individual")


def raw_scan(
    source: Source, image: Image, atlas: Atlas, atlases: Atlases, settings: Settings
) -> Scan:
    t1ws = find_anatomies(source, settings.selection)
    if not t1ws:
        note("There is no T1w image, so the BOLD is registered affinely to the template.")
    atlas, t1ws = _placed(atlas, atlases, image, t1ws)
    tr = read_timing(source, image.count, image.tr).tr
    slices = read_slice_times(source, image, tr)
    # One that DataLad has not fetched stops the run only if no other can stand in.
    present = [path for path in t1ws if path.exists()] or t1ws
    return Scan(
        atlas,
        image.count,
        image.tr,
        [image.path, *present],
        RawRun(image, tr, slices, t1ws, atlas, settings).extract,
        slice_time=slices.reference if slices else None,
        method=f"warped, {slices}",
    )


def _placed(
    atlas: Atlas, atlases: Atlases, bold: Image, t1ws: list[Path]
) -> tuple[Atlas, list[Path]]:
    """The atlas, in a space that the registration reaches, and the T1w images that it allows."""

    def is_drawn_on(t1w: Path) -> bool:
        grid = open_image(t1w)
        same_place = np.allclose(grid.affine, atlas.grid.affine, atol=1e-3)
        return grid.shape == atlas.labels.shape and same_place

    anatomical = atlas.space in ANATOMICAL_SPACES
    # Regions drawn on one T1w would be misplaced by any other.
    if anatomical or (atlases.personal and atlases.space is None):
        if drawn_on := next(filter(is_drawn_on, t1ws), None):
            return atlas if anatomical else replace(atlas, space="T1w"), [drawn_on]
        if anatomical and t1ws:
            return atlas, t1ws[:1]
    if not str(atlas.space).startswith("MNI152"):
        raise DataError(
            f"The atlas {atlas.name} is in space {atlas.space}, to which the raw {bold.path} "
            f"cannot be registered. Give one in {TEMPLATE_SPACE}, or in space-T1w with a T1w image."
        )
    if atlas.space != TEMPLATE_SPACE:
        note(
            f"The atlas is in {atlas.space}, but raw images are registered to {TEMPLATE_SPACE}. "
            "These templates differ by a few millimetres."
        )
    return atlas, t1ws


@dataclass(frozen=True)
class RawRun:
    bold: Image
    tr: float
    slices: SliceTimes | None
    t1ws: list[Path]
    atlas: Atlas
    settings: Settings

    @property
    def threads(self) -> int:
        return usable_cpus(self.settings.execution.nprocs)

    def extract(self, prefix: Path) -> Extracted:
        bold, digest = self.bold, ScanDigest()
        limit_threads(self.threads)
        with blaming(bold.path):
            motion = estimate_motion(digest.watch(bold.volumes()), bold.affine, self.threads)
        found, t1w = register_run(bold.path, motion.reference, self.t1ws, self.threads)
        for doubt in found.doubts:
            note(f"The registration is doubtful: {doubt}. Look at the overlays in the report.")
        points, mean = self._atlas_in_reference(found)
        tissues = TissueSignals(found.noise_sources(), motion.reference, motion.transforms)
        volumes, fwhm = tissues.watch(self._volumes(motion)), self.settings.signals.smoothing_fwhm
        signals = sample_moving_volumes(
            volumes, bold.affine, points, motion.transforms, fwhm, self.threads
        )
        # The shared cleaning censors and names volumes that are empty.
        signals[:, motion.gross] *= 0
        confounds = motion.confounds().join(tissues.confounds(self.tr))
        table = preprocessed.write_confounds(prefix, confounds)
        preprocessed.write_transform(prefix, "orig", "boldref", motion.transforms)
        entry = save_registration(prefix, found, t1w)
        return Extracted(
            signals,
            read_confounds(table, bold.count),
            (mean.data, mean.affine),
            entry,
            digest.text,
            self._projections(prefix, found, motion),
        )

    def _atlas_in_reference(self, found: Registration) -> tuple[Array, Volume]:
        """Where the atlas's voxels lie, and the reference in the atlas's space."""
        points = Volume(self.atlas.labels, self.atlas.grid.affine).points(self.atlas.labels > 0)
        if self.atlas.space in ANATOMICAL_SPACES:
            from_t1w = found.from_target
            return apply_affine(from_t1w, points), found.reference.seen_through(from_t1w)
        return found.place(points), found.image()

    def _volumes(self, motion: Motion) -> Iterator[Array]:
        volumes = bridged(self.bold.volumes(), motion.unusable)
        if not self.slices:
            return volumes
        shifts = (self.slices.reference - np.array(self.slices.seconds)) / self.tr
        return shift_slices(volumes, shifts, self.slices.axis)

    def _projections(self, prefix: Path, found: Registration, motion: Motion) -> Projections | None:
        """A signature counts whole, so it needs the template's whole brain, whatever the atlas."""
        signatures = load_signatures(self.settings.analysis.signature)
        if not signatures:
            return None
        grid, mask = template().image, template().mask
        points, fwhm = found.place(grid.points(mask)), self.settings.signals.smoothing_fwhm
        in_view = motion.reference.contains(points)
        mask[mask] = in_view

        def on_grid() -> Iterator[Array]:
            for values, _ in moving_samples(
                self._volumes(motion),
                self.bold.affine,
                points[in_view],
                motion.transforms,
                fwhm,
                self.threads,
            ):
                volume = np.zeros(mask.shape, np.float32)
                volume[mask] = values
                yield volume

        with Spool(signatures.on_grid(mask.shape, grid.affine), prefix.parent) as spool:
            for _ in spool.watch(on_grid(), grid.affine, 0):
                pass
            return spool.project()
