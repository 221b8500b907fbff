"""One OUTPUT_DIR holds one study. A second would replace some runs, and mix with the rest."""

import filecmp
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from bids_painpredict.errors import SkippedRun, UsageError, UserError
from bids_painpredict.inputs import layout
from bids_painpredict.notes import collected_notes
from bids_painpredict.outputs.provenance import Fate, VisibleDataset
from bids_painpredict.outputs.runs import RunReader
from bids_painpredict.outputs.status import Record, read_records, run_file
from bids_painpredict.study import Run
from bids_painpredict.workflows.extraction.trial import trial_run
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
            "this input, nor was any other run. Nothing was changed. Give each "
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
    for record in _finished(output_dir):
        if not run_file(record.prefix, "desc-prediction_timeseries.tsv").exists():
            with suppress(UserError):
                yield reader.run(record).digest


def _verdicts(
    output_dir: Path, dataset: VisibleDataset, found: Input
) -> Iterator[tuple[Record, bool]]:
    runs = {layout.run_key(run.entities): run for own in found.runs.values() for run in own}
    format_1 = []
    for record in _finished(output_dir, first=found.runs):
        run, is_same = runs.get(layout.run_key(record.entities)), None
        if not record.done.provenance:
            format_1 += [(record, run)] if run else []
        elif not found.is_listed:
            is_same = _came_from(record, dataset)
        elif run:
            with suppress(UserError, SkippedRun):
                is_same = _lists_the_same(record, run, dataset)
        if is_same is not None:
            yield record, is_same
    for record, run in format_1[:MOST_TRIAL_RUNS]:
        with suppress(UserError, SkippedRun, MemoryError):
            yield record, _comes_out_alike(output_dir, record, run)


def _finished(output_dir: Path, first: Collection[str] = ()) -> Iterator[Record]:
    for participant in sorted(
        layout.Dataset(output_dir).participants(), key=lambda p: p not in first
    ):
        with suppress(UserError):
            yield from (r for r in read_records(output_dir, participant) if r.has_results)


def _lists_the_same(record: Record, run: FoundRun, dataset: VisibleDataset) -> bool:
    with collected_notes():
        then, now = record.provenance, dataset.describe(record.participant, run.plan().inputs)
    digests = {file.digest for file in then.files} - {None}
    images = [f for f in now.files if f.role != "ratings" and not f.path.endswith(".hdr")]
    shares_image = any(file.digest in digests for file in images)
    # The very same table, in the same place, may list images that were estimated again.
    same_table = any(file in then.files for file in now.files if file.role == "ratings")
    return shares_image or (same_table and now.location == then.location)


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
    new = trial_run(output_dir, run)
    return _ratings_agree(old, new) or _signals_agree(old, new)


def _ratings_agree(old: Run, new: Run) -> bool:
    first, second = (
        run.samples.reindex(columns=["onset", "rating"]).dropna().round(3) for run in (old, new)
    )
    return len(first.merge(second)) > 0.8 * len(first) > 0


def _signals_agree(old: Run, new: Run) -> bool:
    """Changes from one volume to the next are mostly a scan's own noise, whatever the task."""
    if len(old.regions) != len(new.regions):
        return False
    first, second = (np.diff(np.nanmean(run.regions, axis=1)) for run in (old, new))
    return bool(first @ second > 0.7 * np.linalg.norm(first) * np.linalg.norm(second))
