"""The participant level: from each run's input files to its stored signals and samples."""
