"""Text stays text in a spreadsheet, and comes back whole to our own readers."""

import numpy as np
import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st

from bids_painpredict import load_study
from bids_painpredict.outputs.results import Results
from bids_painpredict.outputs.writing import protected, unprotected, write_table
from tests.participant.builders import rows


def test_formulas_are_disarmed_and_numbers_are_not(tmp_path):
    texts = ["=1+1", "+A1", "-A1", "@SUM(1)", "-2+3", "-2.5", "+1e3", "CS+", "-"]
    table = pd.DataFrame({"region": texts, "=x": -1.5})
    results = Results(tmp_path, "pain", "main")
    results.write_table("weights", table)
    header, *lines = results.path("weights.tsv").read_text().splitlines()
    assert header == "region\t'=x"
    expected = ["'=1+1", "'+A1", "'-A1", "'@SUM(1)", "'-2+3", "-2.5", "+1e3", "CS+", "-"]
    assert lines == [f"{text}\t-1.5" for text in expected]
    assert results.read_table("weights").to_dict("list") == table.to_dict("list")


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.text("'=+-@ 1a", max_size=4), min_size=1, max_size=6))
def test_any_text_comes_back(texts):
    table = pd.DataFrame({texts[0]: texts})
    assert unprotected(protected(table)).to_dict("list") == {texts[0]: texts}


def test_an_events_cell_is_disarmed_only_in_the_table(study):
    run = study.add_parcels(events=rows("onset duration trial_type vas / 9 4 =1+1 3"))
    assert study.run() == 0
    assert run.table("ratings")["trial_type"].tolist() == ["'=1+1"]
    assert load_study(study.out).samples["trial_type"].tolist() == ["=1+1"]


def test_a_long_table_is_written_as_pandas_would_write_it(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"any": rng.normal(size=2000) * 10.0 ** rng.integers(-20, 20, 2000)})
    table["few"] = rng.choice([0.1, -2.0, np.nan, np.inf], 2000)
    table = table.assign(none=np.nan, single=np.float32(0.1), text="a").set_axis(range(2000, 0, -1))
    write_table(tmp_path / "long.tsv", table, None)
    expected = table.to_csv(sep="\t", na_rep="n/a", index=False, lineterminator="\n")
    assert (tmp_path / "long.tsv").read_text() == expected
    assert table["any"].dtype == float
