"""The works that the methods text may cite, found by the words that cite them."""

import csv
from pathlib import Path


def cited_in(text: str) -> list[dict[str, str]]:
    """Each work's `text`, and its `doi` where one is known."""
    with Path(__file__).with_suffix(".tsv").open(encoding="utf-8") as table:
        return [work for work in csv.DictReader(table, delimiter="\t") if work["citation"] in text]
