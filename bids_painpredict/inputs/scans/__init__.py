"""Finding and reading scans, with their timing, confounds and atlases."""
