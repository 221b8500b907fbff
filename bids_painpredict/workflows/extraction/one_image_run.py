"""The images of one participant, session and run, from their files to the stored outputs."""

from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd

from bids_painpredict.errors import DataError
from bids_painpredict.inputs import layout
from bids_painpredict.inputs.images.listing import ImageRun
from bids_painpredict.inputs.images.placement import ImageAtlases
from bids_painpredict.inputs.images.sampling import Sampled, Sampler
from bids_painpredict.inputs.layout import participant_of
from bids_painpredict.inputs.ratings.declared_scales import DeclaredScale
from bids_painpredict.inputs.reading import listed
from bids_painpredict.notes import note
from bids_painpredict.outputs.run_status import Done
from bids_painpredict.outputs.runs import write_run
from bids_painpredict.outputs.status import run_file
from bids_painpredict.outputs.writing import write_table
from bids_painpredict.settings import Ratings, Settings, Signals
from bids_painpredict.signals.denoising import LEAST_COVERAGE
from bids_painpredict.study import Array, Atlas, Run
from bids_painpredict.study.arrays import short_digest
from bids_painpredict.study.projections import Projections


@dataclass(frozen=True)
class ImagePlan:
    source: Path  # the table, or the dataset
    run: ImageRun
    atlases: ImageAtlases
    ratings: Ratings
    signals: Signals
    scale: DeclaredScale


def process_images(plan: ImagePlan, sampler: Sampler, settings: Settings, prefix: Path) -> Done:
    """Sample and store a run's images."""
    atlas = plan.atlases.for_run(plan.run)
    images, samples = _usable_images(plan, sampler, atlas)
    sizes = np.bincount(atlas.voxel_regions, minlength=len(atlas.regions)).clip(1)
    coverage = np.array([_region_sums(image.present, atlas) for image in images]) / sizes
    regions = np.array([_region_sums(image.values, atlas) for image in images]) / sizes
    if poor := np.array(atlas.regions)[coverage.min(axis=0) < LEAST_COVERAGE].tolist():
        note(f"Most of these regions has no data in some image, and counts as 0: {listed(poor)}.")
    voxels = np.column_stack([image.values for image in images])
    digests = tuple(image.digest for image in images)
    grids = {image.grid for image in images}
    projections = [image.projections for image in images if image.projections]
    run = Run(
        participant=participant_of(plan.run.entities),
        entities=layout.run_entities(plan.run.entities),
        design="images",
        tr=None,
        start_time=0.0,
        samples=samples,
        kept=np.ones(len(images), bool),
        regions=np.where(regions.any(axis=0), regions, np.nan),
        confounds=pd.DataFrame(index=range(len(images))),
        atlas=atlas,
        voxels=lambda: voxels,
        scale=plan.scale.ends,
        scan_digest=short_digest("".join(digests).encode()),
        image_digests=digests,
        image_grid=grids.pop() if len(grids) == 1 else None,
        projections=Projections.join(projections) if projections else None,
    )
    _write_regions(prefix, run)
    return msgspec.structs.replace(
        write_run(prefix, run, plan.ratings, plan.signals, "images", plan.source),
        space_assumed=bool(atlas.space and not plan.atlases.named_space(plan.run)),
        personal_atlas=plan.atlases.personal,
        rating_source=plan.ratings.rating_column and plan.source.name,
        rating_column_given=settings.ratings.rating_column is not None,
        coverage=dict(zip(atlas.regions, coverage.min(axis=0).round(4), strict=True)),
    )


def _usable_images(
    plan: ImagePlan, sampler: Sampler, atlas: Atlas
) -> tuple[list[Sampled], pd.DataFrame]:
    """An empty image, as SPM writes for a trial that it cannot estimate, is left out."""
    images = [sampler.take(location) for location in plan.run.locations]
    empty = []
    for location, image in zip(plan.run.locations, images, strict=True):
        if image.off_template and plan.atlases.expects_template(atlas, image.grid):
            raise DataError(f"{location} {image.off_template}")
        if not image.present.any():
            empty.append(location)
    if len(empty) == len(images):
        raise DataError(
            f"{empty[0]} has no data in any region of {atlas.name}. Check that it is not empty, "
            "and in the atlas's space."
        )
    if empty:
        names = [str(place._replace(path=Path(place.path.name))) for place in empty]
        note(f"These images have no data in the atlas, and are left out: {listed(names)}.")
    usable = np.array([image.present.any() for image in images])
    samples = plan.run.samples[usable].reset_index(drop=True)
    return [image for image, kept in zip(images, usable, strict=True) if kept], samples


def _region_sums(values: Array, atlas: Atlas) -> Array:
    return np.bincount(atlas.voxel_regions, values, len(atlas.regions))


def _write_regions(prefix: Path, run: Run) -> None:
    regions = pd.DataFrame(run.regions, columns=list(run.atlas.regions))
    text = "A row for each image: its own columns, and then each region's mean."
    table = pd.concat([run.samples, regions], axis=1)
    write_table(run_file(prefix, "desc-regions_timeseries.tsv"), table, {"Description": text})
