"""--apply-model at the participant level: predict each run, and score it where it has targets."""

import logging
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from bids_painpredict.designs.registry import design_of
from bids_painpredict.errors import DataError
from bids_painpredict.outputs import glossary
from bids_painpredict.outputs.model_files import SavedModel, load_model
from bids_painpredict.outputs.model_settings import settings_for_model
from bids_painpredict.outputs.status import run_file
from bids_painpredict.outputs.writing import write_table
from bids_painpredict.settings import Settings
from bids_painpredict.study import Array, Run, Study
from bids_painpredict.workflows.analysis.unused_options import name_options_beside_model
from bids_painpredict.workflows.extraction.other_study import refuse_training_folder
from bids_painpredict.workflows.known_people import SHARED_KEY, shared_with_training, stored_digests
from bids_painpredict.workflows.model_targets import scale_fault, targets_for
from bids_painpredict.workflows.participant import run_participants

log = logging.getLogger(__name__)

REMARKS = {
    "train": " The model was trained on this run.",
    "same-person": " The model was trained on other runs of this person.",
    "test": "",
}


def predict_participants(settings: Settings) -> None:
    assert settings.apply_model is not None
    saved = load_model(settings.apply_model).anchored_on(settings.analysis.pain_free)
    refuse_training_folder(settings.output_dir, settings.apply_model, saved.training_runs)
    name_options_beside_model(settings)
    settings = settings_for_model(settings, saved)
    predicting = Predicting(saved, settings, shared_with_training(saved, settings))
    atlas = None if saved.personal_atlases else saved.atlas
    run_participants(settings, atlas, predicting.write_run)
    if predicting.scale_faults and all(predicting.scale_faults):
        raise DataError(f"The runs are predicted, but not scored. {predicting.scale_faults[0]}")


@dataclass(frozen=True)
class Predicting:
    saved: SavedModel
    settings: Settings
    shared: dict[str, set[str]]  # each person's digests that are among the training data
    scale_faults: list[str | None] = field(default_factory=list)  # one for each rated run

    def write_run(self, run: Run, prefix: Path) -> None:
        model, study = self.saved.model, self.saved.accept(Study([run]))
        rows = np.arange(len(study.run_of_row))
        decisions = model.decide(study, rows)[:, 0]
        table = study.as_given[["onset"]] if design_of(study).has_time_series else study.as_given
        table = table.assign(prediction=model.kind.labels(model.kind.decode(decisions)))
        if bounds := self.saved.interval(decisions[:, 0], study):
            table = table.assign(lower=bounds[0], upper=bounds[1])
        shared = self._shared_by(run)
        split = "train" if shared & run.identities else "same-person" if shared else "test"
        about: dict[str, object] = {"Model": Path(str(self.settings.apply_model)).name}
        about |= {"InTrainingSet": split == "train", "KnownPerson": split != "test"}
        about |= {SHARED_KEY: sorted(shared)}
        about |= {"ComparableBetweenRuns": model.keeps_level(study, rows)}
        sidecar = glossary.sidecar("prediction", table.columns) | about
        write_table(run_file(prefix, "desc-prediction_timeseries.tsv"), table, sidecar)
        if design_of(study).one_target_per_person:
            return
        if scores := self._scores(study, decisions, prefix.name):
            table = pd.DataFrame([{"participant_id": run.participant, "split": split} | scores])
            sidecar = glossary.sidecar("external", table.columns) | about
            write_table(run_file(prefix, "desc-prediction_metrics.tsv"), table, sidecar)
            shown = ", ".join(f"{name} {value:.2f}" for name, value in list(scores.items())[:2])
            log.info("%s: %s.%s", prefix.name, shown, REMARKS[split])

    def _shared_by(self, run: Run) -> set[str]:
        own = run.identities | stored_digests(self.settings.output_dir, run.participant)
        return own.intersection(self.saved.training_runs) | self.shared.get(run.participant, set())

    def _scores(self, study: Study, decisions: Array, name: str) -> dict[str, float]:
        targets = targets_for(self.saved, study, self.settings).values
        rated = np.isfinite(targets)
        if not rated.any():
            log.info(
                "%s: predicted. It has no %s to score it by.", name, self.saved.model.kind.noun
            )
            return {}
        self.scale_faults.append(fault := scale_fault(self.saved, study))
        if fault:
            log.warning("%s: predicted, but not scored. %s", name, fault)
            return {}
        scores = self.saved.model.kind.metrics(targets[rated], decisions[rated], decisions[rated])
        if bounds := self.saved.interval(decisions[rated, 0], study):
            inside = (bounds[0] <= targets[rated]) & (targets[rated] <= bounds[1])
            scores["interval_coverage"] = inside.mean()
        return scores | {"n_samples": rated.sum()}
