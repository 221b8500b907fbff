"""Where the benchmarks look for `read_rows`."""

from bids_painpredict.extraction.scans import read_rows

__all__ = ["read_rows"]
