"""Making a run only to look at it."""

from pathlib import Path

from bids_painpredict.notes import collected_notes
from bids_painpredict.outputs.run_update import updating
from bids_painpredict.outputs.runs import RunReader
from bids_painpredict.study import Run
from bids_painpredict.workflows.extraction.work import FoundRun


def trial_run(output_dir: Path, run: FoundRun) -> Run:
    """Nothing is stored, so its voxels cannot be read."""
    with updating(output_dir, run.entities) as update, collected_notes():
        record = update.describe(run.plan().process(update.prefix))
        return RunReader(update.stage.root).run(record)
