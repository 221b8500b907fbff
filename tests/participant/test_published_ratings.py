"""Every row of the public ratings/cases.tsv, and the public studies as a whole."""

import shutil

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

from bids_painpredict import load_study
from bids_painpredict.cli.main import main
from tests.participant.builders import rows, write
from tests.participant.test_pairing import suggestion

TEMPERATURE = "--stimulus-events temperature"
SOCIAL = (
    "--rating-column rating_value --stimulus-events trial_type=stimulus run_type=pain "
    "--rating-events trial_type=outcomerating"
)
HEAT = "--rating-column int_rating --stimulus-events trial_type=heat"
FOREIGN = {"fixation": "Kreuz", "cue": "Hinweis", "brush": "A", "pinprick": "B", "rating": "Urteil"}


@pytest.fixture
def case(study, public_data):
    def add(name, count=330, run=1):
        events = (public_data / "ratings" / f"{name}_events.tsv").read_text()
        return study.add_parcels(f"sub-01_task-pain_run-{run}", count, events=events)

    return add


@pytest.mark.parametrize(
    ("name", "options", "count", "first_rating_onset"),
    [
        ("rating-on-next-row", TEMPERATURE, 209, 29.246),
        ("repeated-column", TEMPERATURE, 1450, 2501.23),
        ("expectations-share-the-column", SOCIAL, 210, 28.99),
        ("unsorted-and-rated-twice", HEAT, 130, 28.9497),
        ("empty-cells", "--rating-column PR --stimulus-events trial_type=pain", 300, 27.686),
    ],
)
def test_trials_are_as_published(
    study, case, public_data, name, options, count, first_rating_onset
):
    run = case(name, count)
    assert study.run(*options.split()) == 0
    expected = pd.read_csv(public_data / "ratings" / f"{name}_expected.tsv", sep="\t")
    table = run.table("ratings")
    np.testing.assert_allclose(table[["onset", "rating"]], expected)
    assert table["rating_onset"][0] == pytest.approx(first_rating_onset)
    assert table["rating_onset"].gt(table["onset"]).all()


def test_unanswered_trials_are_counted(study, case, caplog):
    run = case("expectations-share-the-column")
    assert study.run(*SOCIAL.split()) == 0
    assert (run.status["Samples"], run.status["RatedSamples"]) == (12, 10)
    assert "2 of 12 trials are unanswered" in caplog.text


def test_the_earliest_rating_movement_is_the_rating_onset(study, case):
    run = case("unsorted-and-rated-twice")
    assert study.run(*HEAT.split()) == 0
    assert run.table("ratings")["rating_onset"][2] == pytest.approx(155.858679)


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("rating-on-next-row", "", ["two kinds of row", "ratings", TEMPERATURE]),
        ("rating-on-next-row", "--design trials", ["two kinds of row", TEMPERATURE]),
        ("onsets-count-from-session", TEMPERATURE, ["846", "past its end"]),
        ("clock-reset-mid-run", HEAT, ["before its start"]),
        ("column-missing", "--rating-column rating", ["onset_scr", "--rating-column"]),
        ("no-values", "", ["no rating column", "trial_type"]),
        ("expectations-share-the-column", "--rating-column rating_value", ["--stimulus-events"]),
        (
            "expectations-share-the-column",
            "--rating-column rating_value --stimulus-events trial_type=stimulus",
            ["--rating-events trial_type=outcomerating"],
        ),
    ],
)
def test_faulty_or_ambiguous_files_stop(study, case, caplog, name, options, words):
    run = case(name, 191 if "session" in name else 330)
    assert study.run(*options.split()) == 65
    assert all(word in caplog.text for word in [run.events.name, *words])
    assert run.left_files == ["_status.json"]


@pytest.mark.parametrize(
    ("name", "beside", "options", "reason"),
    [
        ("run-without-pain", "expectations-share-the-column", SOCIAL, "No event"),
        ("header-only", "expectations-share-the-column", SOCIAL, "has no events"),
        ("column-missing", "one-rating-per-run", "--rating-column rating", 'no column "rating"'),
    ],
)
def test_runs_without_ratings_are_skipped(study, case, name, beside, options, reason):
    skipped, good = case(name), case(beside, run=2)
    assert study.run(*options.split()) == 0
    assert (skipped.status["Status"], good.status["Status"]) == ("skipped", "done")
    assert reason in skipped.status["Reason"]


def test_one_rating_per_run(study, case, caplog):
    run = case("one-rating-per-run")
    assert study.run() == 0
    assert run.table("ratings")["rating"].tolist() == [52] * 20
    assert "never vary" in caplog.text


