"""Stored runs must agree with each other, and with the options that the group level is given."""

import logging
import re
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from bids_painpredict.errors import DataError
from bids_painpredict.inputs.reading import listed
from bids_painpredict.outputs import migrations
from bids_painpredict.outputs.identity import VisibleDataset
from bids_painpredict.outputs.runs import RunReader
from bids_painpredict.outputs.status import Record, read_record
from bids_painpredict.settings import Ratings, Signals, flag
from bids_painpredict.study import Atlas, Run, Study

log = logging.getLogger(__name__)

REDO = "Run the participant level again with one set of options, or use another OUTPUT_DIR."
WHITENING = "the method of --denoise motion-whitened"
STATUS_ENDING = "_status.json"
DIGEST = re.compile(rb'"([0-9a-f]{16})"')


def contradictions(asked: Mapping[str, Any], stored: Mapping[str, Any]) -> list[str]:
    """A phrase for each option that was asked for, and that the runs were not made with."""
    return [
        f"{flag(name)} {_shown(asked[name])} (they have {_shown(stored[name])})"
        for name in stored
        if asked.get(name, "auto") != "auto"
        and (name, stored[name]) not in (("rating_column", None), ("design", "auto"))
        and _comparable(name, asked[name]) != _comparable(name, stored[name])
    ]


def refuse_mixtures(records: list[Record], reader: RunReader) -> None:
    options = {record.prefix: record.done.options for record in records}

    def setting(name: str) -> Callable[[Record], Hashable]:
        return lambda record: _comparable(name, options[record.prefix][name])

    def grid(record: Record) -> str:
        atlas = reader.atlas(record)
        key = _atlas_key(atlas, record.done.personal_atlas)
        if record.done.personal_atlas:
            return key
        space = f" in space {atlas.space}" if atlas.has_voxels else ""
        return f"{atlas.name}{space}, with {key}"

    compared_below = ("rating_column", "design", "fixed_weights")
    names = [name for name in records[0].done.options if name not in compared_below]
    faults = [_difference(flag(name), records, setting(name)) for name in names]
    faults.append(_difference("--design", records, lambda record: record.done.design))
    faults.append(_difference("the atlas", records, grid))
    faults += [_mixed_registrations(records), _mixed_whitening(records)]
    rated = [record for record in records if setting("rating_column")(record)]
    columns = _difference("--rating-column", rated, setting("rating_column"))
    if columns and not any(record.done.rating_column_given for record in rated):
        log.warning("The runs' ratings come from columns of different names. %s", columns)
    else:
        faults.append(columns)
    if any(faults):
        raise DataError(
            "The participant outputs were made with different settings.\n"
            + "\n".join([*filter(None, faults), REDO])
        )


def _mixed_registrations(records: Sequence[Record]) -> str:
    """A warp moves the regions by millimetres. Only a run with no T1w may do without it."""
    raw = [(record, entry) for record in records if (entry := record.done.registration)]
    if doubtful := [record.participant for record, entry in raw if entry.doubtful]:
        names = listed(dict.fromkeys(doubtful))
        log.warning("The registration is doubtful for %s. Look at their reports.", names)
    without_t1w = [record.participant for record, entry in raw if not entry.t1w]
    if without_t1w and any(entry.method == "nonlinear" for _, entry in raw):
        log.warning(
            "With no T1w, the registration is only affine for %s, and nonlinear for the others.",
            listed(dict.fromkeys(without_t1w)),
        )
    methods = {id(record): entry.method for record, entry in raw}
    with_t1w = [record for record, entry in raw if entry.t1w]
    return _difference("the registration", with_t1w, lambda record: methods[id(record)])


def _mixed_whitening(records: Sequence[Record]) -> str:
    """Another weighting of the frequencies leaves another drift."""
    whitened = [record for record in records if record.done.is_whitened]

    def method(record: Record) -> str:
        return migrations.FIXED_WEIGHTS if record.done.signals.fixed_weights else "this release's"

    return _difference(WHITENING, whitened, method)


