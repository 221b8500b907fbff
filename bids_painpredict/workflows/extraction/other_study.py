"""One OUTPUT_DIR holds one study. A second would replace some runs, and mix with the rest."""

import filecmp
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

import numpy as np

from bids_painpredict.errors import UsageError, UserError
from bids_painpredict.inputs import layout
from bids_painpredict.inputs.ratings.events import SkippedRun
from bids_painpredict.notes import collected_notes
from bids_painpredict.outputs.provenance import Fate, VisibleDataset
from bids_painpredict.outputs.run_update import updating
from bids_painpredict.outputs.runs import RunReader
from bids_painpredict.outputs.status import Record, read_records, run_file
from bids_painpredict.study import Run
from bids_painpredict.workflows.extraction.work import FoundRun, Input

MOST_TRIAL_RUNS = 3


def refuse_other_study(output_dir: Path, dataset: VisibleDataset, found: Input) -> None:
    """One stored run that came from this dataset is proof enough."""
    stranger = None
    for record, is_same in _verdicts(output_dir, dataset, found):
        if is_same:
            return
        stranger = stranger or record
    if stranger:
        raise UsageError(
            f"{output_dir} holds another study: {stranger.prefix.name} there was not made from "
            f"the files in {dataset.root}, nor was any other run. Nothing was changed. Give each "
            "study its own OUTPUT_DIR, and join them at the group level with --pool."
        )


def refuse_training_folder(output_dir: Path, model: Path, training_runs: Collection[str]) -> None:
    """Runs that are made for a saved model must not join or replace those that it learnt from."""
    copies = (
        filecmp.cmp(path, model, False)
        for path in output_dir.glob("group/*_model.npz")
        if path.is_file()
    )
    if any(copies) or any(digest in training_runs for digest in _own_digests(output_dir)):
        raise UsageError(
            f"{model.name} was trained on the runs in {output_dir}, which --apply-model would "
            "replace or mix with others. Nothing was changed. Give a new OUTPUT_DIR."
        )


def _own_digests(output_dir: Path) -> Iterator[str]:
    """Of the runs in a folder where an analysis was made, less those made for a saved model."""
    if not any(output_dir.glob("group/*_analysis.json")):
        return
    reader = RunReader(output_dir)
    for participant in layout.Dataset(output_dir).participants():
        with suppress(UserError):
            for record in read_records(output_dir, participant):
                predicted = run_file(record.prefix, "desc-prediction_timeseries.tsv").exists()
                if record.has_results and not predicted:
                    yield reader.run(record).digest


def _verdicts(
    output_dir: Path, dataset: VisibleDataset, found: Input
) -> Iterator[tuple[Record, bool]]:
    people = sorted(layout.Dataset(output_dir).participants(), key=lambda p: p not in found.runs)
    format_1 = {}
    for participant in people:
        with suppress(UserError):
            for record in read_records(output_dir, participant):
                if record.has_results and not record.done.provenance:
                    format_1[layout.run_key(record.entities)] = record
                elif record.has_results and (is_same := _came_from(record, dataset)) is not None:
                    yield record, is_same
    runs = (run for runs in found.runs.values() for run in runs)
    pairs = (
        (format_1[key], run) for run in runs if (key := layout.run_key(run.entities)) in format_1
    )
    for record, run in islice(pairs, MOST_TRIAL_RUNS):
        with suppress(UserError, SkippedRun, MemoryError):
            yield record, _comes_out_alike(output_dir, record, run)


def _came_from(record: Record, dataset: VisibleDataset) -> bool | None:
    """None where the files do not tell. In a container every dataset has the same path."""
    origin = record.provenance
    scan, ratings = dataset.fate_of(origin, "scan"), dataset.fate_of(origin, "ratings")
    in_place = dataset.location == origin.location
    if scan is Fate.SAME:
        return True
    if ratings is Fate.CHANGED or not dataset.has_name_of(origin):
        return False
    if scan is Fate.CHANGED:
        return in_place  # preprocessed again
    if ratings is Fate.SAME:
        return True
    has_other_runs = record.participant in dataset.people and Fate.MISSING in (scan, ratings)
    return False if has_other_runs and not in_place else None


def _comes_out_alike(output_dir: Path, record: Record, run: FoundRun) -> bool:
    """Format 1 knows no input by content, so the run is made again, aside, and compared."""
    old = RunReader(output_dir).run(record)
    with updating(output_dir, run.entities) as update, collected_notes():
        trial = update.describe(run.plan().process(update.prefix) | {"Fingerprint": ""})
        new = RunReader(update.stage.root).run(trial)
    return _ratings_agree(old, new) or _signals_agree(old, new)


def _ratings_agree(old: Run, new: Run) -> bool:
    first, second = (run.samples[["onset", "rating"]].dropna().round(3) for run in (old, new))
    return len(first.merge(second)) > 0.8 * len(first) > 0


def _signals_agree(old: Run, new: Run) -> bool:
    """Changes from one volume to the next are mostly a scan's own noise, whatever the task."""
    if len(old.regions) != len(new.regions):
        return False
    first, second = (np.diff(np.nanmean(run.regions, axis=1)) for run in (old, new))
    return bool(first @ second > 0.7 * np.linalg.norm(first) * np.linalg.norm(second))
