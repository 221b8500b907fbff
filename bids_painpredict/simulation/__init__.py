"""Seeded pain studies like the paper's, for the demo, the tests and the benchmarks."""

from bids_painpredict.simulation.dataset import write_study
from bids_painpredict.simulation.scenario import SOURCES, Scenario, simulate_study

__all__ = ["SOURCES", "Scenario", "simulate_study", "write_study"]
