"""The participant level: each run's ratings and denoised signals, stored for the group level."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import msgspec

from bids_painpredict.errors import DataError, MissingInputError, UserError
from bids_painpredict.inputs import layout
from bids_painpredict.inputs.ratings.events import SkippedRun
from bids_painpredict.inputs.scans.atlases import Atlases
from bids_painpredict.inputs.scans.discovery import Candidates, choose_version, find_runs
from bids_painpredict.inputs.scans.origins import Origin, find_origin
from bids_painpredict.inputs.selection import bold_query
from bids_painpredict.notes import collected_notes
from bids_painpredict.outputs import status
from bids_painpredict.outputs.description import check_output_dir, describe_dataset
from bids_painpredict.outputs.run_status import Done, Failed, Skipped, Unfinished
from bids_painpredict.outputs.runs import RunReader
from bids_painpredict.outputs.writing import plain
from bids_painpredict.parallel import run_jobs, usable_cpus
from bids_painpredict.report.files import discard_stale_report
from bids_painpredict.settings import Execution, Settings
from bids_painpredict.study import Atlas, Run
from bids_painpredict.workflows.extraction.kinds.registry import INPUT_KINDS
from bids_painpredict.workflows.extraction.one_run import fingerprint, plan_run, process_run

log = logging.getLogger(__name__)

MOST_PEOPLE_AT_ONCE = 8  # each holds a run's signals in memory

OnRun = Callable[[Run, Path], None]
Outcome = UserError | SkippedRun | None


def run_participants(
    settings: Settings, model_atlas: Atlas | None = None, on_run: OnRun | None = None
) -> None:
    """Finish and keep every sound run, and only then raise the faults of the others.

    `model_atlas` takes the place of --atlas. `on_run` gets each usable run and its output prefix.
    """
    origin = find_origin(settings, INPUT_KINDS)
    check_output_dir(settings.output_dir, origin.raw.root, origin.scans.root)
    runs = find_runs(origin, settings.selection)
    atlases = Atlases(settings.signals.atlas, model_atlas)
    if origin.kind.uses_atlas:
        atlases.check(_spaces(runs))
    describe_dataset(settings.output_dir)
    job = Job(settings, origin, atlases, on_run)
    outcomes: dict[str, Outcome] = {}
    # One file inflates on one CPU, so people go side by side. Registration has its own threads.
    at_once = min(usable_cpus(settings.execution.nprocs), MOST_PEOPLE_AT_ONCE)
    execution = Execution(at_once if origin.kind.people_side_by_side else 1)
    finished = run_jobs(Job.attempt_person, job, list(runs.items()), execution, "participants")
    for (participant, found), own in zip(runs.items(), finished, strict=True):
        outcomes |= own
        if found:
            _report(settings, participant)
        else:
            log.warning("%s has no selected run.", participant)
    _raise_faults(outcomes)


def _spaces(runs: dict[str, list[Candidates]]) -> set[str | None]:
    return {f.entities.get("space") for found in runs.values() for r in found for f in r.versions}


def _report(settings: Settings, participant: str) -> None:
    """The participant's page is made from the stored outputs, once all runs are finished."""
    if settings.execution.no_report:
        discard_stale_report(settings.output_dir, participant)
        return
    from bids_painpredict.report.participant import write_participant_report  # slow to import

    log.info("Report: %s", write_participant_report(settings.output_dir, participant))


def _vanished_runs(
    participant: str, found: list[Candidates], settings: Settings
) -> list[Candidates]:
    """Stored runs that the input no longer has. Their results must not outlive them."""
    query, present = bold_query(settings.selection), {layout.run_key(r.entities) for r in found}
    return [
        Candidates(record.entities, [])
        for record in status.read_records(settings.output_dir, participant)
        if query.matches_run(record.entities) and layout.run_key(record.entities) not in present
    ]


@dataclass(frozen=True)
class Job:
    settings: Settings
    origin: Origin
    atlases: Atlases
    on_run: OnRun | None

    def attempt_person(self, person: tuple[str, list[Candidates]]) -> dict[str, Outcome]:
        (participant, found), settings = person, self.settings
        for run in found:
            status.announce(status.run_prefix(settings.output_dir, run.entities), settings.command)
        runs = found + _vanished_runs(participant, found, settings)
        return {layout.run_name(run.entities): self.attempt(run) for run in runs}

    def attempt(self, run: Candidates) -> Outcome:
        """Bring one run's outputs up to date, or leave only the reason why it has none."""
        prefix = status.run_prefix(self.settings.output_dir, run.entities)
        with status.exclusive(prefix.parent):
            try:
                with collected_notes() as notes:
                    self._update(run, prefix, notes)
            except (UserError, SkippedRun) as error:
                return self._give_up(prefix, error)
            except MemoryError:
                advice = "Ask for more memory, or give a smaller or coarser --atlas."
                return self._give_up(prefix, DataError(f"The run does not fit in memory. {advice}"))
        return None

    def _update(self, run: Candidates, prefix: Path, notes: list[str]) -> None:
        settings, atlases = self.settings, self.atlases
        if not run.versions:
            raise SkippedRun(
                MissingInputError(f"{self.origin.scans.root} has no selected scan of this run.")
            )
        name = atlases.model_atlas.name if atlases.model_atlas else atlases.option
        source = choose_version(self.origin, run, settings.selection, name, atlases.space)
        plan = plan_run(source, atlases, settings)
        digest, record = fingerprint(plan, settings), status.read_record(prefix)
        if record.is_current(digest, settings.output_dir):
            log.info("%s: up to date.", prefix.name)
        else:
            status.clear_run(prefix)
            status.write_record(prefix, Unfinished(command=settings.command))
            entries = process_run(plan, prefix, settings)
            entries |= {"Notes": notes, "Fingerprint": digest, "Command": settings.command}
            done = msgspec.convert(plain(entries), Done)
            record = status.write_record(prefix, done)
            counts = (done.volumes, done.samples, done.rated_samples)
            log.info("%s: %d volumes, %d samples, %d rated.", prefix.name, *counts)
        for note in record.done.notes:
            log.warning("%s: %s", prefix.name, note)
        if self.on_run:
            self.on_run(RunReader(settings.output_dir).run(record), prefix)

    def _give_up(self, prefix: Path, error: UserError | SkippedRun) -> Outcome:
        kind = Skipped if isinstance(error, SkippedRun) else Failed
        outcome = kind(str(error), command=self.settings.command)
        log.warning("%s: %s. %s", prefix.name, outcome.state, error)
        try:
            status.clear_run(prefix)
            status.write_record(prefix, outcome)
        except UserError as output_error:
            return output_error
        # The traceback would keep the run's arrays alive.
        return error.with_traceback(None)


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
