"""Stimuli and their ratings. An unanswered trial never takes the rating of another."""

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from bids_painpredict import load_study
from tests.participant.builders import TinyStudy, rows, write

TYPED = "onset duration trial_type rating / "
HEAT = "--stimulus-events trial_type=heat"
ANSWERED = " / 80 4 heat n/a / 88 3 rating 9"


@pytest.mark.parametrize(
    ("events", "options", "expected"),
    [
        (TYPED + "10 4 heat 5 / 40 4 warm 2 / 70 4 heat n/a", "", {10: 5, 40: 2}),
        (TYPED + "8 1 cue n/a / 10 4 heat 5 / 38 1 cue n/a / 40 4 heat 2", "", {10: 5, 40: 2}),
        (TYPED + "10 4 heat 5 / 20 3 rating n/a / 40 4 heat 2", "", {10: 5, 40: 2}),
        (TYPED + "10 4 heat n/a / 40 4 heat n/a / 48 3 rating 2", HEAT, {40: 2}),
        (TYPED + "10 4 heat n/a / 40 4 warm n/a / 48 3 rating 2" + ANSWERED, HEAT, {80: 9}),
        (TYPED + "10 4 heat n/a / 40 4 warm 2 / 80 4 heat 9", HEAT, {80: 9}),
        (TYPED + "n/a 4 heat n/a / n/a 3 rating 2" + ANSWERED, HEAT, {80: 9}),
        (TYPED + "10 4 heat n/a / n/a 4 heat n/a / 48 3 rating 2" + ANSWERED, HEAT, {80: 9}),
        (TYPED + "10 4 heat n/a / 14 2 isi n/a / 18 3 rating 2" + ANSWERED, HEAT, {10: 2, 80: 9}),
        (TYPED + "10 4 heat n/a / 14 2 ramp n/a / 18 3 pain 2", HEAT, {10: 2}),
        ("onset duration trial_type pain vas / 10 4 heat yes 5", "", {10: 5}),
        ("Onset\tTrial_Type\tvas / 10 Heat. 5 / 40 warm 2", HEAT, {10: 5}),
        (TYPED + "88 3 Rating 9 / 80 4 HEAT n/a", HEAT, {80: 9}),
        (TYPED + "80 4 heat n/a / 88 3 rating 9 / 125 4 heat n/a / 133 3 rating 1", HEAT, {80: 9}),
        (
            "onset duration temp vas / 10 4 48 n/a / 40 4 45 n/a / 48 3 n/a 2 / "
            "80 4 48.0 n/a / 88 3 n/a 9",
            "--stimulus-events temp=48",
            {80: 9},
        ),
        (
            "onset duration event vas / 10 4 hot n/a / 40 4 warm n/a / 48 3 scale 2 / "
            "80 4 hot n/a / 88 3 scale 9",
            "--stimulus-events event=hot --rating-events event=scale",
            {80: 9},
        ),
        (
            "onset duration trial_type site vas / 10 4 heat arm n/a / 40 4 heat leg n/a / "
            "48 3 rating leg 2 / 80 4 heat arm n/a / 88 3 rating arm 9",
            HEAT + " site=arm",
            {80: 9},
        ),
    ],
)
def test_pairing(study, events, options, expected):
    run = study.add_parcels(events=rows(events))
    assert study.run(*options.split()) == 0
    assert run.ratings() == expected


@pytest.mark.parametrize(
    "events",
    [
        "10 4 heat n/a / 40 4 warm 2 / 70 4 warm 3",
        "10 4 heat n/a / 40 4 warm n/a / 48 3 rating 2",
        "10 4 heat n/a / 40 4 warm n/a / 48 3 rating 2 / 70 4 warm n/a / 78 3 rating 3",
    ],
)
def test_a_run_with_no_answered_stimulus_borrows_nothing(study, events):
    run = study.add_parcels(events=rows(TYPED + events))
    assert study.run(*HEAT.split()) == 65
    assert run.status["Status"] == "skipped"


TRIAL = st.tuples(st.sampled_from(["heat", "warm"]), st.sampled_from(["yes", "n/a", "no row"]))


@settings(max_examples=30, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(TRIAL, max_size=6), st.booleans(), st.booleans(), st.booleans())
def test_each_trial_gets_its_own_rating_or_none(tmp_path, trials, cue, ramp, explicit):
    lines, expected = [], {}
    trials = [("heat", "yes"), *trials, ("warm", "yes"), ("heat", "yes")]
    for index, (kind, answer) in enumerate(trials):
        onset = 20 * index + 2
        lines += [f"{onset - 2} 1 cue n/a"] * cue + [f"{onset} 4 {kind} n/a"]
        lines += [f"{onset + 4} 2 ramp n/a"] * ramp
        if answer != "no row":
            lines.append(f"{onset + 9} 3 rating {index if answer == 'yes' else answer}")
        if (kind, answer) == ("heat", "yes"):
            expected[onset] = index
    study = TinyStudy(tmp_path)
    run = study.add_parcels(count=100, events=rows(TYPED + " / ".join(lines)))
    assert study.run(*HEAT.split(), *["--rating-events", "trial_type=rating"] * explicit) == 0
    assert run.ratings() == expected


