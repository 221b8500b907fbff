"""Saved models: versioned arrays and JSON in one .npz, with no pickles."""

import json
import zipfile
import zlib
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from bids_painpredict import __version__
from bids_painpredict.errors import DataError
from bids_painpredict.inputs.reading import listed, opening
from bids_painpredict.machines.kernels import Kernel
from bids_painpredict.machines.predictor import Expansion, Predictor
from bids_painpredict.models.features import VOXEL_FEATURES, Extractor
from bids_painpredict.models.model import Model
from bids_painpredict.models.scaling import Scaling
from bids_painpredict.outputs.writing import atomic, plain
from bids_painpredict.settings import Design, Ratings, Signals, Target
from bids_painpredict.study import Array, Atlas, Study
from bids_painpredict.study.spaces.registry import restore_atlas

FORMAT, FORMAT_VERSION = "bids_painpredict model", 1
MOST_BYTES = 8 * 2**30


@dataclass(frozen=True)
class SavedModel:
    """A model, and all that new scans must share with those it learnt from."""

    model: Model
    machine: str
    design: Design
    atlas: Atlas  # with personal atlases, only its region names count
    personal_atlases: bool
    ratings: Ratings
    signals: Signals
    target: Target
    classes: tuple[str, ...]
    margin: float | None  # half the width of the 90% prediction interval
    training_runs: tuple[str, ...]  # their digests, to recognise a run that is not new

    @property
    def extractor(self) -> Extractor:
        assert self.model.extractor is not None
        return self.model.extractor

    def predict(self, study: Study) -> Array:
        """A rating, or a position in `classes`, for each sample. Ratings are not read."""
        return self.model.predict(self.accept(study))

    def accept(self, study: Study) -> Study:
        """The study as the model reads it, unless it does not fit."""
        study = study.by_run() if self.design == "none" else study
        for run in study.runs:
            if run.design != self.design:
                fault = f"its design is {run.design}, and the model's is {self.design}"
            elif run.atlas.regions != self.atlas.regions:
                fault = f"the model needs the regions {listed(self.atlas.regions)}"
            elif self.extractor.name in VOXEL_FEATURES and run.atlas.digest != self.atlas.digest:
                fault = "its voxels lie on another atlas"
            elif np.isnan(run.regions[0, self._used_regions(study)]).mean() > 0.5:
                fault = "it covers less than half of the regions that the model uses"
            else:
                continue
            raise DataError(
                f"A run of {run.participant} does not fit the model: {fault}. "
                "Give scans like those that it was trained on, with --apply-model."
            )
        return study

    def _used_regions(self, study: Study) -> Array:
        scaling = self.model.scaling
        assert scaling is not None
        regions = self.extractor.feature_regions(study, len(scaling.gain))
        if regions is None or not len(scaling.kept):
            return np.flatnonzero(self.extractor.included)
        return np.unique(regions[scaling.kept])


def save_model(path: Path, saved: SavedModel) -> None:
    predictor, scaling, extractor = saved.model.predictor, saved.model.scaling, saved.extractor
    assert scaling is not None
    header = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "version": __version__,
        "features": extractor.name,
        "window": extractor.window,
        "columns": extractor.columns,
        "centre_runs": scaling.centre_runs,
        "expansions": [asdict(e.kernel) | {"columns": e.columns} for e in predictor.expansions],
        "atlas": saved.atlas.header,
        "tuning": saved.model.tuning and saved.model.tuning.chosen,
        "approximations": saved.model.approximations,
    }
    header |= {name: asdict(getattr(saved, name)) for name in ("ratings", "signals", "target")}
    simple = ("machine", "design", "personal_atlases", "classes", "margin", "training_runs")
    header |= {name: getattr(saved, name) for name in simple}
    arrays: dict[str, Any] = {"header": json.dumps(plain(header)), **saved.atlas.arrays}
    for owner, names in (
        (extractor, ("included", "voxel_values")),
        (scaling, ("mean", "gain", "kept", "whitening")),
        (predictor, ("intercept", "weights", "support")),
    ):
        arrays |= {name: getattr(owner, name) for name in names if getattr(owner, name) is not None}
    arrays |= {f"coefficients_{i}": e.coefficients for i, e in enumerate(predictor.expansions)}
    # Noisy floats hardly compress, so a large support would only cost time.
    large = predictor.support is not None and predictor.support.size > 2**20
    with atomic(path) as partial:
        (np.savez if large else np.savez_compressed)(partial, **arrays)


def load_model(path: str | Path) -> SavedModel:
    """Read a `*_model.npz` that the group level wrote."""
    path = Path(path)
    try:
        with opening(path), path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            assert archive.zip is not None
            if sum(entry.file_size for entry in archive.zip.infolist()) > MOST_BYTES:
                raise DataError(f"{path} unpacks to more than the limit of 8 GiB. Check the file.")
            header = json.loads(str(archive["header"]))
            if header["format_version"] > FORMAT_VERSION:
                raise DataError(
                    f"{path} has format version {header['format_version']}, and this release "
                    f"reads up to {FORMAT_VERSION}. Upgrade bids_painpredict."
                )
            return _build(header, dict(archive))
    except DataError:
        raise
    except (zipfile.BadZipFile, zlib.error, ValueError, LookupError, TypeError) as error:
        raise DataError(
            f"{path} is not a whole model of bids_painpredict. Give a *_model.npz from the "
            "group folder of an analysis."
        ) from error


def _build(header: dict[str, Any], arrays: dict[str, Array]) -> SavedModel:
    expansions = []
    for index, kernel in enumerate(header["expansions"]):
        columns = _tuples(kernel).pop("columns")
        shape = {name: value for name, value in kernel.items() if name != "columns"}
        expansions.append(Expansion(Kernel(**shape), arrays[f"coefficients_{index}"], columns))
    header = _tuples(header)
    model = Model(
        Predictor(arrays["intercept"], arrays.get("weights"), arrays.get("support"), expansions),
        len(header["classes"]),
        Extractor(
            header["features"],
            arrays["included"],
            header["window"],
            header["columns"],
            arrays.get("voxel_values"),
        ),
        Scaling(
            header["centre_runs"],
            arrays["mean"],
            arrays["gain"],
            arrays["kept"],
            arrays.get("whitening"),
        ),
        approximations=header["approximations"],
    )
    return SavedModel(
        model,
        header["machine"],
        header["design"],
        restore_atlas(header["atlas"], arrays),
        header["personal_atlases"],
        Ratings(**_tuples(header["ratings"])),
        Signals(**header["signals"]),
        Target(**header["target"]),
        header["classes"],
        header["margin"],
        header["training_runs"],
    )


def _tuples(content: dict[str, Any]) -> dict[str, Any]:
    return {key: tuple(v) if isinstance(v, list) else v for key, v in content.items()}