def refuse_unlike_studies(studies: Mapping[str, tuple[Study, Ratings, Signals]]) -> None:
    """Pooled studies may differ in how their ratings are read, but not in how signals are made."""
    ways: dict[str, dict[Hashable, list[str]]] = {}
    for name, (study, ratings, signals) in studies.items():
        options = asdict(signals) | {"lag": ratings.lag, "design": study.design}
        options["atlas"] = _atlas_key(study.atlas, study.has_personal_atlases)
        for option, value in options.items():
            title = WHITENING if option == "fixed_weights" else flag(option)
            ways.setdefault(title, {}).setdefault(value, []).append(name)
    if faults := [_sides(option, sides) for option, sides in ways.items() if len(sides) > 1]:
        fix = "Run the participant level of every study with the same options."
        raise DataError("\n".join(["These studies cannot be pooled.", *faults, fix]))


def _atlas_key(atlas: Atlas, personal: bool) -> str:
    """Equal for atlases whose signals can be compared, whatever their files are called."""
    if personal:
        return f"personal atlases of {listed(atlas.regions, len(atlas.regions))}"
    if not atlas.has_voxels:
        return f"the parcels {listed(sorted(atlas.regions), len(atlas.regions))}"
    return f"the grid {atlas.digest[:12]} of {len(atlas.regions)} regions"


def _difference(what: str, records: Sequence[Record], value: Callable[[Record], Hashable]) -> str:
    people: dict[Hashable, dict[str, None]] = {}
    for record in records:
        people.setdefault(value(record), {})[record.participant] = None
    return _sides(what, people) if len(people) > 1 else ""


def _sides(what: str, holders: Mapping[Hashable, Iterable[str]]) -> str:
    sides = [f"{_shown(key)[:200]} for {listed(names, 5)}" for key, names in holders.items()]
    return f"{what} differs: {'; '.join(sides[:6])}."


def _comparable(name: str, value: Any) -> Hashable:
    if isinstance(value, list | tuple):
        return tuple(sorted(text.casefold() for text in value))
    if name == "atlas":
        return atlas_label(value)
    return value.casefold() if isinstance(value, str) else value


def atlas_label(option: str | None) -> str | None:
    """What --atlas is recorded as: a name, never a path of this machine."""
    return None if option in (None, "Pain40") else Path(str(option)).name


def _shown(value: Any) -> str:
    if isinstance(value, tuple):
        value = " ".join(value) or None
    return (
        "the default" if value is None else f"{value:g}" if isinstance(value, float) else str(value)
    )


def refuse_duplicate_runs(records: Sequence[Record], runs: Sequence[Run]) -> None:
    """One scan filed under two people would put a held-out person among the training data."""
    pairs = zip(records, runs, strict=True)
    _refuse_twins(
        (key, record) for record, run in pairs for key in record.identity.scans or [run.digest]
    )


def refuse_stored_duplicates(
    output_dir: Path, prefixes: Iterable[Path], dataset: VisibleDataset
) -> None:
    """Compare runs with all that are stored. Of two jobs of an array, the later sees both."""
    new = [record for record in map(read_record, prefixes) if record.is_done]
    keys = {key.encode() for record in new for key in record.identity.scans}
    seen, others = {record.prefix for record in new}, []
    for folder in ("sub-*/func", "sub-*/ses-*/func"):
        for path in output_dir.glob(f"{folder}/*{STATUS_ENDING}"):
            prefix = path.with_name(path.name.removesuffix(STATUS_ENDING))
            # Searching the text spares each job the parsing of a whole study's records.
            with suppress(OSError):
                if prefix not in seen and keys.intersection(DIGEST.findall(path.read_bytes())):
                    others.append(read_record(prefix))
    others = [run for run in others if run.is_done and not run.identity.has_lost_scan(dataset)]
    _refuse_twins(
        (key, record)
        for record in new + others
        for key in record.identity.scans
        if key.encode() in keys
    )


def _refuse_twins(scans: Iterable[tuple[str, Record]]) -> None:
    holders: dict[str, dict[str, str]] = {}
    for key, record in scans:
        holders.setdefault(key, {})[record.prefix.name] = record.participant
    twins = {tuple(sorted(runs)): set(runs.values()) for runs in holders.values() if len(runs) > 1}
    if shared := [" = ".join(runs) for runs, people in twins.items() if len(people) > 1]:
        raise DataError(
            f"The same scan is filed under different people: {listed(shared, 6)}. Correct the "
            "files and run the participant level on these people again, or remove the wrong "
            "person from the dataset and from OUTPUT_DIR."
        )
    if twins:
        names = listed(map(" = ".join, twins), 6)
        log.warning("The same scan is filed as several runs, so it counts twice: %s.", names)
