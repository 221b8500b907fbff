"""Bringing one run's stored result up to date, and what becomes of it when that fails."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import msgspec

from bids_painpredict.errors import (
    MissingInputError,
    NothingSelectedError,
    OutOfMemoryError,
    OutputCreationError,
    OutputWriteError,
    SkippedRun,
    UserError,
)
from bids_painpredict.inputs import layout
from bids_painpredict.notes import collected_notes
from bids_painpredict.outputs.provenance import VisibleDataset
from bids_painpredict.outputs.run_status import (
    Damaged,
    Failed,
    Outdated,
    Provenance,
    Refusal,
    Skipped,
)
from bids_painpredict.outputs.run_update import RunUpdate, updating
from bids_painpredict.outputs.runs import RunReader
from bids_painpredict.outputs.status import Record
from bids_painpredict.settings import Settings
from bids_painpredict.study import Run
from bids_painpredict.study.arrays import short_digest
from bids_painpredict.workflows.extraction.work import FoundRun, Input, Work

log = logging.getLogger(__name__)

OnRun = Callable[[Run, Path], None]
Outcome = UserError | SkippedRun | None
# These say nothing about the run itself.
PASSING_FAULTS = (MissingInputError, OutOfMemoryError, OutputCreationError, OutputWriteError)


def _is_news(status: Skipped | Failed, old: Record) -> bool:
    """A damaged record stays so until it is repaired, since its arrays may be sound."""
    return not isinstance(old.status, Damaged) and status.reason != old.fault


@dataclass(frozen=True)
class Attempts:
    settings: Settings
    dataset: VisibleDataset
    found: Input
    on_run: OnRun | None

    @cached_property
    def request(self) -> str:
        settings = self.settings
        options = settings.ratings, settings.signals, settings.target, settings.selection.space
        return short_digest(repr(options).encode())

    def attempt(self, run: FoundRun) -> Outcome:
        name = layout.run_name(run.entities)
        try:
            with updating(self.settings.output_dir, run.entities) as update:
                self._update(run, update)
            return None
        except (UserError, SkippedRun) as error:
            # The traceback would keep the run's arrays alive.
            fault = error.with_traceback(None)
        except MemoryError:
            fault = OutOfMemoryError(
                "The run does not fit in memory. Ask for more, or give a coarser --atlas."
            )
        outcome = Skipped if isinstance(fault, SkippedRun) else Failed
        status = outcome(str(fault), command=self.settings.command)
        log.warning("%s: %s. %s", name, status.state, fault)
        try:
            with updating(self.settings.output_dir, run.entities) as update:
                if update.old.has_results:
                    self._keep(update, fault.reason if isinstance(fault, SkippedRun) else fault)
                elif _is_news(status, update.old):
                    update.replace(status)
        except (OutputCreationError, OutputWriteError) as output_error:
            return output_error
        except UserError:  # a later release's record, which the first fault has named
            pass
        return fault

    def _update(self, run: FoundRun, update: RunUpdate) -> None:
        name, old = update.prefix.name, update.old
        with collected_notes() as notes:
            work = run.plan()
            provenance = self.dataset.describe(update.participant, work.inputs)
            if self._is_current(update, work):
                log.info("%s: up to date.", name)
                self._confirm(update, provenance)
                done = old.done
            else:
                done = msgspec.structs.replace(
                    work.process(update.prefix),
                    notes=tuple(notes),
                    fingerprint=work.fingerprint,
                    request=self.request,
                    provenance=provenance,
                    command=self.settings.command,
                )
                new = update.describe(done)
                self._predict(new, update.stage.root, update)
                update.replace(new.done)
                counts = f"{done.volumes} volumes, {done.samples} samples"
                if self.settings.target.predicts_ratings:
                    counts += f", {done.rated_samples} rated"
                log.info("%s: %s.", name, counts)
        for note in done.notes:
            log.warning("%s: %s", name, note)

    def _is_current(self, update: RunUpdate, work: Work) -> bool:
        old = update.old
        if isinstance(old.status, Damaged):
            log.warning("%s: its status.json is damaged, so it is made again.", old.prefix.name)
        if not old.is_done or old.done.fingerprint != work.fingerprint or not old.done.checksums:
            return False
        if file := update.damage():
            log.warning("%s: %s is missing or damaged, so it is made again.", old.prefix.name, file)
        return not file

    def _confirm(self, update: RunUpdate, now: Provenance) -> None:
        """An edit that changes no result must not be taken later for one that does."""
        old, then = update.old, update.old.provenance
        self._predict(old, update.output_dir, update)
        edited = (now.dataset, now.files) != (then.dataset, then.files)
        joined = now.companions and not set(then.companions) & set(self.dataset.people)
        amended = msgspec.structs.replace(old.done, provenance=now) if edited or joined else None
        update.confirm(amended)

    def _predict(self, record: Record, root: Path, update: RunUpdate) -> None:
        if self.on_run:
            self.on_run(RunReader(root).run(record), update.prefix)

    def _keep(self, update: RunUpdate, fault: UserError) -> None:
        """A wrong option or absent content costs no result. A changed input disqualifies it."""
        old = update.old
        if reason := self._why_outdated(old, fault):
            log.warning("%s: its older files are kept, but left out of analyses.", old.prefix.name)
            if old.is_done:
                update.amend(Outdated(**msgspec.structs.asdict(old.done), reason=reason))
            return
        log.warning("%s: its earlier result is kept.", old.prefix.name)
        if not isinstance(fault, PASSING_FAULTS):
            update.note_refusal(Refusal(self.request, str(fault)))

    def _why_outdated(self, old: Record, fault: UserError) -> str | None:
        if isinstance(fault, NothingSelectedError):
            return str(fault)
        if self.dataset.has_dropped(old.provenance, old.participant):
            return f"{old.participant} has left the dataset."
        if old.done.input != self.found.kind:
            return None
        if altered := self.dataset.altered_file(old.provenance, old.participant):
            return f"{altered} {fault}"
        # Format 1 knows no input by content, but the same command once worked.
        repeated = not old.done.provenance and old.done.command[1:] == self.settings.command[1:]
        return str(fault) if repeated and not isinstance(fault, PASSING_FAULTS) else None
