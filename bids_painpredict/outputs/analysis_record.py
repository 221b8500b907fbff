"""An analysis's record: all that a reader of its tables needs to know about how they were made."""

from pathlib import Path
from typing import Any

import msgspec

from bids_painpredict.designs.design import Design, Window
from bids_painpredict.designs.registry import DESIGNS
from bids_painpredict.errors import DataError
from bids_painpredict.outputs.integrity import later_format
from bids_painpredict.outputs.left_out import LeftOut
from bids_painpredict.outputs.results import FORMAT_VERSION, RECORD, Results
from bids_painpredict.settings import Analysis, Ratings, Signals, Target
from bids_painpredict.targets.kind import TargetKind
from bids_painpredict.targets.registry import target_kind


class AtlasRecord(msgspec.Struct, frozen=True, rename="pascal"):
    name: str
    space: str | None
    regions: tuple[str, ...]
    voxels: int
    personal: bool


class AnalysisRecord(msgspec.Struct, frozen=True, kw_only=True, rename="pascal", dict=True):
    """A field with a default is absent from format 1, where it means that default."""

    format_version: int
    version: str
    task: str
    design_name: str = msgspec.field(name="Design")
    statistic: str
    classes: tuple[str, ...]
    participants: tuple[str, ...]
    runs: int
    run_names: tuple[str, ...]
    samples: int
    repetition_times: tuple[float, ...]
    atlas: AtlasRecord
    folds: str
    fold_count: int
    applied_model: str | None
    trial_windows: tuple[Window, ...]
    approximations: tuple[str, ...]
    left_out: tuple[LeftOut, ...]
    settings: dict[str, Any]  # every option by name; read them through the properties below
    command: tuple[str, ...]
    changes: tuple[str, ...] = ()  # what was edited in the dataset since the participant level
    pool: dict[str, str] = {}  # each pooled study's folder, from OUTPUT_DIR
    applied_personal_model: bool = False  # one person's own, so that only the runs are new
    anchor: tuple[Window, ...] | None = None  # the first model's pain-free stretches
    keeps_level: bool = False  # whether that model can compare runs
    across_people: bool = False  # whether the scores are across people, not within each

    def __post_init__(self) -> None:
        if self.design_name not in DESIGNS:
            raise ValueError(f"there is no design {self.design_name}")
        if self.design.one_target_per_person:
            msgspec.structs.force_setattr(self, "across_people", True)

    @property
    def design(self) -> Design:
        return DESIGNS[self.design_name]

    @property
    def kind(self) -> TargetKind:
        return target_kind(self.classes)

    @property
    def analysis(self) -> Analysis:
        return _typed(self.settings, Analysis)

    @property
    def ratings(self) -> Ratings:
        return _typed(self.settings, Ratings)

    @property
    def signals(self) -> Signals:
        return _typed(self.settings, Signals)

    @property
    def target(self) -> Target:
        return _typed(self.settings, Target)


def _typed(settings: dict[str, Any], group: type) -> Any:
    return msgspec.convert(settings, group, dec_hook=lambda _, name: Path(name))


def read_analysis(results: Results) -> AnalysisRecord:
    content, path = results.read_record(), results.path(RECORD)
    version = content.get("FormatVersion")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise later_format(path, version, FORMAT_VERSION)
    try:
        record = msgspec.convert(content, AnalysisRecord)
        for group in (Analysis, Ratings, Signals, Target):
            _typed(record.settings, group)
    except msgspec.ValidationError as error:
        raise DataError(f"{path} is damaged ({error}). Run the group level again.") from error
    return record
