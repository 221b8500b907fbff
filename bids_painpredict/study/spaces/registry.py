"""The kinds of space, by the name that stored files give them."""

from collections.abc import Mapping
from typing import Any

from bids_painpredict.study.arrays import Array
from bids_painpredict.study.spaces.atlas import Atlas
from bids_painpredict.study.spaces.grayordinates import GrayordinateAtlas
from bids_painpredict.study.spaces.grid import GridAtlas
from bids_painpredict.study.spaces.parcels import ParcelAtlas

SPACES: dict[str, type[Atlas]] = {
    space.kind: space for space in (GridAtlas, GrayordinateAtlas, ParcelAtlas)
}


def restore_atlas(header: Mapping[str, Any], arrays: Mapping[str, Array]) -> Atlas:
    # Format 1 names no kind, and gives parcels an empty grid.
    kind = header.get("kind") or ("grid" if arrays["labels"].size else "parcels")
    return SPACES[kind].restore(header, arrays)
