"""Where a participant's page lies, and its removal once it is out of date."""

from contextlib import suppress
from pathlib import Path

from bids_painpredict.inputs.layout import Dataset


def participant_page(output_dir: Path, participant: str) -> Path:
    return output_dir / f"{participant}.html"


def participant_figures(output_dir: Path, participant: str) -> Path:
    """The start of each figure's path."""
    return output_dir / participant / "figures" / f"{participant}_"


def figures_of(prefix: Path) -> list[Path]:
    return [path for path in prefix.parent.glob("*.svg") if path.name.startswith(prefix.name)]


def discard_stale_report(output_dir: Path, participant: str) -> None:
    """Remove a page, and its figures, if any of the outputs that it shows is newer."""
    page = participant_page(output_dir, participant)
    # There may be no page, and another job may be replacing these very files.
    with suppress(OSError):
        written = page.stat().st_mtime_ns
        with suppress(FileNotFoundError):
            outputs = Dataset(output_dir).files_of(participant)
            if all(file.path.stat().st_mtime_ns <= written for file in outputs):
                return
        for path in [page, *figures_of(participant_figures(output_dir, participant))]:
            path.unlink(missing_ok=True)
