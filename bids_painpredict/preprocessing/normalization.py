"""From the template to a run's BOLD, through the person's T1w if there is one."""

from dataclasses import dataclass

import numpy as np
from nibabel.affines import apply_affine, from_matvec
from scipy import linalg

from bids_painpredict.preprocessing.anatomy import Anatomy
from bids_painpredict.preprocessing.fit import Fit, doubt_of_pair, doubt_without_t1w, require_fit
from bids_painpredict.preprocessing.registration import polish, register
from bids_painpredict.preprocessing.template import bundled, template
from bids_painpredict.preprocessing.tissues import noise_zones
from bids_painpredict.preprocessing.volume import Volume, evened
from bids_painpredict.study import Array

SHEAR_KEPT = 0.5


@dataclass(frozen=True, eq=False)
class Registration:
    reference: Volume
    anatomy: Anatomy | None
    from_target: Array  # takes the T1w's points to the reference's, or with none the template's
    fit: Fit
    doubts: list[str]  # as clauses

    @property
    def from_template(self) -> Array:
        """The affine part of the way, which follows the anatomy's warp."""
        return self.from_target @ self.anatomy.from_template if self.anatomy else self.from_target

    def place(self, points: Array) -> Array:
        """Where the template's points lie in the reference."""
        warped = self.anatomy.warp(points) if self.anatomy else points
        return np.asarray(apply_affine(self.from_template, warped))

    def image(self) -> Volume:
        """The reference on the template's grid, zero outside its field of view."""
        reference, grid = self.reference.seen_through(self.from_template), bundled("T1w")
        if self.anatomy:
            return self.anatomy.warp.pull(reference, grid)
        return reference.on_grid_of(grid, np.eye(4), outside=0)

    def noise_sources(self) -> Volume:
        """White matter and CSF, in the reference's space."""
        sources = self.anatomy.noise_sources if self.anatomy else noise_zones()
        return Volume(sources.data, self.from_target @ sources.affine)


def register_bold(reference: Volume, anatomy: Anatomy | None, threads: int = 1) -> Registration:
    """Register a run's reference rigidly to the T1w or, with none, affinely to the template."""
    reference.require_head()
    even = evened(reference)
    if anatomy is None:
        pose = _less_sheared(register(template(), even, np.eye(4), scaling=True, threads=threads))
        fit = template().fit(even, pose, dropout=True)
        require_fit(reference, fit, "the template")
        doubts = [doubt_without_t1w(reference)]
    else:
        pose, fit = _to_t1w(even, anatomy, threads)
        require_fit(reference, fit, "the T1w")
        direct = polish(template(), even, pose @ anatomy.from_template, scaling=True)
        yardstick = template().fit(even, direct, dropout=True)
        doubts = [anatomy.doubt, doubt_of_pair(reference, fit, yardstick)]
    return Registration(reference, anatomy, pose, fit, [doubt for doubt in doubts if doubt])


def _less_sheared(pose: Array) -> Array:
    """Heads are hardly sheared, and a blurred BOLD mistakes local differences of shape for it."""
    rotation, stretch = linalg.polar(pose[:3, :3])
    sizes, centre = np.diag(np.diag(stretch)), template().centre
    linear = rotation @ (sizes + SHEAR_KEPT * (stretch - sizes))
    return np.asarray(from_matvec(linear, apply_affine(pose, centre) - linear @ centre))


def _to_t1w(bold: Volume, anatomy: Anatomy, threads: int) -> tuple[Array, Fit]:
    brain, as_scanned = anatomy.upright, anatomy.from_upright
    poses = [register(brain, bold, as_scanned, scaling=False, threads=threads)]
    if bold.thin_coverage():
        # A thin slab can slide over the brain in the search, while its header is usually near.
        poses.append(polish(brain, bold, as_scanned, scaling=False))
    fits = [brain.fit(bold, pose, dropout=True) for pose in poses]
    best = np.argmax([sum(fit) for fit in fits])
    return poses[best] @ np.linalg.inv(as_scanned), fits[best]
