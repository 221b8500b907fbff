"""Atlases by name, through TemplateFlow."""

from pathlib import Path

from bids_painpredict.errors import MissingInputError, UsageError
from bids_painpredict.inputs.layout import canonical, parse_name
from bids_painpredict.inputs.reading import listed

OFFLINE_FIX = (
    "With no network, fill a writable TEMPLATEFLOW_HOME on a machine that has one, or give "
    "--atlas a *_dseg.nii.gz file."
)


def fetch_atlas(option: str, space: str) -> Path:
    """The image for NAME or NAME:DESC, with its table beside it. It is downloaded if need be."""
    name, _, desc = option.partition(":")
    query = {"atlas": name, "suffix": "dseg"} | ({"desc": desc} if desc else {})
    try:
        # The import writes to the home folder, so it waits until an atlas is asked for by name.
        from templateflow import TemplateFlowClient

        api = TemplateFlowClient()
        offered = [parse_name(Path(p)) for p in api.ls(space, extension=".nii.gz", **query)]
        versions = sorted({file.entities.get("desc", "") for file in offered})
        if not offered:
            raise UsageError(
                f"--atlas {option} is no file, and TemplateFlow has no such atlas in {space}. "
                "Give a *_dseg.nii.gz file, Pain40, brain, or a TemplateFlow name such as "
                "Schaefer2018:100Parcels7Networks."
            )
        if len(versions) > 1 and "" not in versions:
            raise UsageError(
                f"TemplateFlow has several versions of {name}: {listed(versions)}. Choose one, "
                f"as in --atlas {name}:{versions[0]}"
            )
        image = min(
            (file for file in offered if file.entities.get("desc", "") == versions[0]),
            key=lambda file: canonical("res", file.entities.get("res", "")) != "2",
        )
        # TemplateFlow holds an empty file in place of each one that it has not downloaded.
        if not image.path.stat().st_size:
            resolution = (
                {"resolution": int(image.entities["res"])} if "res" in image.entities else {}
            )
            api.get(space, extension=".nii.gz", **query, **resolution)
        if any(not Path(p).stat().st_size for p in api.ls(space, extension=".tsv", **query)):
            api.get(space, extension=".tsv", **query)
    except (OSError, RuntimeError) as error:
        raise MissingInputError(
            f"TemplateFlow cannot supply the atlas {option} ({error}). {OFFLINE_FIX}"
        ) from error
    if not image.path.stat().st_size:
        raise MissingInputError(f"TemplateFlow has not downloaded {image.path}. {OFFLINE_FIX}")
    return image.path
