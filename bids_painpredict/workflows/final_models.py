"""The models that are kept: each fitted on everyone and, under personal folds, on each person."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from bids_painpredict.evaluation import margins
from bids_painpredict.evaluation.scores import Scores
from bids_painpredict.evaluation.statistic import Statistic, rated_rows
from bids_painpredict.models.learner import Learner
from bids_painpredict.models.model import BrainModel
from bids_painpredict.models.pipeline import with_pattern
from bids_painpredict.models.recipe import Recipe
from bids_painpredict.outputs.cohort import Cohort
from bids_painpredict.outputs.model_files import SavedModel
from bids_painpredict.outputs.results import model_entities
from bids_painpredict.parallel import run_jobs
from bids_painpredict.settings import Execution, Target
from bids_painpredict.signals.image_sizes import typical_size
from bids_painpredict.signals.shared_voxels import SharedVoxels
from bids_painpredict.study import Array
from bids_painpredict.study.unlike_scales import peaks_of

MAX_RUNS_SIZED = 100  # enough to know the images' typical size


def fit_final_models(
    scored: Mapping[Learner, Scores], cohort: Cohort, target: Target, execution: Execution
) -> dict[str, SavedModel]:
    """By the entities of their files. The first model of everyone has none."""
    # A circular model needs a person's ratings to predict them, so there is none to keep.
    recipes = [each for each in scored if isinstance(each, Recipe) and not each.circular]
    if not recipes:
        return {}
    statistic = scored[recipes[0]].statistic
    study = statistic.study
    owners = {"": np.concatenate(statistic.people)}
    if statistic.personal:
        for rows in statistic.people:
            name = study.participants[study.person_of_row[rows[0]]].replace("sub-", "")
            owners[f"sub-{''.join(filter(str.isalnum, name))}_"] = rows
    trained = np.concatenate([fold.train for fold in statistic.folds])
    owners = {owner: rows[np.isin(rows, trained)] for owner, rows in owners.items()}
    jobs = {
        owner + (f"{model_entities(*recipe.label)}_" if index else ""): (recipe, rows)
        for owner, rows in owners.items()
        for index, recipe in enumerate(recipes)
        if len(rows)
    }
    fitted = run_jobs(_fit, statistic, list(jobs.values()), execution, "final models")
    return {
        entities: _described(model, scored[recipe], rows, cohort, target)
        for (entities, (recipe, rows)), model in zip(jobs.items(), fitted, strict=True)
    }


def _fit(statistic: Statistic, job: tuple[Recipe, Array]) -> BrainModel:
    recipe, rows = job
    training = recipe.training(statistic.study, rows, statistic.targets[rows, None])
    return with_pattern(recipe.fit_one(training), training).on_features()


def _described(
    model: BrainModel, scores: Scores, rows: Array, cohort: Cohort, target: Target
) -> SavedModel:
    study, ratings = scores.statistic.study, cohort.ratings
    runs = [study.runs[index] for index in np.unique(study.run_of_row[rows])]
    people = {run.participant for run in runs}
    margin = None
    if not model.kind.classifies:
        units = study.person_of_row if len(people) > 1 else study.run_of_row
        errors = np.abs(scores.statistic.targets - scores.validation.decisions[:, 0])[rows]
        margin = margins.margin([errors[own] for own in rated_rows(units[rows], errors)])
    peaks = [peak for name, peak in peaks_of(study).items() if name in people]
    return SavedModel(
        model,
        scores.learner.label[1],
        study.design,
        study.atlas,
        study.has_personal_atlases,
        ratings if cohort.rating_column_given else replace(ratings, rating_column=None),
        cohort.signals,
        target,
        margin,
        tuple(sorted(digest for run in runs for digest in run.identities)),
        float(np.median(peaks)) if peaks and target.predicts_ratings else None,
        personal=len(people) == 1,
        rating_scale=study.scale,
        image_size=typical_size(runs[:: len(runs) // MAX_RUNS_SIZED + 1]),
        shared_voxels=SharedVoxels.of(study),
    )
