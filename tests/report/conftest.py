from dataclasses import replace

import pandas as pd
import pytest

from bids_painpredict.report.canvas import FORMATS
from bids_painpredict.report.participant import write_participant_report
from bids_painpredict.simulation import write_study
from tests.report.pages import HOSTILE, group_report
from tests.studies import SMALL, TRIALS, own_atlas, run


@pytest.fixture(scope="session")
def continuous(tmp_path_factory):
    """Seven rated people, and an eighth who has no ratings."""
    folder = tmp_path_factory.mktemp("continuous")
    scenario = replace(SMALL, people=8, volumes=70, tr=16.0, voxel_mm=8.0, drift=0.3)
    bids = write_study(folder / "bids", scenario)
    next(bids.glob("sub-08/func/*_events.tsv")).unlink()
    people = pd.read_csv(bids / "participants.tsv", sep="\t")
    people = people.assign(age=[31, 45, 28, 52, 39, 60, 24, 47], arm=[HOSTILE, "control"] * 4)
    people.assign(site=list("AABBCCDD")).to_csv(bids / "participants.tsv", sep="\t", index=False)
    assert run(bids, folder / "out", "participant", *own_atlas(bids)) == 0
    return bids, folder / "out"


@pytest.fixture(scope="session")
def main_report(continuous):
    return group_report(*continuous, "--features", "own-clusters", "clusters")


@pytest.fixture(scope="session")
def trials(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trials")
    bids = write_study(folder / "bids", replace(TRIALS, drift=0.2))
    assert run(bids, folder / "out", "participant", *own_atlas(bids)) == 0
    return bids, folder / "out"


@pytest.fixture(scope="session")
def drug_report(tmp_path_factory):
    """The first person moves much, has a rating of -999, and alone has a page of their own."""
    folder = tmp_path_factory.mktemp("drug")
    scenario = replace(TRIALS, people=5, runs=1, sessions=2, relief=0.5, drift=0.2, volumes=150)
    bids, out = write_study(folder / "bids", scenario), folder / "out"
    path = next(bids.glob("derivatives/*/sub-01/ses-1/func/*confounds_timeseries.tsv"))
    motion = pd.read_csv(path, sep="\t")
    motion.assign(trans_x=2 * (motion.index % 2)).to_csv(path, sep="\t", index=False)
    path = next(bids.glob("sub-01/ses-1/func/*events.tsv"))
    events = pd.read_csv(path, sep="\t")
    events.loc[0, "rating"] = -999
    events.to_csv(path, sep="\t", index=False, na_rep="n/a")
    assert run(bids, out, "participant", *own_atlas(bids)) == 0
    write_participant_report(out, "sub-01")
    options = ["--features", "regions", "--machine", "ridge", "--stimulus-column", "temperature"]
    return group_report(bids, out, *options, "--contrast", "ses=2,1")


@pytest.fixture
def svg_only(monkeypatch):
    """The other copies of a figure take time, and a few tests of them suffice."""
    for extension in ("pdf", "png"):
        monkeypatch.delitem(FORMATS, extension)
