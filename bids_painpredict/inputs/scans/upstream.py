"""The files that a scan was made from, which tell what its pipeline did not record."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from bids_painpredict.errors import UserError
from bids_painpredict.inputs import layout
from bids_painpredict.inputs.generated_by import generator_of
from bids_painpredict.inputs.layout import IMAGE_EXTENSIONS, BidsFile
from bids_painpredict.inputs.reading import read_json
from bids_painpredict.inputs.scans.confounds import FMRIPREP_ENDINGS
from bids_painpredict.inputs.scans.discovery import Source
from bids_painpredict.inputs.scans.images import open_image
from bids_painpredict.inputs.tables import read_table

# XCP-D's series have almost nothing in their own sidecars.
DENOISED_SIDECARS = tuple(f"desc-{name}_bold.json" for name in ("denoised", "residual"))
CLOCK = ("StartTime", "RepetitionTime")


def is_from_xcp_d(source: Source) -> bool:
    own_files = source.companion("_outliers.tsv", "_motion.tsv", *DENOISED_SIDECARS)
    return source.is_denoised and bool(own_files or _is_made_by(source, "xcp"))


def _is_made_by(source: Source, pipeline: str) -> bool:
    return bool(re.match(pipeline, generator_of(source.origin.scans.root), re.I))


def _is_from_fmriprep(source: Source) -> bool:
    """Whether it was denoised by a pipeline that starts from fMRIPrep's files."""
    return is_from_xcp_d(source) or (source.is_denoised and _is_made_by(source, "giga"))


def recorded_metadata(source: Source) -> dict[str, Any]:
    """The scan's own sidecars, and what its pipeline keeps elsewhere."""
    metadata = source.metadata()
    if source.is_denoised and (sidecar := source.companion(*DENOISED_SIDECARS)):
        metadata = read_json(sidecar) | metadata
    if "StartTime" not in metadata and _is_from_fmriprep(source):
        for file in _preprocessed_files(source):
            if file.path.name.endswith("desc-preproc_bold.json") and file.path.exists():
                before = read_json(file.path)
                return {key: before[key] for key in CLOCK if key in before} | metadata
    return metadata


def acquired_volumes(source: Source) -> tuple[int, Path] | None:
    """How many volumes the run had, and the file that shows it."""
    files = [
        file
        for file in source.origin.raw.files_of(source.participant)
        if file.suffix == "bold"
        and _is_of_run(file, source)
        and not {"space", "desc"} & {*file.entities}
    ]
    if _is_from_fmriprep(source):
        files = _preprocessed_files(source) + files
    elif source.is_denoised:
        files += _preprocessed_files(source)
    for file in files:
        with suppress(UserError):  # With a derivative, the content of these need not be there.
            if file.path.name.endswith(FMRIPREP_ENDINGS):
                return len(read_table(file.path)), file.path
            is_image = file.suffix == "bold" and file.extension in IMAGE_EXTENSIONS
            if is_image and (count := open_image(file.path).count) > 1:
                return count, file.path
    return None


def _preprocessed_files(source: Source) -> list[BidsFile]:
    """This run's files from fMRIPrep. Images come first, since a header is quicker to read."""
    files = [
        file
        for dataset in source.origin.neighbours
        for file in dataset.files_of(source.participant)
        if file.entities.get("desc") in ("preproc", "confounds") and _is_of_run(file, source)
    ]
    return sorted(files, key=lambda file: file.suffix != "bold")


def _is_of_run(file: BidsFile, source: Source) -> bool:
    own, other = ({**entities, "rec": ""} for entities in (source.entities, file.entities))
    return layout.run_key(own) == layout.run_key(other)
