"""Raw runs: correct motion, register, and sample the atlas's voxels in one interpolation."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from bids_painpredict.errors import DataError, UsageError
from bids_painpredict.inputs.reading import opening
from bids_painpredict.inputs.scans.atlases import Atlases
from bids_painpredict.inputs.scans.confounds import MOTION, REGRESSORS, read_confounds
from bids_painpredict.inputs.scans.discovery import Source, find_anatomies
from bids_painpredict.inputs.scans.images import Image, open_image, read_volume
from bids_painpredict.inputs.scans.kind import Extracted, Scan
from bids_painpredict.notes import note
from bids_painpredict.outputs import preprocessed
from bids_painpredict.outputs.status import root_of
from bids_painpredict.parallel import usable_cpus
from bids_painpredict.preprocessing.motion import estimate_motion
from bids_painpredict.preprocessing.normalization import (
    TEMPLATE_SPACE,
    Anatomy,
    Registration,
    register_anatomy,
    register_bold,
)
from bids_painpredict.preprocessing.resampling import sample_moving_volumes
from bids_painpredict.preprocessing.volume import UnusableImageError, Volume
from bids_painpredict.settings import Settings
from bids_painpredict.study import Array, Atlas

ANATOMICAL_SPACES = ("T1w", "anat", "individual")
USE_FMRIPREP = "give fMRIPrep's output with --derivatives"


def raw_scan(
    source: Source,
    image: Image,
    atlas: Atlas,
    atlases: Atlases,
    settings: Settings,
) -> Scan:
    if not set(REGRESSORS[settings.signals.denoise]) <= set(MOTION):
        raise UsageError(
            f"--denoise {settings.signals.denoise} needs tissue signals, which are not computed "
            f"for the raw {image.path}. Leave --denoise out, or {USE_FMRIPREP}."
        )
    t1w = next(iter(find_anatomies(source, settings.selection)), None)
    if t1w is None:
        note("There is no T1w image, so the BOLD is registered straight to the template.")
    atlas = _placed(atlas, atlases, image, t1w)
    inputs = [image.path, *([t1w] if t1w else [])]
    return Scan(atlas, image.count, image.tr, inputs, RawRun(image, t1w, atlas, settings).extract)


def _placed(atlas: Atlas, atlases: Atlases, bold: Image, t1w: Path | None) -> Atlas:
    """The atlas, in a space that the registration reaches: the template's or the T1w's."""
    if t1w and atlases.personal and atlases.space is None:
        grid = open_image(t1w)
        if grid.shape == atlas.labels.shape and np.allclose(
            grid.affine, atlas.grid.affine, atol=1e-3
        ):
            return replace(atlas, space="T1w")
    if t1w and atlas.space in ANATOMICAL_SPACES:
        return atlas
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
    return atlas


@dataclass(frozen=True)
class RawRun:
    bold: Image
    t1w: Path | None
    atlas: Atlas
    settings: Settings

    def extract(self, prefix: Path) -> Extracted:
        bold, threads = self.bold, usable_cpus(self.settings.execution.nprocs)
        anatomy = _anatomy(self.t1w, _modified(self.t1w), threads) if self.t1w else None
        with _blaming(bold.path):
            motion = estimate_motion(bold.volumes(), bold.affine, threads)
            found = register_bold(motion.reference, anatomy, threads)
        from_atlas, mean = found.from_template, found.image
        if anatomy and self.atlas.space in ANATOMICAL_SPACES:
            from_atlas = _from_anatomy(found, anatomy)
            mean = Volume(motion.reference.data, np.linalg.solve(from_atlas, bold.affine))
        points = Volume(self.atlas.labels, self.atlas.grid.affine).points(self.atlas.labels > 0)
        fwhm = self.settings.signals.smoothing_fwhm
        signals = sample_moving_volumes(
            bold.volumes(), bold.affine, points, motion.transforms @ from_atlas, fwhm, threads
        )
        table = preprocessed.write_motion(prefix, motion.confounds(), motion.transforms)
        details = {"Registration": self._save(prefix, found, anatomy)}
        return Extracted(
            signals, read_confounds(table, bold.count), (mean.data, mean.affine), details
        )

    def _save(self, prefix: Path, bold: Registration, anatomy: Anatomy | None) -> dict[str, object]:
        """Write the registration's files, and return its entry in the run's record."""
        preprocessed.write_transform(prefix, "boldref", TEMPLATE_SPACE, bold.from_template)
        entry = {"Template": TEMPLATE_SPACE, "BoldFit": bold.fit._asdict(), "T1w": None}
        if not (anatomy and self.t1w):
            return dict(entry)
        preprocessed.write_transform(prefix, "boldref", "T1w", _from_anatomy(bold, anatomy))
        output_dir, image = root_of(prefix), anatomy.image
        own_prefix = preprocessed.anatomy_prefix(output_dir, self.t1w)
        preprocessed.write_transform(own_prefix, "T1w", TEMPLATE_SPACE, anatomy.from_template)
        path = preprocessed.write_anatomy(own_prefix, TEMPLATE_SPACE, image.data, image.affine)
        return {**entry, "T1w": path.relative_to(output_dir), "T1wFit": anatomy.fit._asdict()}


def _from_anatomy(bold: Registration, anatomy: Anatomy) -> Array:
    return bold.from_template @ np.linalg.inv(anatomy.from_template)


def _modified(path: Path) -> int:
    with opening(path):
        return path.stat().st_mtime_ns


@lru_cache(maxsize=1)
def _anatomy(path: Path, modified: int, threads: int) -> Anatomy:
    """Runs come in order of participant and session, so one entry serves all that share a T1w."""
    with _blaming(path):
        return register_anatomy(Volume.of_scan(*read_volume(path)), threads)


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except UnusableImageError as error:
        raise DataError(
            f"Cannot preprocess {path}: {error}. Check in a viewer that it shows this person's "
            f"brain, the right way up, and correct the image or its header; or {USE_FMRIPREP}."
        ) from error
