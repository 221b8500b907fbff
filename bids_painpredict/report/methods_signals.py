"""The methods text for the participant level, from what each run's record says was done."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from bids_painpredict.inputs.scans.confounds import COMPCOR, MOTION, SCRUBBING_MM, TISSUE
from bids_painpredict.outputs.runs import RunReader
from bids_painpredict.outputs.status import Record
from bids_painpredict.report.words import counted, joined, span
from bids_painpredict.signals.denoising import DRIFT_CUTOFF_HZ, LEAST_COVERAGE

Content = Mapping[str, Any]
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
    program = software(record.content["Version"] for record in records)
    times = span(record.content["RepetitionTime"] for record in records)
    sentences = [
        f"Signals were extracted with {program}, from {counted(len(records), 'run')} with a "
        f"repetition time of {times} s.",
        _by_run(records, _input),
        _by_run(records, lambda content: _sampling(content, regions)),
        _by_run(records, _denoising),
        _censoring([record.content for record in records]),
        _by_run(records, _ratings),
    ]
    return " ".join(filter(None, sentences))


def _by_run(records: Sequence[Record], describe: Callable[[Content], str]) -> str:
    """One description if the runs agree; otherwise each, with the number of runs it holds for."""
    counts = Counter(describe(record.content) for record in records)
    if len(counts) == 1:
        return next(iter(counts))
    texts = [(text, counted(count, "run")) for text, count in counts.most_common() if text]
    return " ".join(f"In {runs}, {text[0].lower()}{text[1:]}" for text, runs in texts)


def _input(content: Content) -> str:
    if content["Input"] == "parcels":
        cutoff = content["InputHighPass"]
        filtered = f", already high-pass filtered at {cutoff:.3g} Hz" if cutoff else ""
        return f"The input was parcel time series{filtered}."
    if registration := content.get("Registration"):
        way = "rigidly to the T1-weighted image, and that " * bool(registration["T1w"])
        return (
            f"The raw volumes were corrected for motion and registered {way}affinely to the "
            f"{registration['Template']} template (Fonov et al., 2011) with SimpleITK (Lowekamp "
            "et al., 2013), without slice-timing or distortion correction."
        )
    space = f" in {content['Space']} space" if content["Space"] else ""
    return f"The input was preprocessed volumes{space}."


def _sampling(content: Content, regions: str) -> str:
    if content["Input"] == "parcels":
        return f"The series were those of {regions}; constant ones were treated as missing."
    fwhm = content["Settings"]["smoothing_fwhm"]
    smoothing = f"After smoothing by {fwhm:g} mm FWHM" if fwhm else "Without further smoothing"
    personal = ", drawn for each person" * content["PersonalAtlas"]
    return (
        f"{smoothing}, voxels were sampled in {regions}{personal}; a region with less than "
        f"{LEAST_COVERAGE:.0%} coverage was treated as missing."
    )


def _denoising(content: Content) -> str:
    left, removed = list(content["Regressors"]), []
    for name, columns in REGRESSOR_NAMES.items():
        if set(columns) <= set(left):
            removed.append(name)
            left = [column for column in left if column not in columns]
    removed += left
    if content["DriftTerms"]:
        removed.append(f"cosines with periods over {1 / DRIFT_CUTOFF_HZ:g} s")
    if not removed:
        return "No nuisance regression or filter was applied at this stage."
    unfiltered = "" if content["DriftTerms"] else ", with no high-pass filter"
    how = "One linear regression"
    # Where the slow terms are removed anyway, discounting them changes nothing.
    if content["Settings"]["denoise"] == "motion-whitened" and not content["DriftTerms"]:
        how = "Generalised least squares, with slow changes discounted in the fit,"
    return f"{how} removed {joined(removed)}{unfiltered}."


def _censoring(contents: Sequence[Content]) -> str:
    censored, total = (sum(c[key] for c in contents) for key in ("CensoredVolumes", "Volumes"))
    reasons = ["were missing", "preceded the steady state"]
    if any(content["Settings"]["denoise"] == "scrubbing" for content in contents):
        reasons.append(f"had a framewise displacement over {SCRUBBING_MM} mm (Power et al., 2012)")
    elif not censored:
        return ""
    return f"Volumes that {joined(reasons, 'or')} were censored ({censored:,} of {total:,})."


def _ratings(content: Content) -> str:
    settings = content["Settings"]
    if not content["RatedSamples"]:
        return ""
    column = f'column "{settings["rating_column"]}"'
    if content["Design"] == "trials":
        return f"Each stimulus was one sample, paired with its rating ({column})."
    moment = f"{settings['lag']:g} s earlier" if settings["lag"] else "at the same time"
    return f"Each volume was one sample, paired with the rating ({column}) {moment}."


def own_cluster_rule(settings: Content) -> str:
    return (
        f"voxels that correlated with the same run's ratings at |r| ≥ "
        f"{settings['min_correlation']:g}, in face-connected clusters of at least "
        f"{settings['min_cluster_mm3']:g} mm³, were averaged into a positive and a negative signal "
        "per region (Prato et al., 2009); this selection is circular (Kriegeskorte et al., 2009)"
    )


def _own_clusters(content: Content) -> str:
    if "desc-clusters_dseg.nii.gz" not in content["Files"]:
        return ""
    return f"For display, {own_cluster_rule(content['Settings'])}."
