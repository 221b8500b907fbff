"""Which dataset the signals come from, and which of its files are scans."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from bids_painpredict.errors import MissingInputError, UsageError
from bids_painpredict.inputs.generated_by import is_our_output
from bids_painpredict.inputs.layout import IMAGE_EXTENSIONS, BidsFile, Dataset
from bids_painpredict.inputs.reading import listed
from bids_painpredict.settings import Settings

log = logging.getLogger(__name__)

Kind = Literal["volumes", "parcels", "raw"]
NOT_PARCELS = ("confounds", "motion", "physio")


@dataclass(frozen=True)
class Origin:
    """`raw` holds the ratings, and `scans` the signals. They may be the same dataset."""

    raw: Dataset
    scans: Dataset
    kind: Kind


def is_scan(file: BidsFile, kind: Kind) -> bool:
    if "task" not in file.entities:
        return False
    if kind == "parcels":
        return (file.suffix, file.extension) == ("timeseries", ".tsv") and (
            file.entities.get("desc") not in NOT_PARCELS
        )
    # Before version 1.2, fMRIPrep wrote *_bold_space-X_preproc.nii.gz.
    return file.extension in IMAGE_EXTENSIONS and file.suffix in ("bold", "preproc")


def find_origin(settings: Settings) -> Origin:
    if not settings.bids_dir.is_dir():
        raise MissingInputError(f"BIDS_DIR {settings.bids_dir} is no folder. Check the path.")
    raw = Dataset(settings.bids_dir)
    described = (raw.root / "dataset_description.json").exists()
    if not described and not settings.selection.skip_bids_validation:
        log.warning("%s has no dataset_description.json, so it is not valid BIDS.", raw.root)
    if named := settings.selection.derivatives:
        if not named.is_dir():
            raise MissingInputError(f"--derivatives {named} is no folder. Check the path.")
        if origin := _only_derivative(raw, named):
            return origin
        raise MissingInputError(
            f"{named} holds no sub-*/func/*_desc-preproc_bold.nii.gz and no *_timeseries.tsv of "
            "parcels. Give --derivatives the output folder of fMRIPrep, XCP-D or giga_connectome."
        )
    return _only_derivative(raw, raw.root / "derivatives") or Origin(raw, raw, _own_kind(raw))


def _only_derivative(raw: Dataset, folder: Path) -> Origin | None:
    top = Dataset(folder)
    if kind := _derivative_kind(top):
        return Origin(raw, top, kind)
    inside = [Dataset(folder / name) for name in top.names_in(folder) if (folder / name).is_dir()]
    usable = [Origin(raw, one, kind) for one in inside if (kind := _derivative_kind(one))]
    if len(usable) > 1:
        raise UsageError(
            f"{folder} holds several usable datasets: {listed(o.scans.root.name for o in usable)}. "
            f"Choose one, as in --derivatives {usable[0].scans.root}"
        )
    return usable[0] if usable else None


def _derivative_kind(dataset: Dataset) -> Kind | None:
    """Judged by the first person with scans, so that every job of an array decides alike."""
    for participant in dataset.participants():
        files = list(dataset.files_of(participant))
        images = [file for file in files if is_scan(file, "volumes")]
        if any(file.entities.get("desc", "preproc") == "preproc" for file in images):
            return "volumes"
        if any(is_scan(file, "parcels") for file in files):
            return None if is_our_output(dataset.root) else "parcels"
        if images:
            return "volumes"
    return None


def _own_kind(dataset: Dataset) -> Kind:
    """What BIDS_DIR itself holds: raw images, unless it is a derivative."""
    for participant in dataset.participants():
        files = list(dataset.files_of(participant))
        images = [file for file in files if is_scan(file, "raw")]
        series = [file for file in files if is_scan(file, "parcels")]
        if any({"space", "desc"} & set(file.entities) for file in images) or (
            series and not images
        ):
            return _derivative_kind(dataset) or "raw"
        if images:
            break
    return "raw"
