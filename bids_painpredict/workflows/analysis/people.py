"""Who is analysed, and what is predicted of them."""

from dataclasses import replace

import numpy as np

from bids_painpredict.errors import DataError
from bids_painpredict.inputs.layout import Dataset
from bids_painpredict.inputs.ratings.targets import Targets, read_targets, with_parsed_column
from bids_painpredict.inputs.reading import listed
from bids_painpredict.inputs.selection import chosen_participants
from bids_painpredict.inputs.tables import find_column, read_participant_table
from bids_painpredict.outputs.cohort import Cohort, cohort_without_scans, read_cohort
from bids_painpredict.outputs.left_out import LeftOut, name_left_out
from bids_painpredict.settings import Settings
from bids_painpredict.study import Study
from bids_painpredict.study.unlike_scales import peaks_of, split_by_scale, undeclared_people
from bids_painpredict.workflows.analysis.signatures import with_signatures

DECLARE_SCALES = (
    "Declare each scale in the sidecar of its ratings, as in "
    '{"rating": {"Minimum": 0, "Maximum": 10}}, and run the participant level again.'
)


def read_people(settings: Settings) -> Cohort:
    measures, features = settings.analysis.measures, set(settings.analysis.features)
    has_scans = settings.selection.pool or Dataset(settings.output_dir).participants()
    if measures and features <= {"measures"} and not has_scans:
        people = set(read_participant_table(settings.bids_dir / "participants.tsv", ()).index)
        chosen = chosen_participants(settings.selection, people, settings.bids_dir)
        return cohort_without_scans(chosen)
    return read_cohort(settings)


def with_own_inputs(cohort: Cohort, settings: Settings) -> tuple[Cohort, Settings]:
    """Read the signatures and the stimulus's column into the study."""
    analysis, study = settings.analysis, with_signatures(cohort.study, settings.analysis)
    if settings.target.predicts_ratings or analysis.contrast:
        refuse_unlike_scales(study)
    column = analysis.stimulus_column and find_column(study.as_given, analysis.stimulus_column)
    if column and column != "rating":
        study = with_parsed_column(study, column)
        settings = replace(settings, analysis=replace(analysis, stimulus_column=column))
    return replace(cohort, study=study), settings


def refuse_unlike_scales(study: Study) -> None:
    peaks = peaks_of(study)
    if sides := split_by_scale(peaks, undeclared_people(study)):
        told = [f"up to {max(peaks[n] for n in names):g} for {listed(names, 6)}" for names in sides]
        raise DataError(
            f"The ratings lie on different scales: {', and '.join(told)}. {DECLARE_SCALES}"
        )


def with_targets(cohort: Cohort, settings: Settings) -> tuple[Cohort, Targets]:
    """Leave out the runs that have no target, and name all who are left out."""
    targets = read_targets(cohort.study, settings.target, settings.bids_dir)
    known = targets.values[np.isfinite(targets.values)]
    if not len(known) or (targets.kind.classifies and not np.ptp(known)):
        raise DataError(
            "No sample has a target, or all fall in one class. Check --rating-threshold, "
            "--target-column or --target-participants."
        )
    study = targets.study
    has_target = np.bincount(study.run_of_row, np.isfinite(targets.values), len(study.runs)) > 0
    runs = [run for run, kept in zip(study.runs, has_target, strict=True) if kept]
    remaining = {run.participant for run in runs}
    left_out = [
        LeftOut(run.participant, run.name if run.participant in remaining else None, "No target.")
        for run, kept in zip(study.runs, has_target, strict=True)
        if not kept
    ]
    left_out = [*cohort.left_out, *dict.fromkeys(left_out)]
    name_left_out(left_out)
    values = targets.values[has_target[study.run_of_row]]
    kept = replace(study, runs=runs) if len(runs) < len(study.runs) else study
    return replace(cohort, left_out=left_out), Targets(kept, values, targets.kind)
