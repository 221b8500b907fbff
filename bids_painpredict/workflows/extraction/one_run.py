"""One run, from its input files to its stored outputs."""

from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
import numpy as np

from bids_painpredict import __version__
from bids_painpredict.designs.registry import DESIGNS, design_of
from bids_painpredict.errors import NothingSelectedError, SkippedRun
from bids_painpredict.inputs.layout import parse_name
from bids_painpredict.inputs.ratings.samples import Samples, read_samples
from bids_painpredict.inputs.scans.atlases import Atlases
from bids_painpredict.inputs.scans.confounds import apply_strategy, find_confounds
from bids_painpredict.inputs.scans.digest import digest_of, opening_digest
from bids_painpredict.inputs.scans.discovery import Source
from bids_painpredict.inputs.scans.input_kind import Scan
from bids_painpredict.inputs.scans.timing import read_timing, recorded_high_pass
from bids_painpredict.inputs.signatures import load_signatures
from bids_painpredict.notes import note
from bids_painpredict.outputs import run_tables
from bids_painpredict.outputs.consistency import atlas_label
from bids_painpredict.outputs.run_status import Done, Role
from bids_painpredict.outputs.runs import write_run
from bids_painpredict.outputs.usable_runs import too_much_motion
from bids_painpredict.settings import Ratings, Settings, Signals
from bids_painpredict.signals.alignment import Timing
from bids_painpredict.signals.projection import denoised
from bids_painpredict.study import Array, Run
from bids_painpredict.workflows.extraction import own_ratings
from bids_painpredict.workflows.extraction.cleaning import clean, drift_for
from bids_painpredict.workflows.extraction.scans import open_scan
from bids_painpredict.workflows.extraction.work import file_identity, fingerprint_of


@dataclass(frozen=True)
class Plan:
    """All that can be known about a run without reading its volumes."""

    source: Source
    scan: Scan
    timing: Timing
    samples: Samples
    ratings: Ratings  # with the column and the design that were found
    signals: Signals
    personal_atlas: bool


def plan_run(source: Source, atlases: Atlases, settings: Settings) -> Plan:
    scan = open_scan(source, atlases, settings)
    signatures = load_signatures(settings.analysis.signature)
    signatures.check_scan(source.file.path, scan.count, scan.atlas)
    timing = read_timing(source, scan.count, scan.header_tr)
    timing = replace(timing, start=timing.start + (scan.slice_time or 0))
    samples = read_samples(source, timing, settings)
    ratings = samples.settled(settings.ratings)
    signals = replace(settings.signals, atlas=atlas_label(settings.signals.atlas))
    denoise_chosen = "denoise" in settings.given or settings.apply_model
    if source.is_denoised and not denoise_chosen:
        signals = replace(signals, denoise="none")
    drift = drift_for(samples.design, signals, timing)
    own_ratings.refuse_filtered_rating(source, samples, timing, drift, signals)
    return Plan(source, scan, timing, samples, ratings, signals, atlases.personal)


def fingerprint(plan: Plan, settings: Settings) -> str:
    """Changes whenever an output would."""
    parts = (
        __version__,
        [(path.name, file_identity(path)) for path in plan.scan.inputs],
        (plan.scan.atlas.digest, plan.scan.atlas.name, plan.scan.atlas.space, plan.scan.method),
        (plan.timing, plan.ratings, plan.signals, plan.samples.design, plan.samples.scale),
        plan.samples.table.to_csv(),
        (settings.analysis.trial_window, settings.selection.max_fd, _insists(plan, settings)),
        *load_signatures(settings.analysis.signature).digests,
    )
    return fingerprint_of(parts)


def inputs_of(plan: Plan) -> list[tuple[Role, Path]]:
    """The files that the run is made from, with their sidecars."""
    source, ratings = plan.source, plan.samples.path
    origin, scan = source.origin, source.file
    inputs: list[tuple[Role, Path]] = [("scan", scan.path)]
    sidecars = origin.scans.inherited(scan.entities, (scan.suffix,), (".json",))
    if ratings:
        inputs.append(("ratings", ratings))
        sidecars += origin.raw.inherited(source.entities, (parse_name(ratings).suffix,), (".json",))
    others = [*plan.scan.inputs, *(file.path for file in sidecars)]
    return inputs + [("other", path) for path in others if path not in (scan.path, ratings)]


