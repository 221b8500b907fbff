"""The scans of a BIDS dataset, as the participant level's input."""

from functools import partial

from bids_painpredict.errors import MissingInputError, SkippedRun
from bids_painpredict.inputs.scans.atlases import Atlases
from bids_painpredict.inputs.scans.discovery import Candidates, choose_version, find_runs
from bids_painpredict.inputs.scans.origins import find_origin
from bids_painpredict.outputs.description import check_output_dir
from bids_painpredict.settings import Settings
from bids_painpredict.study import Atlas
from bids_painpredict.workflows.extraction.kinds.registry import INPUT_KINDS
from bids_painpredict.workflows.extraction.one_run import (
    fingerprint,
    inputs_of,
    plan_run,
    process_run,
)
from bids_painpredict.workflows.extraction.work import FoundRun, Input, Work


def find_scans(settings: Settings, model_atlas: Atlas | None) -> Input:
    origin = find_origin(settings, INPUT_KINDS)
    check_output_dir(settings.output_dir, origin.raw.root, origin.scans.root)
    runs = find_runs(origin, settings.selection)
    atlases = Atlases(settings.signals.atlas, model_atlas)
    if origin.kind.uses_atlas:
        atlases.check(_spaces(runs))

    def plan(run: Candidates) -> Work:
        if not run.versions:
            raise SkippedRun(
                MissingInputError(f"{origin.scans.root} has no selected scan of this run.")
            )
        name = model_atlas.name if model_atlas else atlases.option
        source = choose_version(origin, run, settings.selection, name, atlases.space)
        planned = plan_run(source, atlases, settings)
        process = partial(process_run, planned, settings=settings)
        return Work(fingerprint(planned, settings), inputs_of(planned), process)

    return Input(
        origin.kind.name,
        None if origin.scans.root == origin.raw.root else origin.scans.root,
        {
            participant: [
                FoundRun(run.entities, partial(plan, run), [file.path for file in run.versions])
                for run in found
            ]
            for participant, found in runs.items()
        },
        origin.kind.people_side_by_side,
    )


def _spaces(runs: dict[str, list[Candidates]]) -> set[str | None]:
    return {f.entities.get("space") for found in runs.values() for r in found for f in r.versions}
