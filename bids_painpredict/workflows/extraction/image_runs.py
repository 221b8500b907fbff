"""Beta or contrast images, as the participant level's input."""

import logging
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from bids_painpredict import __version__
from bids_painpredict.errors import UsageError
from bids_painpredict.inputs.images.effect_maps import find_effect_maps
from bids_painpredict.inputs.images.listing import ImageRun, Listing
from bids_painpredict.inputs.images.placement import ImageAtlases
from bids_painpredict.inputs.images.sampling import Sampler
from bids_painpredict.inputs.images.table import read_image_table
from bids_painpredict.inputs.layout import Dataset
from bids_painpredict.inputs.scans.atlases import Atlases
from bids_painpredict.inputs.scans.derivatives import usable_derivatives
from bids_painpredict.inputs.scans.images import files_of_image
from bids_painpredict.inputs.signatures import load_signatures
from bids_painpredict.outputs.consistency import atlas_label
from bids_painpredict.outputs.description import check_output_dir
from bids_painpredict.outputs.run_status import Role
from bids_painpredict.parallel import usable_cpus
from bids_painpredict.settings import Settings, flag
from bids_painpredict.study import Atlas
from bids_painpredict.workflows.extraction.kinds.registry import INPUT_KINDS
from bids_painpredict.workflows.extraction.one_image_run import ImagePlan, process_images
from bids_painpredict.workflows.extraction.work import (
    FoundRun,
    Input,
    Work,
    file_identity,
    fingerprint_of,
)

log = logging.getLogger(__name__)

FOR_SCANS = ("denoise", "design", "high_pass", "lag", "max_fd", "rating_events", "trial_window")


def find_images(settings: Settings, model_atlas: Atlas | None) -> Input | None:
    """The images of --images, or else the effect maps of a derivative where none has scans."""
    selection, named = settings.selection, settings.selection.derivatives
    if selection.images:
        return _input(read_image_table(selection.images, selection.task), settings, model_atlas)
    if selection.ignore_derivatives:
        return None
    for folder in [named] if named else [settings.bids_dir / "derivatives", settings.bids_dir]:
        if usable_derivatives(folder, settings, INPUT_KINDS):
            return None
        if listing := find_effect_maps(folder, selection):
            log.info("Reading the effect maps in %s", listing.path)
            return _input(listing, settings, model_atlas)
    return None


def _input(listing: Listing, settings: Settings, model_atlas: Atlas | None) -> Input:
    _refuse_options_for_scans(settings)
    derivative = listing.path if listing.path.is_dir() else None
    check_output_dir(settings.output_dir, settings.bids_dir, derivative or settings.bids_dir)
    runs, column, scale = listing.read(settings.selection, settings.ratings)
    space = settings.selection.space_name
    atlases = ImageAtlases(Atlases(settings.signals.atlas, model_atlas), space)
    signatures = load_signatures(settings.analysis.signature)
    every = [run for found in runs.values() for run in found]
    sampler = Sampler(
        {place: partial(atlases.for_run, run) for run in every for place in run.locations},
        signatures,
        settings.signals.smoothing_fwhm,
        usable_cpus(settings.execution.nprocs),
    )
    ratings = replace(settings.ratings, rating_column=column)
    signals = replace(settings.signals, atlas=atlas_label(settings.signals.atlas), denoise="none")
    identity = cache(file_identity)  # a 4D image serves many runs

    def plan(run: ImageRun) -> Work:
        atlas = atlases.for_run(run)
        files = [*dict.fromkeys(file for at in run.locations for file in files_of_image(at.path))]
        parts = (
            (__version__, ratings, signals, scale, signatures.digests),
            (atlas.digest, atlas.name, atlas.space),
            [identity(file) for file in files],
            (run.samples.to_csv(index=False), [place.volume for place in run.locations]),
        )
        inputs: list[tuple[Role, Path]] = [("scan", files[0])]
        inputs += [("other", file) for file in files[1:]]
        if not derivative:
            inputs.append(("ratings", listing.path))
        planned = ImagePlan(listing.path, run, atlases, ratings, signals, scale)
        return Work(
            fingerprint_of(parts), inputs, partial(process_images, planned, sampler, settings)
        )

    found = {
        person: [FoundRun(run.entities, partial(plan, run)) for run in own]
        for person, own in runs.items()
    }
    if not settings.selection.participant_label:
        # So that the stored runs of someone who has left the table are marked.
        found |= {p: [] for p in Dataset(settings.output_dir).participants() if p not in found}
    outside = derivative if derivative != settings.bids_dir else None
    return Input("images", outside, found, people_side_by_side=True, is_listed=not derivative)


def _refuse_options_for_scans(settings: Settings) -> None:
    given = {name for name in FOR_SCANS if name in settings.given}
    if settings.apply_model:  # it sets some of them itself
        given -= {"denoise", "design", "lag"}
    if settings.signals.denoise == "none":
        given.discard("denoise")
    if settings.selection.images and settings.selection.derivatives:
        given.add("derivatives")
    if given:
        raise UsageError(
            f"Images are samples already, so {', '.join(map(flag, sorted(given)))} would have no "
            "effect. Give such options only with scans."
        )
