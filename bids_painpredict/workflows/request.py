"""From options by name to checked settings, for the command line and for Python alike."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any

from bids_painpredict import settings as s
from bids_painpredict.errors import UsageError, did_you_mean, near_match
from bids_painpredict.machines.registry import MACHINES
from bids_painpredict.models.features.registry import FEATURE_SETS
from bids_painpredict.option_rules import flag

GROUPS = {
    "selection": s.Selection,
    "ratings": s.Ratings,
    "signals": s.Signals,
    "target": s.Target,
    "analysis": s.Analysis,
    "execution": s.Execution,
}
DEFAULTS = {field.name: field.default for group in GROUPS.values() for field in fields(group)}
del DEFAULTS["fixed_weights"]  # only stored outputs and models set it
NAMES = {"features": tuple(FEATURE_SETS), "machine": tuple(MACHINES)}


def make_settings(
    bids_dir: Path,
    output_dir: Path,
    options: Mapping[str, Any],
    command: Sequence[str] = (),
    faults: Sequence[str] = (),
) -> s.Settings:
    """All faults, with those that the caller already found, are reported at once."""
    given, known, found = dict(options), [*DEFAULTS, "apply_model"], list(faults)
    found += [f"Unknown option {n}.{did_you_mean(n, known)}" for n in given if n not in known]
    groups: dict[str, Any] = {}
    for name, group in GROUPS.items():
        with _collecting(found):
            groups[name] = group(
                **{f.name: given[f.name] for f in fields(group) if f.name in given}
            )
    if analysis := groups.get("analysis"):
        found += _unknown_names(analysis)
        if "measures" in analysis.features and not analysis.measures:
            found.append("--features measures needs its table. Give --measures FILE.")
    if given.get("pool") and given.get("measures"):
        found.append("--measures lists one study's people, so it cannot go with --pool.")
    if given.get("preset"):
        with _collecting(found):
            s.refuse_against_preset({k: v for k, v in given.items() if k not in NAMES})
    if found:
        raise UsageError("\n".join(dict.fromkeys(found)))
    if given.get("preset") and not s.PAPER.keys() <= given.keys():
        return make_settings(bids_dir, output_dir, given | s.PAPER, command)
    model = Path(given["apply_model"]) if given.get("apply_model") else None
    return s.Settings(
        bids_dir,
        output_dir,
        apply_model=model,
        command=tuple(command),
        given=frozenset(given),
        **groups,
    )


def _unknown_names(analysis: s.Analysis) -> list[str]:
    return [
        str(near_match(flag(option), name, choices))
        for option, choices in NAMES.items()
        for name in getattr(analysis, option)
        if isinstance(name, str) and name not in choices
    ]


@contextmanager
def _collecting(faults: list[str]) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        faults.append(str(error))
