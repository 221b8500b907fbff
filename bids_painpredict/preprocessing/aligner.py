"""Rigid alignment, by inverse-compositional Gauss-Newton on a sample of the head's voxels.

The reference's gradients are computed once, so a step costs one interpolation and one small
matrix product.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np
from nibabel.affines import apply_affine
from scipy import ndimage

from bids_painpredict.preprocessing.volume import (
    ThinCoverageError,
    Volume,
    rigid,
)
from bids_painpredict.signals.denoising import HEAD_RADIUS_MM
from bids_painpredict.signals.gross_volumes import MOST_VOXELS
from bids_painpredict.study import Array

BATCH_VOLUMES = 8
BLUR_MM = 2.5
MAX_POINTS, MIN_POINTS = 20_000, 200
MAX_STEPS, TOLERANCE_MM = 40, 0.005
LOST = 0.5  # of the reference's contrast, left unexplained


class Aligned(NamedTuple):
    pose: Array
    rest: Array  # what the pose leaves unexplained at each of the aligner's points
    sample: Array  # the volume's values at a few points inside the head


class Aligner:
    """Finds the pose in which a volume best matches one reference."""

    def __init__(self, reference: Volume) -> None:
        reference.require_head()
        reference = reference.blurred(BLUR_MM)
        self.points = informative_points(reference)
        self.centre = reference.points(reference.foreground()).mean(axis=0)
        self.values = smoothly_at(reference, self.points)
        gradient = np.column_stack(
            [
                smoothly_at(reference, self.points + step)
                - smoothly_at(reference, self.points - step)
                for step in np.eye(3) / 2
            ]
        )
        turning = np.cross(self.points - self.centre, gradient) / HEAD_RADIUS_MM
        # The last two columns absorb changes in brightness, such as scanner drift.
        self.design = np.column_stack([gradient, turning, self.values, np.ones(len(gradient))])
        bright = np.flatnonzero(self.values >= np.median(self.values))
        self.sampled = bright[:: len(bright) // MOST_VOXELS + 1]
        self.solver = np.linalg.pinv(self.design)

    def pose(self, step: Array) -> Array:
        return rigid(step[:3], step[3:6] / HEAD_RADIUS_MM, self.centre)

    def align(self, volume: Volume, pose: Array) -> Aligned:
        """The best pose near `pose`."""
        volume = volume.blurred(BLUR_MM)
        for _ in range(MAX_STEPS):
            points = apply_affine(pose, self.points)
            seen = volume.contains(points, margin=1)
            values = smoothly_at(volume, points)
            sample = np.where(seen, values, np.nan)[self.sampled]
            if not (overlap := values[seen] @ self.values[seen]) > 0:
                # A blank volume says nothing about the pose.
                return Aligned(pose, np.zeros_like(values), sample)
            gain = overlap / (self.values[seen] @ self.values[seen])
            difference = np.where(seen, values / gain - self.values, 0)
            step = self.solver @ difference
            pose = pose @ np.linalg.inv(self.pose(step))
            if np.abs(step[:6]).max() < TOLERANCE_MM:
                break
        return Aligned(pose, difference - self.design @ step, sample)


def smoothly_at(volume: Volume, points: Array) -> Array:
    # Unlike linear interpolation, a spline kernel blurs alike at every fraction of a voxel, so
    # poses are not drawn toward whole voxels.
    return volume.at(points, order=3, prefilter=False).astype(float)


def informative_points(reference: Volume) -> Array:
    """Voxels in and around the head, away from the edges across which tissue comes and goes."""
    points = reference.points(ndimage.binary_dilation(reference.foreground(), iterations=2))
    points = points[reference.contains(points, margin=1.5)]
    if len(points) < MIN_POINTS:
        raise ThinCoverageError("its coverage is thin, with too few slices to follow the head")
    chosen = np.random.default_rng(0).permutation(len(points))[:MAX_POINTS]
    return points[np.sort(chosen)]


def align_all(aligner: Aligner, volumes: Iterator[Volume], threads: int) -> Iterator[Aligned]:
    start = np.eye(4)
    with ThreadPoolExecutor(threads) as pool:
        # A batch starts from one pose, so the result does not depend on the number of threads.
        while batch := list(islice(volumes, BATCH_VOLUMES)):
            found = list(pool.map(partial(aligner.align, pose=start), batch))
            yield from found
            # A volume of noise has any pose, and must not lead the next batch astray.
            like_head = [a for a in found if a.rest.std() < LOST * aligner.values.std()]
            start = like_head[-1].pose if like_head else start
