"""Registering a raw run through the best of the person's T1w images, and saving the result."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

import msgspec

from bids_painpredict.errors import DataError, MissingInputError
from bids_painpredict.inputs.reading import opening
from bids_painpredict.inputs.scans.images import read_volume
from bids_painpredict.notes import note
from bids_painpredict.outputs import preprocessed, run_status
from bids_painpredict.outputs.status import root_of
from bids_painpredict.preprocessing.anatomy import Anatomy, register_anatomy
from bids_painpredict.preprocessing.normalization import Registration, register_bold
from bids_painpredict.preprocessing.template import TEMPLATE_SPACE, bundled
from bids_painpredict.preprocessing.tissues import TISSUE_NAMES
from bids_painpredict.preprocessing.volume import ThinCoverageError, UnusableImageError, Volume

# Runs come in order of participant and session, so a few serve all that share a T1w.
T1WS_REMEMBERED = 2


@dataclass(frozen=True, eq=False)
class T1w:
    """A registered image, and what its runs share."""

    path: Path
    anatomy: Anatomy

    @cached_property
    def warp_files(self) -> tuple[bytes, bytes]:
        anatomy = self.anatomy
        forward, inverse = anatomy.warp, anatomy.inverse_warp
        return preprocessed.warp_files(
            anatomy.from_template, forward.field, inverse.field, forward.affine
        )


def register_run(
    bold: Path, reference: Volume, t1ws: Sequence[Path], threads: int
) -> tuple[Registration, T1w | None]:
    """Use the first T1w that gives a sound fit, or failing that the best doubtful one."""
    if not t1ws:
        with blaming(bold):
            return register_bold(reference, None, threads), None
    found: list[tuple[Registration, T1w]] = []
    faults: dict[Path, DataError | MissingInputError] = {}
    for path in t1ws:
        try:
            with opening(path):
                t1w = _registered(path, path.stat().st_mtime_ns, threads)
            with blaming(bold, path):
                found.append((register_bold(reference, t1w.anatomy, threads), t1w))
        except (DataError, MissingInputError) as error:
            faults[path] = error
        if found and not found[-1][0].doubts:
            break
    if not found:
        raise type(faults[t1ws[0]])(" ".join(dict.fromkeys(map(str, faults.values()))))
    best, t1w = max(found, key=lambda pair: (not pair[0].doubts, pair[0].fit.interior))
    if t1w.path != t1ws[0]:
        reason = faults.get(t1ws[0]) or f"With that one, {' and '.join(found[0][0].doubts)}."
        note(f"{t1w.path.name} is used in place of {t1ws[0].name}. {reason}")
    return best, t1w


@lru_cache(maxsize=T1WS_REMEMBERED)
def _registered(path: Path, modified: int, threads: int) -> T1w:
    with blaming(path):
        return T1w(path, register_anatomy(Volume.of_scan(*read_volume(path)), threads))


@contextmanager
def blaming(path: Path, t1w: Path | None = None) -> Iterator[None]:
    try:
        yield
    except UnusableImageError as error:
        if isinstance(error, ThinCoverageError):
            fix = "Give an image that covers more of the brain"
        else:
            shown = f"it and {t1w.name} show" if t1w else "it shows"
            fix = (
                f"Check in a viewer that {shown} this person's brain, the right way up, and "
                "correct the image or its header"
            )
        raise DataError(
            f"Cannot preprocess {path}: {error}. {fix}; or give fMRIPrep's output with "
            "--derivatives."
        ) from error


def save_registration(
    prefix: Path, found: Registration, t1w: T1w | None
) -> run_status.Registration:
    """Write the registration's files, and return its entry in the run's record."""
    preprocessed.write_transform(prefix, "boldref", TEMPLATE_SPACE, found.from_template)
    entry = run_status.Registration(
        TEMPLATE_SPACE, run_status.Fit(*found.fit), doubtful=tuple(found.doubts)
    )
    if not t1w:
        return entry
    preprocessed.write_transform(prefix, "boldref", "T1w", found.from_target)
    anatomy, own = t1w.anatomy, preprocessed.anatomy_prefix(prefix, t1w.path)
    preprocessed.write_transform(own, "T1w", TEMPLATE_SPACE, anatomy.from_template)
    preprocessed.write_warps(own, TEMPLATE_SPACE, *t1w.warp_files)
    image = anatomy.image
    path = preprocessed.write_anatomy(own, TEMPLATE_SPACE, image.data, image.affine)
    tissues = anatomy.warp.pull(anatomy.tissues.seen_through(anatomy.from_template), bundled("T1w"))
    preprocessed.write_tissues(own, TEMPLATE_SPACE, tissues.data, tissues.affine, TISSUE_NAMES)
    return msgspec.structs.replace(
        entry,
        method="nonlinear",
        t1w=str(path.relative_to(root_of(prefix))),
        t1w_fit=run_status.Fit(*anatomy.fit),
        smallest_jacobian=anatomy.warp.smallest_jacobian,
    )
