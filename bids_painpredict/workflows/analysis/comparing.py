"""--contrast and --stimulus-column: the ratings, the models and the signatures side by side."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from bids_painpredict.designs.registry import design_of
from bids_painpredict.errors import UsageError
from bids_painpredict.evaluation import contrasts, intensities
from bids_painpredict.evaluation.contrasts import NO_LEVEL, Compared, Contrast, Values
from bids_painpredict.evaluation.scores import Scores
from bids_painpredict.evaluation.statistic import Statistic
from bids_painpredict.inputs.conditions import read_sides
from bids_painpredict.inputs.tables import same_label
from bids_painpredict.models.anchor import Anchor, covers, pain_free_stretches
from bids_painpredict.models.features.signature import Signature
from bids_painpredict.models.learner import Learner
from bids_painpredict.settings import Settings, split_contrast
from bids_painpredict.study import Array, Study
from bids_painpredict.workflows.analysis import signatures

DOT = "Dot products, in the data's own units."


@dataclass(frozen=True, eq=False)
class Comparisons:
    """`study` has every run. The models' may lack those with no target, or have one row a run."""

    study: Study
    settings: Settings
    responses: dict[str, pd.DataFrame]
    contrasts: Sequence[Contrast]

    @classmethod
    def read(cls, study: Study, settings: Settings) -> "Comparisons":
        responses = signatures.signature_responses(study, settings.analysis)
        # Where the participant level kept no samples, the runs stand for them.
        study = study if len(study.run_of_row) else study.by_run(study.design)
        return cls(study, settings, responses, _contrasts(study, settings))

    def refuse_without_levels(self, learners: Sequence[Learner], statistic: Statistic) -> None:
        """Before any work: a comparison between runs needs something that knows their levels."""
        brains = [each for each in learners if each.uses_brain_alone]
        if any(each.keeps_level(statistic.study, statistic.targets) for each in brains):
            return
        for contrast in self.contrasts:
            if not contrast.lies_within_runs(self.study):
                raise UsageError(f"--contrast {contrast.text} compares runs. {NO_LEVEL}")

    def tables(
        self, scored: Iterable[Scores] = (), no_level: str = NO_LEVEL
    ) -> dict[str, pd.DataFrame]:
        """By name. `no_level` says why a model that cannot compare runs cannot."""
        models = [scores for scores in scored if scores.learner.role == "model"]
        found = {"responses": signatures.responses_table(self.study, self.responses)}
        compared = self._compare(self.contrasts, models, no_level)
        _refuse_unanswered(compared)
        if compared:
            found["contrasts"] = contrasts.contrasts_table(compared)
            found["conditions"] = pd.concat([each.means for each in compared], ignore_index=True)
        column = self.settings.analysis.stimulus_column
        if column and column != "rating" and column in self.study.as_given:
            found |= self._by_intensity(column, models, no_level)
        return {name: table for name, table in found.items() if len(table)}

    def _by_intensity(
        self, column: str, models: Sequence[Scores], no_level: str
    ) -> dict[str, pd.DataFrame]:
        levels = intensities.intensities_of(self.study, column)
        pairs = intensities.pairs_of(column, levels)
        measured = self._measured(None, models, no_level)
        # Where each run has one intensity, means without a level would all be the same.
        within_runs = any(pair.lies_within_runs(self.study) for pair in pairs)
        known = [each for each in measured if within_runs or not each.no_level]
        compared = [
            contrasts.compare(self.study, pair, each) for pair in pairs for each in measured
        ]
        return {
            "intensities": intensities.intensities_table(self.study, levels, known),
            "discrimination": contrasts.contrasts_table(compared).filter(regex="^(?!slope)"),
        }

    def _compare(
        self, wanted: Sequence[Contrast], models: Sequence[Scores], no_level: str
    ) -> list[Compared]:
        return [
            contrasts.compare(self.study, contrast, measured, with_slope=True)
            for contrast in wanted
            for measured in self._measured(contrast, models, no_level)
        ]

    def _measured(
        self, contrast: Contrast | None, models: Sequence[Scores], no_level: str
    ) -> list[Values]:
        predicted = [predicted_values(scores, contrast, self.study, no_level) for scores in models]
        ratings = self.study.ratings
        if models and design_of(first := models[0].statistic.study).one_target_per_person:
            numbers = np.nan if models[0].statistic.kind.classifies else models[0].statistic.targets
            ratings = _on_rows_of(self.study, first, np.full(len(first.runs), numbers))
        rated = [Values("rating", None, ratings)] if np.isfinite(ratings).any() else []
        return [*rated, *predicted, *self._signatures]

    @cached_property
    def _signatures(self) -> list[Values]:
        study, rows = self.study, np.arange(len(self.study.run_of_row))
        found = [
            Values(Signature.name, name, table["dot"].to_numpy(), targets=study.ratings, note=DOT)
            for name, table in self.responses.items()
        ]
        if not found or design_of(study).keeps_level(Signature.signals):
            return found
        stretches = pain_free_stretches(
            study, rows, study.ratings, self.settings.analysis.pain_free
        )
        if stretches is None or not covers(stretches, study, rows):
            return [replace(each, no_level=NO_LEVEL) for each in found]
        anchor = Anchor(stretches, np.zeros(1))
        return [
            replace(
                each, values=anchor.apply(each.values[:, None], study, rows)[:, 0], anchor=stretches
            )
            for each in found
        ]


def _contrasts(study: Study, settings: Settings) -> list[Contrast]:
    return [
        Contrast(text, *split_contrast(text)[1:], read_sides(study, text, settings))
        for text in settings.analysis.contrast
    ]


def predicted_values(
    scores: Scores, contrast: Contrast | None, study: Study, no_level: str = NO_LEVEL
) -> Values:
    validation, kind = scores.validation, scores.statistic.kind
    spelling = {same_label(name): name for name in kind.names}
    sides = (contrast.first, contrast.second) if contrast else ("", "")
    first, second = (spelling.get(same_label(side), "") for side in sides)
    values = kind.towards(validation.levelled, first, second)
    if values is None:
        values = np.full(len(validation.decisions), np.nan)
    return Values(
        *scores.learner.label,
        _on_rows_of(study, validation.study, values),
        no_level=None if validation.keeps_level else no_level,
        anchor=validation.anchor,
        targets=_on_rows_of(study, validation.study, scores.statistic.targets),
        kind=kind,
        shares_training=scores.shares_training,
        personal=scores.statistic.personal,
        circular=scores.learner.circular,
        note=kind.describe_towards(first, second),
    )


def _on_rows_of(study: Study, own: Study, values: Array) -> Array:
    """Values for the rows of `own`, which has some of the runs of `study`. The others get NaN."""
    if own is study:
        return values
    by_run = {run.name: values[rows] for run, rows, _ in own.split_by_run(np.arange(len(values)))}
    parts = [np.broadcast_to(by_run.get(run.name, np.nan), len(run.samples)) for run in study.runs]
    return np.concatenate(parts)


def _refuse_unanswered(compared: Sequence[Compared]) -> None:
    """Stop if the brain can answer a contrast in none of the rows."""
    refusals = defaultdict(list)
    for each in compared:
        if each.row["features"] != "rating":
            refusals[each.row["contrast"]].append(each.refusal)
    for text, reasons in refusals.items():
        if all(reasons):
            raise UsageError(f"--contrast {text} cannot be answered. {reasons[0]}")
