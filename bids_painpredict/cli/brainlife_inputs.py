"""brainlife lays preprocessed scans out as if they were raw. Give them their true names."""

import json
import os
import re
from pathlib import Path
from typing import Any

from bids_painpredict.errors import OutputCreationError, UsageError

DERIVATIVE = Path("preprocessed")


def preprocessed_space(config: dict[str, Any]) -> str | None:
    """The space of the App's BOLD inputs if they are preprocessed, and None if they are raw."""
    scans = [one for one in config.get("_inputs") or () if _is_bold(one, config)]
    done = [scan for scan in scans if _is_preprocessed(scan)]
    if not done:
        return None
    if len(done) < len(scans):
        raise UsageError(
            "The App's inputs mix raw and preprocessed scans, which brainlife names alike. Give "
            "scans of one kind, each with its events."
        )
    spaces = {space for scan in done for space in _spaces(scan)}
    asked = str(config.get("space") or "").partition(":")[0]
    if len(spaces := spaces or {asked}) != 1 or not re.fullmatch("[a-zA-Z0-9]+", min(spaces)):
        raise UsageError(
            "The App's inputs are preprocessed, but their tags name no single space. Give scans of "
            'one space, and name it in config.json, as in "space": "MNI152NLin6Asym".'
        )
    return spaces.pop()


def _is_bold(dataset: dict[str, Any], config: dict[str, Any]) -> bool:
    keys = dataset.get("keys") or ()
    return any(key == "bold" or "bold.nii" in str(config.get(key)) for key in keys)


def _tags(dataset: dict[str, Any]) -> list[str]:
    return [str(tag) for key in ("datatype_tags", "tags") for tag in dataset.get(key) or ()]


def _spaces(dataset: dict[str, Any]) -> list[str]:
    tagged = [tag.removeprefix("space-") for tag in _tags(dataset) if tag.startswith("space-")]
    stated = str((dataset.get("meta") or {}).get("space") or "")
    return [space.partition(":")[0] for space in tagged or [stated] if space]


def _is_preprocessed(dataset: dict[str, Any]) -> bool:
    # BIDS requires SkullStripped of a processed image's sidecar, which brainlife keeps as `meta`.
    marked = "preprocessed" in _tags(dataset) or "SkullStripped" in (dataset.get("meta") or {})
    return marked or bool(_spaces(dataset))


def link_derivative(bids_dir: Path, space: str) -> None:
    """Fill DERIVATIVE with links to the scans, their sidecars and their confounds."""
    description = {
        "Name": "Preprocessed scans from brainlife",
        "BIDSVersion": "1.10.0",
        "DatasetType": "derivative",
        "GeneratedBy": [{"Name": "brainlife"}],
    }
    try:
        for stale in [path for path in DERIVATIVE.glob("sub-*/**/func/*") if path.is_symlink()]:
            stale.unlink()
        DERIVATIVE.mkdir(exist_ok=True)
        if not (described := DERIVATIVE / "dataset_description.json").exists():
            described.write_text(json.dumps(description))
        for pattern in ("*_bold.*", "*_desc-confounds_*"):
            for path in bids_dir.glob(f"sub-*/**/func/{pattern}"):
                name = path.name.replace("_bold.", f"_space-{space}_desc-preproc_bold.")
                link = DERIVATIVE / path.relative_to(bids_dir).with_name(name)
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(os.path.relpath(path, link.parent))
    except OSError as error:
        raise OutputCreationError(
            f"Cannot link the scans in {DERIVATIVE.absolute()}: {error.strerror}. Run the App in a "
            "folder that you may write to, and that has no such folder yet."
        ) from error
