"""--exclude-regions."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

import numpy as np

from bids_painpredict.errors import UsageError
from bids_painpredict.study import Array, Atlas


def included_regions(atlas: Atlas, patterns: Sequence[str]) -> Array:
    included = np.ones(len(atlas.regions), bool)
    for pattern in patterns:
        matches = [name == pattern or fnmatchcase(name, pattern) for name in atlas.regions]
        if not any(matches):
            raise UsageError(
                f'--exclude-regions "{pattern}" matches no region. '
                f"The regions are: {', '.join(atlas.regions)}."
            )
        included &= ~np.array(matches)
    if patterns and not included.any():
        raise UsageError("--exclude-regions leaves no region. Exclude fewer.")
    return included
