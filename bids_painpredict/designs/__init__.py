"""The designs: each owns its samples, its steps, its nulls and its unit of scoring."""
