"""The methods text for the participant level, from what each run's record says was done."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from bids_painpredict.inputs.scans.confounds import COMPCOR, MOTION, SCRUBBING_MM, TISSUE
from bids_painpredict.models.features.own_clusters import OwnClusters
from bids_painpredict.outputs.run_status import Done
from bids_painpredict.outputs.runs import RunReader
from bids_painpredict.outputs.status import Record
from bids_painpredict.report.words import counted, joined, span
from bids_painpredict.signals.denoising import DRIFT_CUTOFF_HZ, LEAST_COVERAGE

REGRESSOR_NAMES = {
    "the six motion parameters": MOTION,
    "the white-matter and CSF signals": TISSUE,
    "five aCompCor components (Behzadi et al., 2007)": COMPCOR,
}


def participant_methods(records: Sequence[Record], reader: RunReader) -> list[str]:
    atlases = [reader.atlas(record) for record in records]
    regions = dict.fromkeys(describe_regions(a.name, len(a.regions)) for a in atlases)
    own = _by_run(records, _own_clusters)
    return [f"{signal_methods(records, joined(regions, 'or'))} {own}".strip()]


def describe_regions(atlas: str, count: int) -> str:
    if atlas == "Pain40":
        return (
            "40 regions of the thalamus, basal ganglia, central gyri, operculum, insula and "
            "cingulate cortex, derived from the Harvard-Oxford atlas (Desikan et al., 2006)"
        )
    return f"the {f'{count} regions' if count > 1 else 'single region'} of the atlas {atlas}"


def software(versions: Iterable[str]) -> str:
    return (
        f"bids_painpredict {joined(dict.fromkeys(versions))}, a BIDS App (Gorgolewski et al., 2017)"
    )


def signal_methods(records: Sequence[Record], regions: str) -> str:
    program = software(record.done.version for record in records)
    times = span(filter(None, (record.done.repetition_time for record in records)))
    sentences = [
        f"Signals were extracted with {program}, from {counted(len(records), 'run')} with a "
        f"repetition time of {times} s.",
        _by_run(records, _input),
        _by_run(records, lambda done: _sampling(done, regions)),
        _by_run(records, _denoising),
        _censoring([record.done for record in records]),
        _by_run(records, _ratings),
    ]
    return " ".join(filter(None, sentences))


def _by_run(records: Sequence[Record], describe: Callable[[Done], str]) -> str:
    """One description if the runs agree; otherwise each, with the number of runs it holds for."""
    counts = Counter(describe(record.done) for record in records)
    if len(counts) == 1:
        return next(iter(counts))
    texts = [(text, counted(count, "run")) for text, count in counts.most_common() if text]
    return " ".join(f"In {runs}, {text[0].lower()}{text[1:]}" for text, runs in texts)


def _input(done: Done) -> str:
    if done.input == "parcels":
        cutoff = done.input_high_pass
        filtered = f", already high-pass filtered at {cutoff:.3g} Hz" if cutoff else ""
        return f"The input was parcel time series{filtered}."
    if registration := done.registration:
        way = "rigidly to the T1-weighted image, and that " * bool(registration.t1w)
        return (
            f"The raw volumes were corrected for motion and registered {way}affinely to the "
            f"{registration.template} template (Fonov et al., 2011) with SimpleITK (Lowekamp "
            "et al., 2013), without slice-timing or distortion correction."
        )
    space = f" in {done.space} space" if done.space else ""
    return f"The input was preprocessed volumes{space}."


def _sampling(done: Done, regions: str) -> str:
    if done.input == "parcels":
        return f"The series were those of {regions}; constant ones were treated as missing."
    fwhm = done.signals.smoothing_fwhm
    smoothing = f"After smoothing by {fwhm:g} mm FWHM" if fwhm else "Without further smoothing"
    personal = ", drawn for each person" * done.personal_atlas
    return (
        f"{smoothing}, voxels were sampled in {regions}{personal}; a region with less than "
        f"{LEAST_COVERAGE:.0%} coverage was treated as missing."
    )


def _denoising(done: Done) -> str:
    left, removed = list(done.regressors), []
    for name, columns in REGRESSOR_NAMES.items():
        if set(columns) <= set(left):
            removed.append(name)
            left = [column for column in left if column not in columns]
    removed += left
    if done.drift_terms:
        removed.append(f"cosines with periods over {1 / DRIFT_CUTOFF_HZ:g} s")
    if not removed:
        return "No nuisance regression or filter was applied at this stage."
    unfiltered = "" if done.drift_terms else ", with no high-pass filter"
    how = "One linear regression"
    # Where the slow terms are removed anyway, discounting them changes nothing.
    if done.signals.denoise == "motion-whitened" and not done.drift_terms:
        how = "Generalised least squares, with slow changes discounted in the fit,"
    return f"{how} removed {joined(removed)}{unfiltered}."


def _censoring(runs: Sequence[Done]) -> str:
    censored = sum(done.censored_volumes for done in runs)
    total = sum(done.volumes for done in runs)
    reasons = ["were missing", "preceded the steady state"]
    if any(done.signals.denoise == "scrubbing" for done in runs):
        reasons.append(f"had a framewise displacement over {SCRUBBING_MM} mm (Power et al., 2012)")
    elif not censored:
        return ""
    return f"Volumes that {joined(reasons, 'or')} were censored ({censored:,} of {total:,})."


def _ratings(done: Done) -> str:
    settings = done.ratings
    if not done.rated_samples:
        return ""
    column = f'column "{settings.rating_column}"'
    if done.design == "trials":
        return f"Each stimulus was one sample, paired with its rating ({column})."
    moment = f"{settings.lag:g} s earlier" if settings.lag else "at the same time"
    return f"Each volume was one sample, paired with the rating ({column}) {moment}."


def _own_clusters(done: Done) -> str:
    if "desc-clusters_dseg.nii.gz" not in done.files:
        return ""
    return f"For display, {OwnClusters.description.format(**done.options)}."
