"""The targets against which a saved model is scored."""

from dataclasses import replace

import numpy as np

from bids_painpredict.inputs.ratings.targets import Targets, read_targets
from bids_painpredict.inputs.reading import listed
from bids_painpredict.inputs.tables import find_column
from bids_painpredict.outputs.model_files import SavedModel
from bids_painpredict.settings import Settings
from bids_painpredict.study import Study
from bids_painpredict.study.scales import converted, is_declared
from bids_painpredict.study.unlike_scales import peaks_of, split_by_scale

MODEL = "the model"


def targets_for(saved: SavedModel, study: Study, settings: Settings) -> Targets:
    """NaN throughout where the new study has none."""
    target = saved.target
    if target.rating_threshold is not None:
        threshold = converted(np.array(target.rating_threshold), saved.rating_scale, study.scale)
        target = replace(target, rating_threshold=float(threshold))
    if target.target_column and not find_column(study.as_given, target.target_column):
        return Targets(study, np.full(len(study.run_of_row), np.nan), saved.model.kind)
    return read_targets(study, target, settings.bids_dir, saved.classes)


def scale_fault(saved: SavedModel, study: Study) -> str | None:
    """Why the study's ratings cannot be set against the model's values, if they cannot."""
    declared = is_declared(saved.rating_scale), is_declared(study.scale)
    peaks = peaks_of(study)
    if saved.usual_peak is None or all(declared) or not peaks:
        return None
    pair = {MODEL: saved.usual_peak, "study": max(peaks.values())}
    if not split_by_scale(pair, set(pair)):
        return None
    fix = "Declare the scale in the sidecar of these ratings, by Minimum and Maximum"
    if not declared[0]:
        fix = "Put these ratings on the model's scale, or declare both scales and train it again"
    return (
        f"The ratings of {listed(peaks, 6)} go up to {pair['study']:g}, but the model learnt from "
        f"ratings that go up to about {saved.usual_peak:.3g}: a different scale. {fix}."
    )
