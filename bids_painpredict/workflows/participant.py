"""The participant level: each run's ratings and denoised signals, stored for the group level."""

import logging
from collections import defaultdict
from collections.abc import Sequence

from bids_painpredict.errors import MissingInputError, NothingSelectedError, SkippedRun, UserError
from bids_painpredict.inputs import layout
from bids_painpredict.inputs.selection import bold_query
from bids_painpredict.outputs.description import describe_dataset
from bids_painpredict.outputs.duplicates import refuse_stored_duplicates
from bids_painpredict.outputs.filtered_ratings import check_filtered_ratings, has_filtered_trials
from bids_painpredict.outputs.locks import locked
from bids_painpredict.outputs.provenance import VisibleDataset
from bids_painpredict.outputs.run_update import announce
from bids_painpredict.outputs.runs import RunReader
from bids_painpredict.outputs.staging import sweep
from bids_painpredict.outputs.status import Record, read_records, run_prefix
from bids_painpredict.parallel import run_jobs, usable_cpus
from bids_painpredict.settings import Execution, Settings
from bids_painpredict.study import Atlas
from bids_painpredict.workflows.extraction.attempt import Attempts, OnRun, Outcome
from bids_painpredict.workflows.extraction.image_runs import find_images
from bids_painpredict.workflows.extraction.other_study import refuse_other_study
from bids_painpredict.workflows.extraction.scan_runs import find_scans
from bids_painpredict.workflows.extraction.work import FoundRun, Input, Work

log = logging.getLogger(__name__)

MOST_PEOPLE_AT_ONCE = 8  # each holds a run's signals in memory


def run_participants(
    settings: Settings, model_atlas: Atlas | None = None, on_run: OnRun | None = None
) -> None:
    """Finish and keep every sound run, and only then raise the faults of the others.

    `model_atlas` takes the place of --atlas. `on_run` gets each usable run and its output prefix.
    """
    found = find_input(settings, model_atlas)
    dataset = VisibleDataset(settings.bids_dir, found.derivative)
    sweep(settings.output_dir)
    refuse_other_study(settings.output_dir, dataset, found)
    describe_dataset(settings.output_dir, settings.bids_dir)
    people = [*found.runs.items()]
    people += [(name, []) for name in _dropped_people(settings, dataset) if name not in found.runs]
    # One file inflates on one CPU, so people go side by side. Registration has its own threads.
    at_once = min(usable_cpus(settings.execution.nprocs), MOST_PEOPLE_AT_ONCE)
    execution = Execution(at_once if found.people_side_by_side else 1)
    attempts = Attempts(settings, dataset, found, on_run)
    finished = run_jobs(_attempt_person, attempts, people, execution, "participants")
    outcomes: dict[str, Outcome] = {}
    for (participant, _), own in zip(people, finished, strict=True):
        outcomes |= own
        if not own:
            log.warning("%s has no selected run.", participant)
        elif not settings.execution.no_report:
            from bids_painpredict.report.participant import write_participant_report  # slow

            log.info("Report: %s", write_participant_report(settings.output_dir, participant))
    entities = (run.entities for runs in found.runs.values() for run in runs)
    prefixes = [run_prefix(settings.output_dir, each) for each in entities]
    refuse_stored_duplicates(settings.output_dir, prefixes, dataset)
    _raise_faults(outcomes)
    _check_filter(settings, [name for name, _ in people], set(outcomes))


def find_input(settings: Settings, model_atlas: Atlas | None) -> Input:
    if not settings.bids_dir.is_dir():
        raise MissingInputError(f"BIDS_DIR {settings.bids_dir} is no folder. Check the path.")
    return find_images(settings, model_atlas) or find_scans(settings, model_atlas)


def _check_filter(settings: Settings, people: list[str], names: set[str]) -> None:
    """An array job sees too little of the study to stop it. The group level checks again."""
    if settings.target.target_column:
        return
    reader, tasks = RunReader(settings.output_dir), defaultdict(list)
    with locked(settings.output_dir, shared=True):
        for record in (r for name in people for r in read_records(settings.output_dir, name)):
            if record.prefix.name in names and record.is_done and has_filtered_trials(record.done):
                tasks[record.entities["task"]].append((record.done, reader.run(record)))
    partial = settings.selection.participant_label or settings.selection.session_label
    for stored in tasks.values():
        check_filtered_ratings(stored, stop=not (partial or settings.apply_model))


def _dropped_people(settings: Settings, dataset: VisibleDataset) -> list[str]:
    if settings.selection.participant_label:
        return []
    return [
        name
        for name in layout.Dataset(settings.output_dir).participants()
        if name not in dataset.people
        and any(
            record.is_done and dataset.has_dropped(record.provenance, name)
            for record in read_records(settings.output_dir, name)
        )
    ]


def _attempt_person(
    attempts: Attempts, person: tuple[str, Sequence[FoundRun]]
) -> dict[str, Outcome]:
    (participant, found), settings = person, attempts.settings
    for run in found:
        announce(settings.output_dir, run.entities, settings.command)
    query, present = bold_query(settings.selection), {layout.run_key(r.entities) for r in found}
    vanished = [
        FoundRun(record.entities, _not_listed if _is_unlisted(record, attempts.found) else _no_scan)
        for record in read_records(settings.output_dir, participant)
        if query.matches_run(record.entities) and layout.run_key(record.entities) not in present
    ]
    return {layout.run_name(run.entities): attempts.attempt(run) for run in (*found, *vanished)}


def _is_unlisted(record: Record, found: Input) -> bool:
    """A table of one person, as an array job may get, says nothing about the others."""
    if not (found.is_listed and record.has_results and record.done.input == found.kind):
        return False
    return bool(found.runs.get(record.participant)) or sum(map(bool, found.runs.values())) > 1


def _not_listed() -> Work:
    raise SkippedRun(NothingSelectedError("The table of images no longer lists this run."))


def _no_scan() -> Work:
    raise SkippedRun(MissingInputError("The input has no selected scan of this run."))


def _raise_faults(outcomes: dict[str, Outcome]) -> None:
    faults = {name: error for name, error in outcomes.items() if isinstance(error, UserError)}
    skipped = {n: error.reason for n, error in outcomes.items() if isinstance(error, SkippedRun)}
    done = len(outcomes) - len(faults) - len(skipped)
    log.info("Runs: %d usable, %d skipped, %d failed.", done, len(skipped), len(faults))
    if faults:
        headline = f"{len(faults)} of {len(outcomes)} runs failed."
    elif not done:
        faults, headline = skipped, "No run is usable."
    else:
        return
    lines = [f"{name}: {error}" for name, error in faults.items()]
    more = [f"The other {len(lines) - 3} are named above."] if len(lines) > 3 else []
    # Output faults have the highest codes and come first; bad data says more than absent data.
    worst = max(faults.values(), key=lambda e: (e.exit_code > 70, e.exit_code == 65, e.exit_code))
    raise type(worst)("\n".join([headline, *lines[:3], *more]))
