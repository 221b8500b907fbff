"""Whether a saved model has learnt from a person. Only their scans' content can tell.

The scan that trained it may be one that is neither selected nor stored, so the input is searched.
"""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from bids_painpredict.designs.registry import DESIGNS
from bids_painpredict.errors import SkippedRun, UserError
from bids_painpredict.inputs.reading import read_json
from bids_painpredict.inputs.scans.digest import is_opening_digest, opening_digest
from bids_painpredict.notes import quiet_logs
from bids_painpredict.outputs.model_files import SavedModel
from bids_painpredict.outputs.pool import SEPARATOR, pooled_folders
from bids_painpredict.outputs.runs import RunReader
from bids_painpredict.outputs.status import read_records, run_file
from bids_painpredict.settings import Settings
from bids_painpredict.study import Run
from bids_painpredict.workflows.extraction.trial import trial_run
from bids_painpredict.workflows.extraction.work import FoundRun, Input
from bids_painpredict.workflows.participant import find_input

# In the sidecar of a run's predictions, for a group level that cannot see the input.
SHARED_KEY = "SharedWithTraining"


def shared_with_training(saved: SavedModel, settings: Settings) -> dict[str, set[str]]:
    """For each selected person of the input, the digests that they share with the training data."""
    search = _Search.of(saved, settings)
    return {person: search.digests_of(person) & search.trained for person in search.people}


def known_people(saved: SavedModel, settings: Settings, runs: Sequence[Run]) -> set[str]:
    """The owners of `runs` of whom any run, selected or not, trained the model."""
    search, folders, known = _Search.of(saved, settings), pooled_folders(settings), set()
    for person in {run.participant for run in runs}:
        study, _, label = person.rpartition(SEPARATOR)
        folder = folders.get(study, settings.output_dir)
        stored = stored_digests(folder, label)
        if stored.isdisjoint(search.trained) and folder == settings.output_dir:
            found = search.digests_of(label, stored)
            # Under the same label, BIDS_DIR may hold somebody else.
            stored |= found if found & stored else set()
        if stored & search.trained:
            known.add(person)
    return known


def stored_digests(output_dir: Path, person: str) -> set[str]:
    digests, reader = set(), RunReader(output_dir)
    for record in read_records(output_dir, person):
        with suppress(UserError):
            if record.is_done:
                digests |= reader.run(record).identities
                sidecar = read_json(run_file(record.prefix, "desc-prediction_timeseries.json"))
                digests.update(sidecar.get(SHARED_KEY, ()))
    return digests


@dataclass(frozen=True)
class _Search:
    trained: set[str]
    everything: Input | None  # None where the input cannot be seen
    output_dir: Path

    @classmethod
    def of(cls, saved: SavedModel, settings: Settings) -> "_Search":
        return cls(set(saved.training_runs), _all_runs(saved, settings), settings.output_dir)

    @property
    def people(self) -> Collection[str]:
        return self.everything.runs if self.everything else ()

    def digests_of(self, person: str, stored: Collection[str] = ()) -> set[str]:
        runs = self.everything.runs.get(person, ()) if self.everything else ()
        if _has_openings(self.trained) and (not stored or _has_openings(stored)):
            return set(_openings(runs))
        # Images, and all that format 1 stored, are known only once they are read whole.
        if len(runs) == 1 and runs[0].files:
            return set()  # this is the very run that is being predicted
        digests = set()
        for run in runs:
            with suppress(UserError, SkippedRun):
                digests |= trial_run(self.output_dir, run).identities
        return digests


def _has_openings(digests: Collection[str]) -> bool:
    return any(map(is_opening_digest, digests))


def _openings(runs: Sequence[FoundRun]) -> Iterator[str]:
    for path in (path for run in runs for path in run.files):
        with suppress(UserError):
            yield opening_digest(path)


def _all_runs(saved: SavedModel, settings: Settings) -> Input | None:
    """The selected people's runs, of any session, task or condition."""
    if not DESIGNS[saved.design].has_time_series:  # of images, a filter leaves whole files out
        settings = replace(settings, ratings=replace(settings.ratings, stimulus_events=()))
    wider = replace(settings.selection, session_label=(), task=None, max_fd=None)
    atlas = None if saved.personal_atlases else saved.atlas
    # The filter file may be what tells two derivatives apart.
    for selection in (replace(wider, bids_filter_file=None), wider):
        # What there is to say about the input is said when the selected runs are read.
        with suppress(UserError), quiet_logs("bids_painpredict"):
            return find_input(replace(settings, selection=selection), atlas)
    return None
