"""The files that make OUTPUT_DIR a BIDS derivative, and where it may lie."""

from pathlib import Path

from bids_painpredict import __version__
from bids_painpredict.errors import UsageError
from bids_painpredict.inputs.generated_by import NAME, is_our_output
from bids_painpredict.outputs.writing import write_json, write_text

# The BIDS schema has no place for these yet.
IGNORED = (
    "*.html",
    "figures",
    "/group",
    "/atlases",
    "*_timeseries.*",
    "*_metrics.*",
    "*_statmap.*",
    "*_boldref.*",
    "*_xfm.*",
    "*_signals.npz",
    "*_voxels.npy",
    "*_status.json",
)
README = f"""\
This BIDS derivative was written by {NAME}, which predicts pain ratings from fMRI.

sub-*/    each run's signals, ratings and maps; its *_status.json tells how it was made
atlases/  the regions that those signals lie on
group/    held-out predictions, scores, models and reports
"""


def describe_dataset(output_dir: Path) -> None:
    """Write the top-level files. Every job writes the same bytes, so they cannot conflict."""
    description = {
        "Name": "Pain ratings predicted from fMRI",
        "BIDSVersion": "1.10.0",
        "DatasetType": "derivative",
        "GeneratedBy": [{"Name": NAME, "Version": __version__}],
    }
    write_json(output_dir / "dataset_description.json", description)
    write_text(output_dir / ".bidsignore", "\n".join(IGNORED) + "\n")
    if not (output_dir / "README").exists():
        write_text(output_dir / "README", README)


def check_output_dir(output_dir: Path, *inputs: Path) -> None:
    """Refuse an OUTPUT_DIR that would write into an input, or over another dataset."""
    output = output_dir.resolve()
    fix = f"Choose a new folder, such as {inputs[0] / 'derivatives' / NAME}."
    for folder in inputs:
        if output.is_relative_to(folder.resolve()):
            parts = (folder.resolve().name, *output.relative_to(folder.resolve()).parts)
            if "derivatives" not in parts[:-1] or any(p.startswith("sub-") for p in parts[1:]):
                raise UsageError(f"OUTPUT_DIR {output_dir} lies in the input {folder}. {fix}")
    # Our jobs write the description before anything else, so it is looked for last.
    in_use = any(output.glob("sub-*/**/sub-*.*")) or (output / "dataset_description.json").is_file()
    if in_use and not is_our_output(output):
        raise UsageError(f"OUTPUT_DIR {output_dir} holds a dataset of another origin. {fix}")
