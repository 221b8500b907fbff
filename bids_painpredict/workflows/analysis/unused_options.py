"""Naming each option that was given, but has no effect on this analysis."""

import logging

from bids_painpredict.designs.registry import design_of
from bids_painpredict.machines.registry import MACHINES_THAT_TAKE, machine_name
from bids_painpredict.models.features.registry import load_feature_set
from bids_painpredict.settings import Settings, flag
from bids_painpredict.study import Study

log = logging.getLogger(__name__)

OF_TRAINING = (
    *("preset", "features", "machine", "kernel", "nu", "sigmas", "max_iter", "keep_features"),
    *("exclude_regions", "connectivity_window", "measures", "folds", "exact", "n_permutations"),
    *("maps", "searchlight_radius"),
)


def name_options_beside_model(settings: Settings) -> None:
    if unused := [flag(name) for name in OF_TRAINING if name in settings.given]:
        log.warning("Ignoring %s: a saved model is applied as it is.", ", ".join(unused))


def name_unused_options(settings: Settings, study: Study) -> None:
    analysis, design = settings.analysis, design_of(study)
    machines = set(map(machine_name, analysis.machine))
    sets = [load_feature_set(name) for name in analysis.features]
    own = design.options
    needs = {
        name: (not machines.isdisjoint(takers), f"one of --machine {', '.join(takers)}")
        for name, takers in MACHINES_THAT_TAKE.items()
    }
    if analysis.kernel == "linear":
        needs["sigmas"] = False, "a --kernel with a width"
    needs |= {
        "trial_window": ("trial_window" in own, "trials"),
        "pain_free": (
            "pain_free" in own and not analysis.preset,
            "continuous ratings, with no --preset",
        ),
        "lag": ("lag" in own or bool(analysis.preset), "continuous ratings"),
        "connectivity_window": (
            "connectivity_window" in own and any(each.signals == "correlations" for each in sets),
            "--features connectivity with continuous ratings",
        ),
        "measures": (any(not each.needs_scans for each in sets), "--features measures"),
        "searchlight_radius": ("searchlight" in analysis.maps, "--maps searchlight"),
    }
    for name, (is_used, need) in needs.items():
        if name in settings.given and not is_used:
            log.warning("Ignoring %s: it applies only to %s.", flag(name), need)
