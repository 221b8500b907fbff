"""The feature sets: what each needs, learns and extracts, and where in the brain it lies."""