@pytest.mark.parametrize("names", [{}, {"brush": "heat", "pinprick": "tone"}, FOREIGN])
def test_a_block_that_is_never_rated(study, case, caplog, names):
    run = case("block-never-rated", 165)
    table = pd.read_csv(run.events, sep="\t").replace({"trial_type": names})
    write(run.events, table)
    brush, pinprick = (f"trial_type={names.get(kind, kind)}" for kind in ("brush", "pinprick"))
    for options in (["--stimulus-events", brush], []):
        caplog.clear()
        assert study.run(*options) == 65
        assert suggestion(caplog.text) == ["--stimulus-events", pinprick]
    assert study.run(*suggestion(caplog.text)) == 0
    assert run.ratings() == dict(zip([52, 132, 212, 292], table["rating"].dropna(), strict=True))


@pytest.mark.parametrize("options", [[], ["--design", "trials"]])
def test_a_rating_on_every_phase_counts_once(study, case, caplog, options):
    run = case("rating-on-every-phase", 100)
    assert study.run(*options) == 65
    assert suggestion(caplog.text) == ["--stimulus-events", "phase=stimulus"]
    assert study.run(*options, *suggestion(caplog.text)) == 0
    table = run.table("ratings")
    assert table["onset"].tolist() == [4, 36, 68, 100, 132, 164]
    assert (table["rating_onset"] == table["onset"] + 12).all()


@pytest.mark.parametrize("options", [[], ["--design", "trials"]])
def test_durations_that_are_end_times(study, case, caplog, options):
    case("durations-are-end-times", 100)
    assert study.run(*options) == 65
    assert all(word in caplog.text for word in ("durations", "overlap", "end times", "200 s"))


def test_a_missing_code_is_named_and_left_out(study, case, caplog):
    run = case("missing-code", 100)
    assert study.run() == 0
    assert list(run.ratings().values()) == [47, 51, 75, 33, 14, 82, 64, 24, 31, 86, 42]
    assert "-999" in caplog.text


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("rating-on-next-row", ""),
        ("expectations-share-the-column", "--rating-column rating_value"),
    ],
)
def test_a_suggestion_gives_the_published_trials(study, case, caplog, public_data, name, options):
    run = case(name)
    assert study.run(*options.split()) == 65
    assert study.run(*options.split(), *suggestion(caplog.text)) == 0
    expected = pd.read_csv(public_data / "ratings" / f"{name}_expected.tsv", sep="\t")
    np.testing.assert_allclose(run.table("ratings")[["onset", "rating"]], expected)


def test_plain_resp_recording(study, public_data):
    run = study.add_parcels(events=False)
    shutil.copy(public_data / "ratings/continuous_resp.json", study.bids / "task-pain_resp.json")
    lines = "".join(f"{i / 60}\t{i // 120}\n" for i in range(3600))
    write(run.raw / f"{run.name}_resp.tsv", lines)
    assert study.run("--lag", "0") == 0
    assert run.ratings() == {10 + 2 * i: i for i in range(30)}


def test_heat_pain_parcels(public_data, tmp_path):
    words = [public_data / "ds000140", tmp_path, "participant", "--no-report", *TEMPERATURE.split()]
    assert main([*words, "--participant-label", "01", "sub-33"]) == 0
    study = load_study(tmp_path)
    assert (study.participants, len(study.samples)) == (["sub-01", "sub-33"], 51)
    given = pd.read_csv(min(public_data.glob("ds000140/*/*/sub-01/func/*.tsv")), sep="\t")
    np.testing.assert_allclose(study.runs[0].regions, np.where(given.nunique() > 1, given, np.nan))


def test_haxby_region_mean_equals_nilearns(study, public_data):
    from nilearn.masking import apply_mask

    haxby = public_data / "haxby"
    name, atlas = "sub-1_task-objects_run-01", haxby / "code/slice_dseg.nii.gz"
    run = study.add_parcels(name, events=rows("onset duration trial_type rating / 15 22.5 a 3"))
    options = ["--derivatives", haxby / "derivatives/preproc", "--atlas", atlas]
    assert study.run(*options, "--denoise", "none") == 0
    bold = nib.load(next(haxby.rglob(f"{name}*bold.nii.gz")))
    expected = apply_mask(bold, atlas).mean(axis=1, dtype=float)
    np.testing.assert_allclose(run.table("regions")["slice"], expected, rtol=1e-6)