@pytest.mark.parametrize(
    ("events", "options", "words"),
    [
        (TYPED + "10 4 heat n/a / 18 3 rating 2" + ANSWERED, "", HEAT),
        (TYPED + "10 4 heat n/a / 18 3 pain 2", "--rating-events trial_type=pain", HEAT),
        (TYPED + "10 4 heat n/a / 18 3 pain 2", "", HEAT),
        (TYPED + "10 4 big n/a / 18 3 n/a 2", "", "trial_type=big"),
        (TYPED + "10000 4000 heat 5 / 40000 4000 heat 2", "", "milliseconds"),
        (TYPED + "10 4000 heat 5 / 40 4000 heat 2", HEAT, "milliseconds"),
        (TYPED + "10 4 heat 5 / 40 4 heat high", "", "line 3"),
        (TYPED + "10 4 heat 5 / 40 4 heat inf", "", "line 3"),
        ("onset duration vas / 10 4 5 / 40 4 2", "", "--design"),
        ("onset duration vas pain / 10 4 5 1 / 40 4 2 1", "", "--rating-column"),
        ("onset duration vas vas / 10 4 5 1 / 40 4 2 1", "--design trials", "more than one"),
        ("duration vas / 4 5", "", 'no column "onset"'),
    ],
)
def test_ambiguous_or_faulty_events_stop(study, caplog, events, options, words):
    run = study.add_parcels(events=rows(events))
    assert study.run(*options.split()) == 65
    assert words in caplog.text
    assert run.events.name in caplog.text


@pytest.mark.parametrize(
    "scale",
    [
        {"Minimum": 0, "Maximum": 10},
        {"Levels": {"0": "no pain", "10": "worst pain"}},
        {"Levels": {"0": "no pain", "10": "worst pain", "-1": "no response"}},
    ],
)
def test_ratings_outside_the_declared_scale_are_named_and_left_out(study, caplog, scale):
    run = study.add_parcels(events=rows(TYPED + "10 4 a 10 / 30 4 a 999 / 50 4 a -1 / 70 4 a 0"))
    write(study.bids / "task-pain_events.json", {"rating": scale})
    assert study.run() == 0
    assert run.ratings() == {10: 10, 70: 0}
    assert "999" in caplog.text
    assert run.status["RatingScale"] == {"Minimum": 0, "Maximum": 10}


def test_unrated_trials_and_other_columns_are_stored(study):
    events = (
        "onset duration trial_type rating vas rt note / 10 4 heat x n/a n/a 007 / "
        "18 3 rating n/a 2 1.5 other / 50 4 heat y n/a n/a n/a"
    )
    study.add_parcels(events=rows(events))
    assert study.run(*HEAT.split(), "--rating-column", "VAS") == 0
    samples = load_study(study.out).as_given
    assert samples["rating"].isna().tolist() == [False, True]
    assert samples.loc[0].to_dict() == {
        "onset": 10, "rating": 2, "duration": 4, "rating_onset": 18,
        "trial_type": "heat", "events_rating": "x", "rt": "1.5", "note": "007",
    }  # fmt: skip


def test_ratings_of_stimuli_that_are_not_selected_are_counted(study, caplog):
    study.add_parcels(events=rows(TYPED + "10 4 haet n/a / 18 3 rating 2" + ANSWERED))
    assert study.run(*HEAT.split()) == 0
    assert "1 rating(s) belong to no selected stimulus" in caplog.text


def test_a_target_column_needs_no_ratings(study):
    events = "onset duration category / 10 4 face / 30 4 n/a / 50 4 house / 70 4 cat"
    run = study.add(events=rows(events))
    assert study.run("--target-column", "category", "--stimulus-events", "category=face,house") == 0
    assert load_study(study.out).samples["category"].tolist() == ["face", "house"]
    assert not run.output("desc-ratings_timeseries.tsv").exists()


def test_a_classification_keeps_unanswered_trials_and_says_nothing_of_them(study, caplog):
    study.add_parcels(events=rows("onset duration category vas / 10 4 face 3 / 50 4 house n/a"))
    assert study.run("--target-column", "category") == 0
    assert load_study(study.out).samples["category"].tolist() == ["face", "house"]
    assert "2 samples." in caplog.text
    assert "dropped" not in caplog.text


def test_a_target_per_participant_needs_no_events(study):
    study.add(events=False)
    assert study.run("--target-participants", "group") == 0
    (run,) = load_study(study.out).runs
    assert (run.design, len(run.samples), run.regions.shape) == ("none", 0, (60, 2))
