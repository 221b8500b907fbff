"""The page of a group analysis: the question and its answer first, then all that it rests on."""

from pathlib import Path

from bids_painpredict.outputs.results import Results
from bids_painpredict.report import (
    contrast_sections,
    group_tables,
    maps,
    people,
    regions,
    score_sections,
    signatures,
)
from bids_painpredict.report.methods_group import group_methods
from bids_painpredict.report.page import Page
from bids_painpredict.report.questions import main_question, verdicts_on
from bids_painpredict.report.saved_analysis import SavedAnalysis
from bids_painpredict.report.verdict import left_out_count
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
    page = group_page(results)
    with results.amending() as staged:
        page.write(staged.path("report.html"), staged.path("").name)
    return results.path("report.html")


def group_page(results: Results) -> Page:
    saved = SavedAnalysis(results)
    page = Page(main_question(saved), _subtitle(saved), "figures")
    for change in saved.record.changes:
        page.text(change, "warning")
    for verdict in verdicts_on(saved):
        page.add("verdict", verdict=verdict)
    sections = {
        "the contrasts": contrast_sections.add_contrasts,
        "the intensities": contrast_sections.add_intensities,
        "the responses": signatures.add_responses,
        "the predictions": score_sections.add_predictions,
        "the scores": score_sections.add_scores,
        "the people": people.add_people,
        "the regions": regions.add_ranking,
        "the weights": maps.add_weights,
        "the kernel weights": regions.add_kernel_weights,
        "the searchlight": maps.add_searchlight,
        "the GLM": maps.add_glm,
        "the selection": maps.add_selection,
        "the nulls": score_sections.add_checks,
        "the runs left out": _add_left_out,
    }
    for what, add in sections.items():
        with page.tolerating_faults(what):
            add(page, saved)
    page.methods(group_methods(saved))
    page.provenance([saved.record.command], [saved.record.version])
    return page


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
    count = left_out_count(saved)
    page.text(f"{count}." if count else "No selected person or run was left out.")
    page.table(group_tables.left_out_table(saved))
