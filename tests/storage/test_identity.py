"""The hashes in stored runs depend on values, and on no name or order in the code."""

from dataclasses import dataclass

from bids_painpredict.inputs.scans.timing import SliceTimes
from bids_painpredict.outputs.identity import request_of, spelled
from bids_painpredict.settings import Ratings, Signals, Target


@dataclass
class Renamed:
    start: float
    tr: float
    count: int
    added: str = "default"


def test_a_renamed_class_with_a_new_field_is_spelled_as_before():
    assert spelled(Timing=Renamed(0.0, 2.0, 80)) == ["Timing(count=80, tr=2.0, start=0.0)"]


def test_a_new_field_counts_once_it_is_set():
    assert spelled(Timing=Renamed(0.0, 2.0, 80, "set")) != spelled(Timing=Renamed(0.0, 2.0, 80))


def test_slice_times_are_spelled_as_format_2_hashed_them():
    assert spelled(SliceTimes=SliceTimes(2, (0.0, 0.5))) == [
        "SliceTimes(axis=2, seconds=(0.0, 0.5))"
    ]


def test_the_request_is_that_in_the_fixture_of_format_2():
    ratings, signals = Ratings(design="continuous"), Signals(atlas="bids/code/toy_dseg.nii.gz")
    assert request_of(ratings, signals, Target(), None) == "e37781c52f9b9901"
