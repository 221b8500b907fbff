"""CIFTI dense series, as fMRIPrep, XCP-D and the HCP pipelines write them."""

from pathlib import Path

import numpy as np

from bids_painpredict.errors import DataError, UsageError
from bids_painpredict.inputs import cifti
from bids_painpredict.inputs.layout import BidsFile
from bids_painpredict.inputs.scans.atlases import SUBJECT, Atlases
from bids_painpredict.inputs.scans.digest import digest_of
from bids_painpredict.inputs.scans.discovery import Source
from bids_painpredict.inputs.scans.input_kind import (
    Extracted,
    InputKind,
    Preference,
    Scan,
    refuse_oversized,
)
from bids_painpredict.inputs.signatures import load_signatures
from bids_painpredict.settings import Settings
from bids_painpredict.signals.projection import VALUES_PER_BLOCK, SeriesProjector
from bids_painpredict.study import Array
from bids_painpredict.study.spaces.grayordinates import GrayordinateAtlas

SPACE = "fsLR"  # HCP's own files name none


class DenseSeries(InputKind):
    name = "cifti"
    description = "CIFTI dense series"
    pattern = "*.dtseries.nii"
    uses_atlas = False
    people_side_by_side = True

    def is_scan(self, file: BidsFile) -> bool:
        return file.extension.endswith(".dtseries.nii")

    def preference(self, file: BidsFile, settings: Settings) -> Preference:
        options = (settings.signals.atlas or "", *settings.analysis.signature)
        space = settings.selection.space_name
        if any(cifti.is_cifti(str(name)) for name in options) or space == SPACE:
            return Preference.ASKED_FOR
        return Preference.OTHER

    def is_denoised(self, file: BidsFile) -> bool:
        filtered = file.entities.get("desc", "").startswith("filtered")
        return super().is_denoised(file) or filtered or file.suffix == "clean"

    def open(self, source: Source, atlases: Atlases, settings: Settings) -> Scan:
        file = cifti.open_cifti(source.file.path, "dtseries")
        atlas = _atlas_for(file, source, atlases, settings.signals.atlas)
        if settings.signals.smoothing_fwhm:
            raise UsageError(f"{atlas.neighbour_fault('--smoothing-fwhm')} Leave it out.")
        refuse_oversized(file.path, file.count, atlas)
        rows = file.rows_of(atlas.places, f"the atlas {atlas.name}")[atlas.labels > 0]
        signatures = load_signatures(settings.analysis.signature)

        def extract(prefix: Path) -> Extracted:
            projector = None
            if signatures:
                projector = SeriesProjector(signatures.on_grayordinates(file.places), file.count)
            signals, digest = read_rows(file, rows, projector)
            projections = projector.result() if projector else None
            return Extracted(signals, digest=digest, projections=projections)

        return Scan(atlas, file.count, file.tr, [file.path], extract)


def _atlas_for(
    file: cifti.Cifti, source: Source, atlases: Atlases, option: str | None
) -> GrayordinateAtlas:
    space = source.space or SPACE
    if isinstance(atlases.model_atlas, GrayordinateAtlas):
        return atlases.model_atlas
    if atlases.model_atlas:
        raise DataError(
            f"{file.path} holds CIFTI grayordinates, but the model needs "
            f"{atlases.model_atlas.holds}. Give such input."
        )
    if option is None:
        return cifti.structures_atlas(file, space)
    if not cifti.is_cifti(option):
        raise UsageError(
            f"To put --atlas {option} on the cortex of {file.path} needs a surface mesh. Give a "
            "*.dlabel.nii atlas, or none for the file's own structures."
        )
    path = Path(option.replace(SUBJECT, source.entities["sub"]))
    return cifti.read_dlabel(path, Path(option).name.removesuffix(".dlabel.nii"), space)


def read_rows(
    file: cifti.Cifti, rows: Array, projector: SeriesProjector | None = None
) -> tuple[Array, str]:
    """The series at `rows`, NaN where a row is -1 or empty, and the digest of the whole file."""
    signals = np.empty((len(rows), file.count), np.float32)
    order = np.argsort(rows, kind="stable")
    ordered = rows[order]
    sums = np.zeros(file.count, np.uint32)
    # Products are quicker in large blocks, and copies in small ones.
    for start, block in file.blocks(4 * VALUES_PER_BLOCK if projector else cifti.BYTES_PER_BLOCK):
        wanted = slice(*np.searchsorted(ordered, [start, start + len(block)]))
        signals[order[wanted]] = block[ordered[wanted] - start]
        sums += block.view(np.uint32).sum(axis=0, dtype=np.uint32)
        if projector:
            projector.add(start, block)
    signals[rows < 0] = np.nan
    doubtful = np.flatnonzero(signals[:, -1] == 0)
    signals[doubtful[~signals[doubtful].any(axis=1)]] = np.nan
    return signals, digest_of(sums.view(np.float32)[:, None])
