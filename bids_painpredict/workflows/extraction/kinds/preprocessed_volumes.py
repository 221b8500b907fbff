"""Volumes that a pipeline such as fMRIPrep has realigned and resampled."""

from pathlib import Path

from bids_painpredict.inputs.layout import IMAGE_EXTENSIONS, BidsFile
from bids_painpredict.inputs.scans.atlases import Atlases
from bids_painpredict.inputs.scans.digest import ScanDigest
from bids_painpredict.inputs.scans.discovery import Source
from bids_painpredict.inputs.scans.images import open_image
from bids_painpredict.inputs.scans.input_kind import (
    Extracted,
    InputKind,
    Preference,
    Scan,
    refuse_oversized,
)
from bids_painpredict.inputs.signatures import load_signatures
from bids_painpredict.notes import note
from bids_painpredict.parallel import usable_cpus
from bids_painpredict.settings import Settings
from bids_painpredict.signals.projection import Spool
from bids_painpredict.signals.resampling import Resampler, sample_volumes


class PreprocessedVolumes(InputKind):
    name = "volumes"
    description = "preprocessed volumes"
    pattern = "*_desc-preproc_bold.nii.gz"
    people_side_by_side = True

    def is_scan(self, file: BidsFile) -> bool:
        # Before version 1.2, fMRIPrep wrote *_bold_space-X_preproc.nii.gz.
        return file.extension in IMAGE_EXTENSIONS and file.suffix in ("bold", "preproc")

    def preference(self, file: BidsFile, settings: Settings) -> Preference:
        if file.entities.get("desc", "preproc") == "preproc":
            return Preference.PREPROCESSED
        return Preference.OTHER

    def open(self, source: Source, atlases: Atlases, settings: Settings) -> Scan:
        image, atlas = open_image(source.file.path), atlases.for_run(source)
        refuse_oversized(image.path, image.count, atlas)
        fwhm = settings.signals.smoothing_fwhm
        if self.is_denoised(source.file):
            note(f"{image.path.name} is already denoised, and gets more only if --denoise says so.")
        if fwhm and "smooth" in source.file.entities.get("desc", "").lower():
            note(f"{image.path.name} is already smoothed, and --smoothing-fwhm adds to that.")
        signatures = load_signatures(settings.analysis.signature)

        def extract(prefix: Path) -> Extracted:
            resample = Resampler(atlas, image.shape, image.affine, fwhm)
            digest = ScanDigest()
            volumes = digest.watch(image.volumes(usable_cpus(settings.execution.nprocs)))
            maps = signatures.on_grid(image.shape, image.affine) if signatures else None
            with Spool(maps, prefix.parent) as spool:
                volumes = spool.watch(volumes, image.affine, fwhm)
                signals, mean = sample_volumes(volumes, image.count, resample)
                projections = spool.project()
            return Extracted(
                signals,
                mean=(mean, image.affine),
                digest=digest.text,
                projections=projections,
            )

        return Scan(atlas, image.count, image.tr, [image.path], extract)
