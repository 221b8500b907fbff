"""Group analyses of format 1: the names of their files, and their migration at load."""

from typing import Any

import pandas as pd

from bids_painpredict.designs.registry import DESIGNS

_MODEL = "features-[a-z]+_machine-[a-zA-Z0-9]+_"
_TABLES = (
    "summary|metrics|predictions|comparisons|training|tuning|nulls|confusion|classes|weights|"
    "kernelweights|ranking|sufficient"
)
_MAPS = (
    "selected(positive|negative)|(weight|pattern)(t|stable)?|(searchlight|glm)(logp)?|glm(slope|t)"
)
_FIGURES = (
    f"{_MODEL}(signals|kernelweights|weights|predictions|confusion)|features-[a-z]+_ranking|"
    "selection|searchlight|glm|scores|nulls|tuning"
)
# It kept no lists of files, so those of an analysis and of a participant's page are known by name.
ANALYSIS_FILES = (
    rf"analysis\.json|report\.html|({_TABLES})\.(tsv|json)|({_MODEL})?model\.npz|"
    rf"({_MODEL})?stat-({_MAPS})_statmap\.(nii\.gz|json)|({_FIGURES})\.svg"
)
PAGE_FILES = r"(desc-(atlas\d*|registration|coverage)|(\w+-\w+_)+desc-(ratings|clusters))\.svg"
PARTICIPANTS_SIDECAR: dict[str, str] = {}


def migrate(record: dict[str, Any], summary: pd.DataFrame) -> None:
    """Fill in what format 1 lacks, where the current format's default would not be true of it."""
    design = DESIGNS.get(str(record.get("Design")))
    record["AcrossPeople"] = bool(design and design.one_target_per_person)
    if "p_method" in summary:
        methods = summary["p_method"].dropna()
        summary["refitted"] = methods.map(lambda words: "refitted" in words)
