"""Whether a saved model has learnt from a person. Only their scans' content can tell."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from bids_painpredict.errors import UserError
from bids_painpredict.outputs.model_files import SavedModel
from bids_painpredict.outputs.runs import RunReader
from bids_painpredict.outputs.status import read_records
from bids_painpredict.settings import Settings
from bids_painpredict.study import Run


def known_people(saved: SavedModel, settings: Settings, runs: Sequence[Run]) -> set[str]:
    """The owners of `runs` of whom any run, selected or not, trained the model."""
    trained = set(saved.training_runs)
    known = {run.participant for run in runs if run.identities & trained}
    others = {run.participant for run in runs} - known
    return known | {
        person
        for person in others
        if any(run.identities & trained for run in _stored_runs(settings, person))
    }


def _stored_runs(settings: Settings, person: str) -> Iterator[Run]:
    reader = RunReader(settings.output_dir)
    for record in read_records(settings.output_dir, person):
        with suppress(UserError):
            if record.is_done:
                yield reader.run(record)
