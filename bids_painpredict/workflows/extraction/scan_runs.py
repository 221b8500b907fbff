"""Where the benchmarks look for a dataset's scans."""

from bids_painpredict.extraction.plan import Input
from bids_painpredict.extraction.sources import find_input
from bids_painpredict.settings import Settings
from bids_painpredict.study import Atlas
from bids_painpredict.workflows.participant import run_options


def find_scans(settings: Settings, model_atlas: Atlas | None) -> Input:
    options = run_options(settings, model_atlas, for_model=False)
    return find_input(settings.bids_dir, settings.output_dir, settings.selection, options)
