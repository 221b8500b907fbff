"""The default must keep blocks as `motion` does, and a slow episode as no denoising does."""

import numpy as np
import pytest

from bids_painpredict.signals.denoising import denoise

COUNT, TR, REGIONS = 300, 4.0, 40
KEPT = np.ones(COUNT, bool)
TIMES = TR * np.arange(COUNT)
RESPONSES = {"blocks": TIMES // 40 % 2, "episode": np.interp(TIMES, [250, 350, 750], [0, 1, 0])}


def regions_and_motion(response, artefact, seed):
    """Only the first region responds, with an r of 0.97."""
    rng = np.random.default_rng(seed)
    motion = rng.standard_normal((COUNT, 6)).cumsum(axis=0)
    motion /= motion.std(axis=0)
    regions = 1000 + rng.standard_normal((REGIONS, COUNT))
    regions[0] += 4 * response / response.std()
    return regions + artefact * rng.standard_normal((REGIONS, 6)) @ motion.T, motion


def whitened(signals, motion, probes=None, kept=KEPT):
    probes, signals = signals if probes is None else probes, signals.copy()
    denoise(signals, motion, kept, probes.T)
    return signals


@pytest.mark.parametrize(("artefact", "least"), [(0, 0.96), (2, 0.92)])
@pytest.mark.parametrize("name", RESPONSES)
def test_a_response_survives_a_wandering_head(name, artefact, least):
    response = RESPONSES[name]
    found = [whitened(*regions_and_motion(response, artefact, seed))[0] for seed in range(10)]
    assert np.corrcoef(response, found)[0, 1:].mean() > least


@pytest.mark.parametrize("name", RESPONSES)
def test_an_artefact_of_motion_that_follows_the_pain_is_removed(name):
    rng, response = np.random.default_rng(0), RESPONSES[name] / RESPONSES[name].std()
    motion = 0.1 * rng.standard_normal((COUNT, 6))
    motion[:, 2] += response
    regions = rng.standard_normal((REGIONS, COUNT)) + rng.normal(0, 3, (REGIONS, 1)) * motion[:, 2]
    assert np.abs(np.corrcoef(response, whitened(regions, motion))[0, 1:]).mean() < 0.1


def test_the_step_is_linear_and_blind_to_censored_volumes():
    regions, motion = regions_and_motion(RESPONSES["episode"], 2, 0)
    kept = np.arange(COUNT) % 37 > 0
    spoilt = np.where(kept, regions, 1e9)
    mean = whitened(regions.mean(axis=0, keepdims=True), motion, regions, kept)
    np.testing.assert_allclose(whitened(spoilt, motion, kept=kept).mean(axis=0), mean[0])
