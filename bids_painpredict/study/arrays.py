"""The array type, and the few things that every layer does with arrays."""

import hashlib
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

Array = NDArray[Any]


def groups_of(labels: Array) -> list[Array]:
    """The positions of each distinct label, in sorted order of the labels."""
    order = np.argsort(labels, kind="stable")
    ordered = labels[order]
    bounds = [0, *(np.flatnonzero(ordered[1:] != ordered[:-1]) + 1).tolist(), len(order)]
    return [order[start:stop] for start, stop in pairwise(bounds) if stop]


def distinct_columns(values: Array) -> tuple[Array, Array]:
    """The first of each distinct column, in order, and each column's place among those."""
    known = np.isfinite(values[:, 0])
    weights = np.random.default_rng(0).standard_normal(known.sum())
    places = pd.factorize(np.einsum("i,ij->j", weights, values[known]), use_na_sentinel=False)[0]
    return np.unique(places, return_index=True)[1], places


def finite_mean(values: Array) -> float:
    finite = values[np.isfinite(values)]
    return float(finite.mean()) if len(finite) else np.nan


def short_digest(content: bytes) -> str:
    """A hash of 16 hexadecimal digits. Stored files hold these, so it must never change."""
    return hashlib.sha256(content).hexdigest()[:16]


def fingerprint(*arrays: Array) -> bytes:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(repr(array.shape).encode())
        digest.update(np.ascontiguousarray(array).view(np.uint8).data)
    return digest.digest()
