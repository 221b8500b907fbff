"""The settings under which new scans are read for a saved model."""

from dataclasses import asdict, replace

from bids_painpredict.errors import UsageError
from bids_painpredict.outputs.model_files import SavedModel
from bids_painpredict.settings import Settings, flag

# A new study may name its columns and events as it likes.
FREE = ("rating_column", "stimulus_events", "rating_events")


def settings_for_model(settings: Settings, saved: SavedModel) -> Settings:
    """The model's own, unless an option contradicts them."""
    fixed = asdict(saved.signals) | {"lag": saved.ratings.lag, "design": saved.ratings.design}
    fixed |= asdict(saved.target) | {"trial_window": saved.extractor.sampling.window}
    asked = asdict(settings.signals) | asdict(settings.ratings) | asdict(settings.target)
    asked["trial_window"] = settings.analysis.trial_window
    faults = [
        f"{settings.apply_model} was trained with {flag(name)} {value}. Leave the option out."
        for name, value in fixed.items()
        if name in settings.given and name != "atlas" and asked[name] not in (value, "auto")
    ]
    if saved.personal_atlases and not settings.signals.atlas:
        faults.append(f"{settings.apply_model} needs each person's own regions. Give --atlas.")
    if not saved.extractor.needs_scans:
        faults.append(f"{settings.apply_model} reads measures, not scans. Apply it from Python.")
    if faults:
        raise UsageError("\n".join(faults))
    own = {name: asked[name] for name in FREE if name in settings.given}
    return replace(
        settings,
        ratings=replace(saved.ratings, **own),
        signals=replace(saved.signals, atlas=settings.signals.atlas)
        if saved.personal_atlases
        else saved.signals,
        target=saved.target,
    )
