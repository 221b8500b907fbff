"""The names that the package offers. Each is imported on first use, so --help needs no NumPy."""

from importlib import import_module
from typing import Any

HOMES = {
    "NuMethodRegressor": "machines.estimator",
    "leave_one_subject_out": "machines.loso",
    "analyse": "notebook",
    "Analysis": "settings",
    "Recipe": "models.recipe",
    "cross_validate": "evaluation.crossval",
    "load_model": "outputs.model_files",
    "load_study": "outputs.cohort",
}


def load_public_name(name: str) -> Any:
    if name not in HOMES:
        raise AttributeError(f"module {__package__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__package__}.{HOMES[name]}"), name)
