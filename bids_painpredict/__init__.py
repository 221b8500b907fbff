"""Predict pain ratings from fMRI, with held-out validation."""

from importlib import import_module
from typing import Any

__version__ = "0.2.0"

# Imported on first use, so that the command line answers --help without loading NumPy.
_HOMES = {
    "NuMethodRegressor": "machines.estimator",
    "leave_one_subject_out": "machines.loso",
    "analyse": "notebook",
    "Analysis": "settings",
    "Recipe": "models.recipe",
    "cross_validate": "evaluation.crossval",
    "load_model": "outputs.model_files",
    "load_study": "outputs.cohort",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
