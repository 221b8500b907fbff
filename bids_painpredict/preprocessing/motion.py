"""The head's motion through a run, and the reference that the run is registered by."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np
import pandas as pd
from nibabel.affines import apply_affine
from scipy import ndimage
from scipy.spatial.transform import Rotation

from bids_painpredict.preprocessing.aligner import Aligner, align_all
from bids_painpredict.preprocessing.false_motion import from_activity, from_drift
from bids_painpredict.preprocessing.volume import UnusableImageError, Volume
from bids_painpredict.signals.denoising import HEAD_RADIUS_MM, framewise_displacement
from bids_painpredict.signals.gross_volumes import find_gross_volumes
from bids_painpredict.study import Array

PARAMETERS = ("trans_x", "trans_y", "trans_z", "rot_x", "rot_y", "rot_z")
TO_MM = np.repeat([1, HEAD_RADIUS_MM], 3)
REFERENCE_VOLUMES = 16
UNSTEADY_EXCESS = 0.02


@dataclass(frozen=True, eq=False)
class Motion:
    """`transforms[i]` takes a point of the head in the first volume to its place in volume i."""

    transforms: Array
    centre: Array
    reference: Volume  # the mean of the early steady volumes, in the first one's pose
    unsteady_volumes: int
    gross: Array  # for each volume, whether it is empty or spikes; these keep a neighbour's pose

    @property
    def unusable(self) -> Array:
        return np.asarray(self.gross | (np.arange(len(self.gross)) < self.unsteady_volumes))

    def confounds(self) -> pd.DataFrame:
        """Millimetres and radians about the head's centre, under fMRIPrep's names."""
        parameters = parameters_of(self.transforms, self.centre)
        table = pd.DataFrame(parameters, columns=PARAMETERS)
        table["framewise_displacement"] = [np.nan, *framewise_displacement(parameters)[1:]]
        for index in range(self.unsteady_volumes):
            table[f"non_steady_state_outlier{index:02}"] = (table.index == index).astype(int)
        return table


def parameters_of(transforms: Array, centre: Array) -> Array:
    shifts = transforms[:, :3] @ np.append(centre, 1) - centre
    return np.hstack([shifts, Rotation.from_matrix(transforms[:, :3, :3]).as_euler("xyz")])


def most_typical(volumes: list[Volume]) -> Volume:
    """The volume nearest the median, so neither a spike nor one before the steady state."""
    median = np.median([volume.data for volume in volumes], axis=0)
    return min(volumes, key=lambda volume: float(np.abs(volume.data - median).sum()))


def estimate_motion(volumes: Iterable[Array], affine: Array, threads: int = 1) -> Motion:
    """Read the volumes once, holding only a few at a time."""
    later = (Volume.of_scan(data, affine) for data in volumes)
    blank, early = first_volumes(later)
    aligner = Aligner(most_typical([volume for volume in early if volume.data.any()]))
    poses, samples = [], []

    def rests() -> Iterator[Array]:
        for aligned in align_all(aligner, chain(early, later), threads):
            poses.append(aligned.pose)
            samples.append(aligned.sample.astype(np.float32))
            yield aligned.rest

    # These are most of a long run's memory, so they are never held as a list too.
    residuals = np.fromiter(rests(), (np.float32, len(aligner.points)))
    unsteady = count_unsteady(early)
    gross = find_gross_volumes(np.transpose(samples), np.arange(len(poses)) >= unsteady)
    if gross[unsteady:].all():
        raise UnusableImageError("all its volumes are empty or spike")
    nearest = nearest_good(gross)
    residuals[gross] = residuals[nearest[gross]]
    steps = TO_MM * parameters_of(np.array(poses)[nearest], aligner.centre)
    # A pose is the inverse of the steps that were fitted, so their errors are added back.
    steps += from_activity(residuals, aligner.design)[:, :6]
    steps = np.pad(steps - from_drift(steps), ((blank, 0), (0, 0)), "edge")
    transforms = np.array([aligner.pose(step) for step in steps])
    centre = apply_affine(transforms[0], aligner.centre)
    transforms = transforms @ np.linalg.inv(transforms[0])
    usable = [i for i in range(unsteady, len(early)) if not gross[i]] or [len(early) - 1]
    reference = realigned_mean([early[i] for i in usable], transforms[blank:][usable])
    gross = np.pad(gross, (blank, 0), constant_values=True)
    return Motion(transforms, centre, reference, blank + unsteady if unsteady else 0, gross)


def first_volumes(volumes: Iterator[Volume]) -> tuple[int, list[Volume]]:
    """How many volumes at the start are empty, and the few that follow."""
    for blank, volume in enumerate(volumes):
        if volume.data.any():
            return blank, [volume, *islice(volumes, REFERENCE_VOLUMES - 1)]
    raise UnusableImageError("it is blank")


def nearest_good(bad: Array) -> Array:
    """For each volume, its own index or, if it is bad, that of the nearest good one."""
    indices = ndimage.distance_transform_edt(bad, return_distances=False, return_indices=True)
    return np.asarray(indices[0])


def count_unsteady(early: list[Volume]) -> int:
    """How many first volumes are clearly brighter, as they are until magnetisation settles."""
    brightness = np.array([volume.data.mean(dtype=float) for volume in early])
    brightness = brightness[[volume.data.any() for volume in early]]
    excess = brightness - np.median(brightness)
    limit = max(5 * np.median(np.abs(excess)), UNSTEADY_EXCESS * abs(np.median(brightness)))
    return int(np.argmin(excess > limit))


def realigned_mean(volumes: list[Volume], transforms: Array) -> Volume:
    first = volumes[0]
    points = first.points(np.ones(first.data.shape, bool))
    total = np.zeros(len(points), np.float32)
    for volume, transform in zip(volumes, transforms, strict=True):
        total += volume.at(apply_affine(transform, points), order=2)
    return Volume(total.reshape(first.data.shape) / len(volumes), first.affine)
