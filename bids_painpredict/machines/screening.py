"""Cutting very many features down to those worth an iterative solver's time."""

import numpy as np

from bids_painpredict.study import Array

ENTRIES_PER_BLOCK = 2**20


def strongest_features(
    x: Array, y: Array, count: int, edges: Array | None = None, rows: Array | None = None
) -> Array:
    """The `count` roughly centred features that correlate most with any output, in their order.

    `y` belongs to `rows` of `x`, or to all. Those are read a few at a time, and never copied whole.
    """
    features = x.shape[1]
    if count >= features:
        return np.arange(features)
    rows = np.arange(len(x)) if rows is None else rows
    sides = np.vstack([np.ones(len(y)), (y - y.mean(axis=0)).T]).astype(x.dtype)
    totals, squares = np.zeros((len(sides), features)), np.zeros(features)
    step = max(ENTRIES_PER_BLOCK // features, 1)
    for start in range(0, len(rows), step):
        block = x[rows[start : start + step]]
        totals += np.vecmat(sides[:, start : start + step], block)
        squares += np.einsum("ij,ij->j", block, block)
    lengths = np.sqrt(np.maximum(squares - totals[0] ** 2 / len(rows), 0))
    scores = totals[1:] / np.where(lengths > 0, lengths, np.inf)
    if edges is not None:
        # Averaging over neighbours keeps patches, on which a spatial penalty can work.
        voxel, neighbour = np.hstack([edges, edges[::-1]])
        sums = [np.bincount(voxel, score[neighbour], features) for score in scores]
        scores = (scores + sums) / (1 + np.bincount(voxel, minlength=features))
    return np.sort(np.argsort(-np.abs(scores).max(axis=0), kind="stable")[:count])


def edges_among(edges: Array, kept: Array, features: int) -> Array:
    """The pairs whose members are both kept, as positions in `kept`."""
    position = np.full(features, -1)
    position[kept] = np.arange(len(kept))
    pairs = position[edges]
    return np.asarray(pairs[:, (pairs >= 0).all(axis=0)])