def _insists(plan: Plan, settings: Settings) -> bool:
    """Only the default strategy makes do without its confounds."""
    return "denoise" in settings.given or plan.signals.denoise != Signals.denoise


def process_run(plan: Plan, prefix: Path, settings: Settings) -> Done:
    """Extract, denoise and store a run."""
    source, atlas, timing, samples = plan.source, plan.scan.atlas, plan.timing, plan.samples
    extracted = plan.scan.extract(prefix)
    scan_digest = extracted.digest or digest_of(extracted.signals.T)
    nuisance = apply_strategy(
        extracted.confounds,
        plan.signals.denoise,
        _insists(plan, settings),
        find_confounds(source) or source.file.path,
    )
    if nuisance.mean_fd is None:
        nuisance = replace(nuisance, mean_fd=extracted.mean_fd)
    if reason := too_much_motion(nuisance.mean_fd, settings.selection.max_fd, prefix.name):
        raise SkippedRun(NothingSelectedError(reason))
    drift = drift_for(samples.design, plan.signals, timing)
    cleaned = clean(
        extracted.signals, atlas, nuisance, drift, plan.signals, timing.tr, source.file.path
    )
    removed = np.column_stack([nuisance.regressors.to_numpy(float), drift])
    if projections := extracted.projections:
        projections = denoised(projections, cleaned.denoise)
    run = Run(
        participant=source.participant,
        entities=source.entities,
        design=samples.design,
        tr=timing.tr,
        start_time=timing.start,
        samples=DESIGNS[samples.design].kept_samples(samples.table, cleaned.kept),
        kept=cleaned.kept,
        regions=cleaned.regions,
        confounds=nuisance.available,
        atlas=atlas,
        voxels=(lambda: extracted.signals) if atlas.has_voxels else None,
        scale=samples.scale.ends,
        scan_digest=scan_digest,
        opening_digest=opening_digest(source.file.path),
        projections=projections,
    )
    done = write_run(
        prefix, run, plan.ratings, plan.signals, source.origin.kind.name, source.file.path
    )
    _write_tables(prefix, run, plan, extracted.mean, settings)
    window, available = own_ratings.own_window(run, settings), run.confounds.to_numpy(float)
    return msgspec.structs.replace(
        done,
        space=atlas.space or source.space,
        input_high_pass=recorded_high_pass(source, timing),
        registration=extracted.registration,
        slice_timing_corrected=plan.scan.slice_time is not None,
        rating_source=samples.path and samples.path.name,
        rating_column_given=settings.ratings.rating_column is not None,
        gross_ratings=samples.gross,
        trial_window=window if design_of(run).has_trial_window else None,
        regressors=tuple(nuisance.regressors),
        drift_terms=drift.shape[1],
        censored_volumes=int((~run.kept).sum()),
        gross_volumes=tuple(cleaned.gross),
        mean_framewise_displacement=nuisance.mean_fd,
        rating_variance_in_nuisance=own_ratings.rating_share(run, available, window),
        rating_variance_in_regressors=own_ratings.rating_share(run, removed, window),
        personal_atlas=plan.personal_atlas,
        coverage=dict(zip(atlas.regions, cleaned.coverage.round(4), strict=True)),
    )


def _write_tables(
    prefix: Path, run: Run, plan: Plan, mean: tuple[Array, Array] | None, settings: Settings
) -> None:
    ratings = run.samples["rating"].dropna()
    if mean:
        run_tables.write_mean(prefix, mean[0], mean[1], run.atlas.space or plan.source.space)
    if run.voxels and run.atlas.has_neighbours and len(ratings):
        own_ratings.write_own_clusters(prefix, run, run.voxels(), settings)
    if ratings.nunique() == 1:
        note("The ratings never vary in this run, so its correlations are undefined.")
    run_tables.write_signals(prefix, run, plan.scan.slice_time is not None)
    run_tables.write_ratings(prefix, run, plan.samples.column, plan.ratings.lag)
