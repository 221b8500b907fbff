"""A page under construction: its blocks in order, and their way into one HTML file."""

import base64
import logging
import platform
import shlex
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Any

import jinja2

from bids_painpredict.outputs.writing import write_text
from bids_painpredict.report.canvas import Figure, to_svg
from bids_painpredict.report.files import figures_of
from bids_painpredict.report.references import cited_in

log = logging.getLogger(__name__)

LIBRARIES = ("numpy", "scipy", "pandas", "nibabel", "scikit-learn", "nilearn", "matplotlib")
TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    trim_blocks=True,
    lstrip_blocks=True,
    undefined=jinja2.StrictUndefined,
)


@dataclass(frozen=True)
class Table:
    """Cells are text. The first `labels` columns are names, and the rest are numbers."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    labels: int = 1
    styles: Sequence[str] = ()  # a CSS class for each row
    footer: Sequence[str] = ()


@dataclass
class Page:
    path: Path
    figure_prefix: Path
    title: str
    subtitle: str
    blocks: list[dict[str, Any]] = field(default_factory=list)
    figures: dict[Path, str] = field(default_factory=dict)

    def add(self, kind: str, **content: Any) -> None:
        self.blocks.append({"kind": kind, **content})

    def section(self, title: str) -> None:
        self.add("section", title=title)

    def text(self, text: str, style: str = "") -> None:
        self.add("text", text=text, style=style)

    def table(self, table: Table, caption: str = "", folded_under: str = "") -> None:
        self.add("table", table=table, caption=caption, summary=folded_under)

    def figure(self, name: str, caption: str, draw: Callable[[], Figure]) -> None:
        path = self.figure_prefix.with_name(f"{self.figure_prefix.name}{name}.svg")
        try:
            self.figures[path] = svg = to_svg(draw)
        except Exception as error:
            # The results are saved by now. One figure must not cost the page, or the next people.
            message = f"The figure {path.name} could not be drawn: {error}"
            log.warning("%s", message)
            return self.text(message, "warning")
        data = base64.b64encode(svg.encode()).decode()
        file = path.relative_to(self.path.parent).as_posix()
        return self.add("figure", data=data, caption=caption, file=file)

    def methods(self, paragraphs: Sequence[str]) -> None:
        self.section("Methods")
        self.add("methods", paragraphs=paragraphs, references=cited_in(" ".join(paragraphs)))

    def provenance(
        self, commands: Iterable[Sequence[str]], versions: Iterable[str], *libraries: str
    ) -> None:
        software = [f"bids_painpredict {version}" for version in dict.fromkeys(versions)]
        software.append(f"Python {platform.python_version()}")
        for name in (*LIBRARIES, *libraries):
            with suppress(metadata.PackageNotFoundError):
                software.append(f"{name} {metadata.version(name)}")
        self.section("Command and versions")
        lines = dict.fromkeys(shlex.join(command) for command in commands if command)
        self.add("provenance", commands=list(lines), software=software)

    def write(self) -> Path:
        for path, svg in self.figures.items():
            write_text(path, svg)
        for path in set(figures_of(self.figure_prefix)) - set(self.figures):
            with suppress(OSError):
                path.unlink()
        write_text(self.path, TEMPLATES.get_template("page.html").render(page=self))
        return self.path
