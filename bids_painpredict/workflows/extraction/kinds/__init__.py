"""Names that the benchmarks still import from here."""
