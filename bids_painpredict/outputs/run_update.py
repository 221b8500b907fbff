"""Changing what is stored for one run. Nothing but a whole new result replaces a finished one."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from bids_painpredict.errors import UserError
from bids_painpredict.inputs import layout
from bids_painpredict.inputs.layout import Entities, participant_of
from bids_painpredict.outputs import status
from bids_painpredict.outputs.file_lists import page_files
from bids_painpredict.outputs.integrity import checksum
from bids_painpredict.outputs.locks import locked
from bids_painpredict.outputs.run_status import AnyStatus, Done, Refusal, Unfinished
from bids_painpredict.outputs.runs import RunReader
from bids_painpredict.outputs.staging import Stage, staging
from bids_painpredict.outputs.status import Record, run_file
from bids_painpredict.outputs.writing import plain, write_json

# A saved model adds these to a run that may be finished already.
PREDICTIONS = tuple(
    f"desc-prediction_{suffix}.{extension}"
    for suffix in ("timeseries", "metrics")
    for extension in ("tsv", "json")
)


class RunUpdate:
    def __init__(self, output_dir: Path, entities: Entities, stage: Stage) -> None:
        self.output_dir, self.stage = output_dir, stage
        self.participant = participant_of(entities)
        self.prefix = status.run_prefix(stage.root, entities)  # where to write the new files
        final = status.run_prefix(output_dir, entities)
        # The dataset may have respelled run-1 as run-01.
        self._stored = [
            record
            for record in status.read_records(output_dir, self.participant)
            if layout.run_key(record.entities) == layout.run_key(entities)
        ]
        finished = (record for record in self._stored if record.has_results)
        self.old = next(finished, None) or status.read_record(final)

    @property
    def is_new(self) -> bool:
        return not self._stored

    def damage(self) -> str | None:
        """The name of a file of the finished run that is not as it was written."""
        old, done = self.old, self.old.done
        broken = [run_file(old.prefix, end).name for end in done.files if not old.is_intact(end)]
        broken += [name for name in done.shared_files if not (self.output_dir / name).is_file()]
        try:
            RunReader(self.output_dir).atlas(old)
        except UserError:
            broken.append(done.atlas)
        return next(iter(broken), None)

    def describe(self, done: Done) -> Record:
        """The record of the new result: `done`, and the files that have been written."""
        start = f"{self.prefix.relative_to(self.stage.root)}_"
        names = [str(name) for name in self.stage.files()]
        own = [name.removeprefix(start) for name in names if name.startswith(start)]
        done = msgspec.structs.replace(
            done,
            files=(*own, "status.json"),
            checksums={ending: checksum(run_file(self.prefix, ending)) for ending in own},
            shared_files=tuple(name for name in names if not name.startswith(start)),
        )
        # As it will be read back: checked, and with None for a number that is not finite.
        return Record(self.prefix, msgspec.convert(plain(done), Done))

    def replace(self, new: AnyStatus) -> None:
        """Swap in what has been written, for all that the older record lists."""
        status.write_record(self.prefix, new)
        older = [path for record in self._stored for path in _files_of(record)]
        self._commit(older)

    def amend(self, new: AnyStatus) -> None:
        """Change the record, and keep the files."""
        status.write_record(self._staged(self.old.prefix), new)
        self._commit([])

    def confirm(self, amended: Done | None) -> None:
        """The finished run stands. Any predictions that have been written replace the older."""
        older = [status.refusal_file(self.old.prefix)]
        if predicted := self.stage.files():
            older += [run_file(self.old.prefix, ending) for ending in PREDICTIONS]
        if amended:
            status.write_record(self._staged(self.old.prefix), amended)
        if predicted:
            self._commit(older)
        elif amended or self.old.refusal:
            self.stage.commit(older)

    def note_refusal(self, refusal: Refusal) -> None:
        write_json(self._staged(status.refusal_file(self.old.prefix)), refusal)
        self.stage.commit()

    def _staged(self, path: Path) -> Path:
        return self.stage.root / path.relative_to(self.output_dir)

    def _commit(self, older: Iterable[Path]) -> None:
        """Waits for the group level to finish reading. The page that shows the older run goes."""
        with locked(self.output_dir / self.participant), locked(self.output_dir):
            page = page_files(self.output_dir, self.participant).files()
            self.stage.commit([*older, *page, self.output_dir / f"{self.participant}.html"])


def _files_of(record: Record) -> list[Path]:
    endings = ["status.json", *PREDICTIONS, *(record.done.files if record.has_results else ())]
    files = [run_file(record.prefix, ending) for ending in endings if "/" not in ending]
    # Format 1 wrote in place, and a killed job left its half-written file.
    leftovers = record.prefix.parent.glob(f".partial-{'[0-9a-f]' * 32}*")
    return [*files, status.refusal_file(record.prefix), *leftovers]


@contextmanager
def updating(output_dir: Path, entities: Entities) -> Iterator[RunUpdate]:
    with staging(output_dir, layout.run_name(entities)) as stage:
        yield RunUpdate(output_dir, entities, stage)


def announce(output_dir: Path, entities: Entities, command: tuple[str, ...]) -> None:
    """Record a run as still to do, so that the group level names it if this job is killed."""
    if run_file(status.run_prefix(output_dir, entities), "status.json").is_file():
        return
    with suppress(UserError), updating(output_dir, entities) as update:
        if update.is_new:
            status.write_record(update.prefix, Unfinished(command=command))
            update.stage.commit()
