"""The maps find simulated sources, and nothing where there is only slow drift."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from bids_painpredict.evaluation.crossval import cross_validate
from bids_painpredict.evaluation.maps.correction import ALPHA
from bids_painpredict.evaluation.scores import Scores
from bids_painpredict.evaluation.statistic import Statistic
from bids_painpredict.models.recipe import Recipe
from bids_painpredict.option_rules import MAPS
from bids_painpredict.questions.brain_maps import Maps
from bids_painpredict.questions.question import Evidence
from bids_painpredict.settings import Analysis, Execution
from bids_painpredict.simulation import SOURCES
from bids_painpredict.workflows.significance import cheap_test
from tests.studies import SMALL, TRIALS, study_of

CONTINUOUS = replace(SMALL, people=6, volumes=80, tr=15.0, voxel_mm=8.0, noise=0.3, drift=0.4)
PATTERN = "features-clusters_machine-numethod_stat-pattern"


def maps_of(study):
    analysis = Analysis(maps=MAPS, searchlight_radius=8.0)
    validation = cross_validate(study, Recipe())
    statistic = Statistic(study, study.ratings, folds=validation.folds)
    scores = Scores(statistic, validation, cheap_test(statistic, validation))
    scored = {validation.learner: scores}
    evidence = Evidence(study, analysis, Execution(nprocs=1), {}, (), statistic, (), {}, scored)
    maps = Maps().answer(evidence)
    images = {name: values.ravel() for name, (values, _) in maps.maps.items()}
    return images, {name: parts[0] for name, parts in maps.tables.items()}


def passed(logp):
    return logp >= np.float32(-np.log10(ALPHA))


@pytest.mark.parametrize("scenario", [CONTINUOUS, TRIALS], ids=["continuous", "trials"])
def test_every_map_finds_the_sources(scenario):
    study = study_of(scenario, people=6, voxel_mm=8.0, noise=0.3, drift=0.3)
    images, tables = maps_of(study)
    atlas = study.atlas
    gain = np.array([SOURCES.get(name, 0) for name in atlas.regions])[atlas.voxel_regions]
    source = gain != 0
    near = ndimage.binary_dilation(atlas.to_volume(source))[atlas.labels > 0]
    stable = images[f"{PATTERN}stable"] != 0
    for found, allowed in (
        (passed(images["stat-glmlogp"]), source),
        (passed(images["stat-searchlightlogp"]), near),
    ):
        assert len(set(atlas.voxel_regions[found & source])) >= 5
        assert allowed[found].mean() >= 0.9
    # Stability limits the share of false clusters on average, so one may slip through.
    assert len(set(atlas.voxel_regions[stable & source])) >= 5
    assert len(set(atlas.voxel_regions[stable & ~source])) <= 1
    for name in (PATTERN, PATTERN.replace("pattern", "weight"), "stat-glm"):
        strongest = np.argsort(-np.abs(images[name]))[:20]
        assert np.mean(images[name][strongest] * gain[strongest] > 0) >= 0.9

    ranking = tables["ranking"]
    is_source = ranking["region"].isin(SOURCES)
    # Sources stand in for each other, so below the strongest the losses tie with those of noise.
    assert is_source[:3].all() and is_source[:9].sum() >= 5
    assert is_source[ranking["score_alone_p"] <= ALPHA].tolist()[:3] == [True] * 3
    assert ranking["selected_share"][is_source].sum() > 0.6 * ranking["selected_share"].sum()
    sufficient = tables["sufficient"].iloc[0]
    assert sufficient["n_regions"] <= 9
    assert sufficient["difference"] > -0.05
    assert sufficient["p_value"] <= ALPHA


@pytest.mark.parametrize("shared_clock", [False, True])
def test_drift_alone_is_seldom_found(shared_clock):
    alarms = []
    for seed in range(5):
        null = replace(CONTINUOUS, people=5, voxel_mm=10.0, signal=0.0, drift=1.2, seed=seed)
        images, tables = maps_of(study_of(null, shared_clock=shared_clock))
        alarms.append(
            [
                passed(images["stat-glmlogp"]).any(),
                passed(images["stat-searchlightlogp"]).any(),
                any(values.any() for name, values in images.items() if name.endswith("stable")),
                (tables["ranking"]["score_alone_p"] <= ALPHA).any(),
                tables["sufficient"]["p_value"].item() <= ALPHA,
            ]
        )
    assert np.sum(alarms, axis=0).max() <= 1
