"""Finding and reading what users give: scans, ratings and tables."""
