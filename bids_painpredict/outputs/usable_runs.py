"""Which stored runs an analysis may use, and why not the others."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from bids_painpredict.inputs.reading import listed
from bids_painpredict.outputs.provenance import Fate, VisibleDataset
from bids_painpredict.outputs.run_status import InputFile
from bids_painpredict.outputs.status import Record
from bids_painpredict.settings import Selection

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Criteria:
    selection: Selection
    needs_ratings: bool
    dataset: VisibleDataset | None
    requests: set[str | None]  # the options under which the study's finished runs were made
    may_be_unrated: Collection[str] = ()  # the designs whose runs count even with no ratings

    def why_left_out(self, record: Record) -> str | None:
        if fault := record.fault:
            return fault
        done, refusal = record.done, record.refusal
        if refusal and refusal.request in self.requests - {done.request}:
            return f"It could not be made again with the other runs' options. {refusal.reason}"
        if self.dataset and self.dataset.has_dropped(record.provenance, record.participant):
            return f"{record.participant} has left the dataset."
        if self.needs_ratings and not done.rated_samples and done.design not in self.may_be_unrated:
            return (
                "It has no ratings. Give the participant level's --target-column, "
                "--target-participants or --signature here too, or run that level again without."
            )
        space = self.selection.space_name
        if space and done.space not in (None, space):
            return f"It is in space {done.space}, not in --space {space}."
        return moves_too_much(record, self.selection)


def moves_too_much(record: Record, selection: Selection) -> str | None:
    motion = record.done.mean_framewise_displacement
    return too_much_motion(motion, selection.max_fd, record.prefix.name)


def too_much_motion(mean_fd: float | None, max_fd: float | None, run: str) -> str | None:
    """The reason to leave a run out under --max-fd, if there is one."""
    if max_fd is not None and mean_fd is None:
        log.warning("%s has no motion estimates, so --max-fd cannot judge it, and keeps it.", run)
    if max_fd is None or mean_fd is None or mean_fd <= max_fd:
        return None
    return f"Its mean framewise displacement of {mean_fd:.3g} mm exceeds --max-fd {max_fd:g}."


def changes_since(records: Sequence[Record], dataset: VisibleDataset) -> list[str]:
    """Sentences on how the dataset differs from what the runs were made from."""
    changed = {
        Path(file.path).name: None
        for record in records
        for file in record.provenance.files
        if file.role == "ratings" and _was_altered(file, record.participant, dataset)
    }
    stored = {record.participant for record in records if record.provenance.has_folder}
    absent = stored.difference(dataset.people)
    sentences = []
    if changed:
        sentences.append(
            f"Changed or removed since the participant level ran: {listed(changed)}. This analysis "
            "uses the older ratings. Run the participant level again."
        )
    if absent and absent != stored:
        sentences.append(
            f"The dataset has no folder for {listed(sorted(absent))}, whose stored runs are "
            "analysed all the same. To leave them out, remove their folders from OUTPUT_DIR."
        )
    return sentences


def _was_altered(file: InputFile, participant: str, dataset: VisibleDataset) -> bool:
    fate = dataset.fate(file)
    return fate is Fate.CHANGED or (fate is Fate.MISSING and participant in dataset.people)
