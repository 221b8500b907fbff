"""Which run of the raw dataset a denoised scan belongs to, where its name does not tell."""

from collections.abc import Sequence
from dataclasses import replace

from bids_painpredict.inputs import layout
from bids_painpredict.inputs.layout import BidsFile, Entities

# giga_connectome leaves these out of its names.
OMITTED = ("acq", "ce", "rec", "dir")


def acquired_runs(raw_files: Sequence[BidsFile]) -> list[Entities]:
    """One person's runs, as the raw images show them, or else the events."""
    runs: dict[tuple[str, ...], Entities] = {}
    for suffix in ("bold", "events"):
        tasks = {(run.get("ses"), run["task"]) for run in runs.values()}
        for file in raw_files:
            entities = layout.run_entities(file.entities)
            is_run = file.suffix == suffix and file.extension != ".json" and "task" in entities
            if is_run and (entities.get("ses"), entities["task"]) not in tasks:
                runs[layout.run_key(entities)] = entities
    return list(runs.values())


def runs_named_by(scan: Entities, acquired: Sequence[Entities]) -> list[Entities]:
    """The run of this very name, or else all those of which the name tells only a part."""
    fitting = [run for run in acquired if layout.applies_to(layout.run_entities(scan), run)]
    return [run for run in fitting if layout.run_key(run) == layout.run_key(scan)] or fitting


def is_joined(file: BidsFile, scans: Sequence[BidsFile], raw_files: Sequence[BidsFile]) -> bool:
    """XCP-D also writes a task's runs end to end, under their name without run- or dir-."""
    own, key = layout.run_entities(file.entities), layout.run_key(file.entities)
    parts = [
        scan
        for scan in scans
        if layout.run_key(scan.entities) != key and layout.applies_to(own, scan.entities)
    ]
    # Events that name no run are inherited by the numbered ones, so they show no run of their own.
    numbered = "run" not in own and any("run" in part.entities for part in parts)
    signs = ("bold",) if numbered else ("bold", "events")
    return bool(parts) and not any(
        raw.suffix in signs and raw.extension != ".json" and layout.run_key(raw.entities) == key
        for raw in raw_files
    )


def with_full_name(file: BidsFile, acquired: Sequence[Entities]) -> BidsFile:
    """The file with the entities of the one run that it can be."""
    runs = runs_named_by(file.entities, acquired)
    if len(runs) > 1:  # reconstructions share their clock and their ratings
        runs = [{key: label for key, label in run.items() if key != "rec"} for run in runs]
    if len(set(map(layout.run_key, runs))) != 1:
        return file
    return replace(file, entities={**runs[0], **file.entities})


def rival_runs(file: BidsFile, acquired: Sequence[Entities]) -> list[str]:
    """The runs between which even the full name cannot decide."""
    runs = runs_named_by(file.entities, acquired)
    names = {layout.run_name({k: v for k, v in run.items() if k != "rec"}) for run in runs}
    return sorted(names) if len(names) > 1 else []
