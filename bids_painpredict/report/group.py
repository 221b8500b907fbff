"""The page of a group analysis: the question and its answer first, then all that it rests on."""

from pathlib import Path

from bids_painpredict.outputs.results import Results
from bids_painpredict.questions.registry import QUESTIONS, verdicts_on
from bids_painpredict.report.methods_signals import describe_regions, signal_methods, software
from bids_painpredict.report.page import Page, Table
from bids_painpredict.report.saved_analysis import SavedAnalysis
from bids_painpredict.report.words import counted, counted_units, joined


def write_group_report(results: Results) -> Path:
    """Write an analysis's page and figures from its saved files.

    Parameters
    ----------
    results : Results
        The analysis, as ``Results(output_dir, task, label)``.

    Returns
    -------
    pathlib.Path
        The page.
    """
    # Read under the lock, so that no other job replaces the analysis while it is drawn.
    with results.replacing(keep=_is_result) as staged:
        group_page(results).write(staged.path("report.html"), staged.path("").name)
    return results.path("report.html")


def group_page(results: Results) -> Page:
    saved = SavedAnalysis(results)
    title = next(filter(None, (question.title(saved) for question in QUESTIONS)))
    page = Page(title, _subtitle(saved), "figures")
    for change in saved.record.changes:
        page.text(change, "warning")
    for verdict in verdicts_on(saved):
        page.add("verdict", verdict=verdict)
    parts = [question.sections() for question in QUESTIONS]
    for sections in [*parts, *(question.checks() for question in QUESTIONS)]:
        for what, add in sections.items():
            with page.tolerating_faults(what):
                add(page, saved)
    _add_left_out(page, saved)
    page.methods(_methods(saved))
    page.provenance([saved.record.command], [saved.record.version])
    return page


def _is_result(path: Path) -> bool:
    return path.suffix != ".html" and path.parent.name != "figures"


def _subtitle(saved: SavedAnalysis) -> str:
    record = saved.record
    size = counted_units(len(record.participants))
    if saved.has_scans:
        size += f", {counted(record.runs, 'run')}"
    if record.pool:
        size += f", from the studies {joined(record.pool)}"
    return f"{size}. Task “{record.task}”, analysis “{saved.results.label}”."


def _add_left_out(page: Page, saved: SavedAnalysis) -> None:
    page.section("Left out")
    page.text(f"{saved.left_out or 'No selected person or run was left out'}.")
    rows = []
    for entry in saved.record.left_out:
        person = entry.participant_id
        what = entry.run or ("a run" if person in saved.record.participants else "all runs")
        what += f", {entry.image}" if entry.image else ""
        rows.append([person, what.removeprefix(f"{person}_"), entry.reason])
    page.table(Table(["Person", "Run", "Reason"], sorted(rows), 3))


def _methods(saved: SavedAnalysis) -> list[str]:
    paragraphs = {"signals": [_signals(saved)], "data": [_cohort(saved)], "scores": []}
    for question in QUESTIONS:
        for topic, sentences in question.methods(saved).items():
            paragraphs.setdefault(topic, []).extend(sentences)
    return [text for parts in paragraphs.values() if (text := " ".join(filter(None, parts)))]


def _signals(saved: SavedAnalysis) -> str:
    record = saved.record
    if not saved.run_records:
        return f"The data were analysed with {software([record.version])}."
    # Signatures alone use no atlas, and some targets no rating.
    uses_atlas = saved.external or any(row.kind == "model" for row in saved.models)
    regions = describe_regions(record.atlas.name, len(record.atlas.regions)) if uses_atlas else ""
    return signal_methods(saved.run_records, regions, record.target.predicts_ratings)


def _cohort(saved: SavedAnalysis) -> str:
    record, target = saved.record, saved.record.target
    sizes = [counted_units(len(record.participants))]
    if saved.has_scans:
        sizes.append(counted(record.runs, "run"))
    if not record.across_people:
        sizes.append(counted(record.samples, "sample"))
    pooled = f", pooled from {len(record.pool)} studies" if record.pool else ""
    text = f"The analysis covered {joined(sizes)}{pooled}."
    if target.predicts_ratings and len({run.done.rating_scale for run in saved.run_records}) > 1:
        text += " Ratings were put on a common scale by the ends that each dataset declared."
    if (limit := record.settings["max_fd"]) is not None:
        text += f" Runs with a mean framewise displacement over {limit:g} mm (Power et al., 2012)"
        text += " were left out."
    if target.rating_threshold is not None:
        return f"{text} Ratings of {target.rating_threshold:g} or more were classed as high."
    if target.target_participants or target.target_column:
        origin = " of participants.tsv" if target.target_participants else ""
        classes = f", with the classes {joined(record.classes)}" if record.classes else ""
        return f"{text} The target was the column {saved.target_name}{origin}{classes}."
    return text
