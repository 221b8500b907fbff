"""The maps find simulated sources, and nothing where there is only slow drift."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from bids_painpredict.evaluation.crossval import cross_validate
from bids_painpredict.evaluation.estimates import ALPHA
from bids_painpredict.evaluation.statistic import Statistic
from bids_painpredict.models.recipe import Recipe
from bids_painpredict.option_rules import MAPS
from bids_painpredict.questions.brain_maps import Maps
from bids_painpredict.questions.question import Evidence
from bids_painpredict.settings import Analysis, Execution
from bids_painpredict.simulation import SOURCES
from bids_painpredict.workflows import significance
from tests.studies import SMALL, TRIALS, study_of

CONTINUOUS = replace(SMALL, people=6, volumes=80, tr=15.0, voxel_mm=8.0, noise=0.3, drift=0.4)
KINDS = "pattern", "weight"


def maps_of(study, features="clusters"):
    analysis = Analysis(maps=MAPS, searchlight_radius=8.0, n_permutations=0)
    validation = cross_validate(study, Recipe(features, analysis=analysis))
    statistic = Statistic(study, study.ratings, folds=validation.folds)
    scored = significance.Tester(statistic, Execution(nprocs=1)).assess([validation])
    evidence = Evidence(study, analysis, Execution(nprocs=1), {}, (), statistic, (), {}, scored)
    maps = Maps().answer(evidence)
    images = {name: values.ravel() for name, (values, _) in maps.maps.items()}
    return images, {name: parts[0] for name, parts in maps.tables.items()}


def passed(logp):
    return logp >= np.float32(-np.log10(ALPHA))


@pytest.mark.parametrize("features", ["clusters", "multiscale"])
@pytest.mark.parametrize("scenario", [CONTINUOUS, TRIALS], ids=["continuous", "trials"])
@pytest.mark.studies
def test_every_map_finds_the_sources(scenario, features):
    study = study_of(scenario, people=8, voxel_mm=8.0, noise=0.3, drift=0.3)
    images, tables = maps_of(study, features)
    pattern, weight = (f"features-{features}_machine-numethod_stat-{kind}" for kind in KINDS)
    atlas = study.atlas
    gain = np.array([SOURCES.get(name, 0) for name in atlas.regions])[atlas.voxel_regions]
    source = gain != 0
    near = ndimage.binary_dilation(atlas.to_volume(source))[atlas.labels > 0]
    for found, allowed in (
        (images[f"{pattern}stable"] != 0, source),
        (images[f"{weight}stable"] != 0, source),
        (passed(images["stat-glmlogp"]), source),
        (passed(images["stat-searchlightlogp"]), near),
    ):
        assert len(set(atlas.voxel_regions[found & source])) >= 5
        assert allowed[found].mean() >= 0.95
    for name in (pattern, weight, "stat-glm"):
        strongest = np.argsort(-np.abs(images[name]))[:20]
        # Some large weights of whitened region means cancel noise, and do not mark a source.
        cancels_noise = name == weight and features == "multiscale" and scenario is TRIALS
        share = np.mean(images[name][strongest] * gain[strongest] > 0)
        assert share >= (0.7 if cancels_noise else 0.9)

    ranking = tables["ranking"]
    is_source = ranking["region"].isin(SOURCES)
    # A region that cancels noise can rank among the sources, though it fails alone.
    assert is_source[:4].all() and is_source[:6].sum() >= 5
    alone = is_source[ranking["score_alone_p"] <= ALPHA]
    assert len(alone) >= 5 and alone.all()
    assert ranking["selected_share"][is_source].sum() > 0.6 * ranking["selected_share"].sum()
    sufficient = tables["sufficient"].iloc[0]
    assert sufficient["n_regions"] <= 9
    assert sufficient["difference"] > -0.05
    assert sufficient["p_value"] <= ALPHA


@pytest.mark.parametrize("shared_clock", [False, True])
@pytest.mark.studies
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
