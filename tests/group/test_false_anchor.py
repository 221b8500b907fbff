"""A saved model's pain-free stretch gives no level where it is painful, or outside the run."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

from tests.participant.builders import TinyStudy, episode, write
from tests.studies import run, table

TIMES = 2.0 * np.arange(60)
LATE = episode(TIMES - 20)  # no pain in the first half minute
RELIEF = 80 - 0.6 * LATE


def dataset(folder, pain, seed):
    study = TinyStudy(folder)
    study.runs = seed
    for person in (1, 2, 3):
        events = pd.DataFrame({"onset": TIMES, "duration": 2.0, "vas": pain})
        files = study.add_parcels(f"sub-{person}_task-pain", events=events)
        write(files.series, files.data.add(pain / 5, axis=0))
    return study


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    study = dataset(tmp_path_factory.mktemp("anchor"), LATE, 0)
    assert study.run("--lag", "0") == run(study.bids, study.out, "group") == 0
    return study.out / "group" / "task-pain_desc-main_model.npz"


def applied(study, model, *options):
    """The first run's sidecar and scores, and the group's record."""
    for level in ("participant", "group"):
        assert run(study.bids, study.out, level, "--apply-model", model, *options) == 0
    (scores,) = study.out.glob("sub-1/func/*prediction_metrics.tsv")
    (record,) = study.out.glob("group/*_analysis.json")
    sidecar = json.loads(scores.with_suffix(".json").read_text())
    return sidecar, pd.read_csv(scores, sep="\t").iloc[0], record.read_text()


@pytest.mark.parametrize(
    ("pain", "options", "why"),
    [
        (RELIEF, (), "is rated as painful in sub-1"),
        (LATE, ("--pain-free", 500, 600), "lies outside sub-1"),
    ],
)
def test_only_changes_within_runs_are_scored(model, tmp_path, pain, options, why):
    study = dataset(tmp_path, pain, 10)
    sidecar, scores, record = applied(study, model, *options)
    assert not sidecar["ComparableBetweenRuns"]
    assert scores["pearson_r"] > 0.9 and scores[["mae", "r2"]].isna().all()
    summary = table(study.out, "summary", "external").iloc[0]
    assert summary["within_run_r"] > 0.9 and np.isnan(summary["between_person_r"])
    assert why in record

    # Ratings decide how the predictions are scored, and never what they are.
    predictions = table(study.out, "predictions", "external", participant_id="sub-1")
    for events in study.bids.glob("sub-*/func/*_events.tsv"):
        write(events, pd.read_csv(events, sep="\t").assign(vas=LATE))
    shutil.rmtree(study.out)
    sidecar, _, _ = applied(study, model, *options)
    assert sidecar["ComparableBetweenRuns"] == (not options)
    again = table(study.out, "predictions", "external", participant_id="sub-1")
    np.testing.assert_allclose(again["prediction"], predictions["prediction"])
