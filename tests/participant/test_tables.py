"""Tables as people and spreadsheets save them."""

import numpy as np
import pytest

from bids_painpredict.errors import DataError
from bids_painpredict.inputs.tables import find_column, numbers, read_participant_table, read_table
from tests.participant.builders import rows, write

HARMLESS = {
    "byte-order mark": lambda text: "\ufeff" + text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "upper case": lambda text: text.partition("\n")[0].upper() + "\n" + text.partition("\n")[2],
    "spaces": lambda text: text.replace("\t", " \t ").replace("\n", " \n"),
    "empty rows": lambda text: "\n" + text.replace("\n", "\n\t\t\n") + "\n",
    "decimal commas": lambda text: text.replace(".", ","),
    "trailing tabs": lambda text: text.replace("\n", "\t\n"),
    "quotes": lambda text: '"' + text.replace("\t", '"\t"').replace("\n", '"\n"')[:-1],
    "no-break spaces": lambda text: text.replace("\t", "\N{NO-BREAK SPACE}\t"),
    "NA from R": lambda text: text.replace("n/a", "NA"),
}


@pytest.mark.parametrize("change", HARMLESS.values(), ids=HARMLESS)
def test_the_way_a_table_is_saved_changes_nothing(study, change):
    events = "onset duration temp vas / 10.216 4 45.5 n/a / 20 3 n/a 2.5 / 50 4 47 n/a / 60 3 n/a 7"
    run = study.add(events=change(rows(events)))
    write(study.atlas.with_name("toy_dseg.tsv"), change(rows("index name / 3.0 left / 7 right")))
    assert study.run("--stimulus-events", "temp") == 0
    assert run.ratings() == {10.216: 2.5, 50: 7}
    assert list(run.table("regions")) == ["left", "right"]

    text = change(rows("participant_id age / sub-01 20.5 / 02 n/a"))
    people = read_participant_table(write(study.bids / "participants.tsv", text))
    assert list(people.index) == ["sub-01", "sub-02"]
    np.testing.assert_equal(numbers(people[find_column(people, "age")]), [20.5, np.nan])


def test_text_stays_text(tmp_path):
    table = read_table(
        write(tmp_path / "t.tsv", rows("name code / NA 007 / None 1e3 / Ínsula n/a"))
    )
    assert table.to_dict("list") == {"name": ["NA", "None", "Ínsula"], "code": ["007", "1e3", None]}


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"a,b\n1,2\n", "tab-separated"),
        (b"a\tb\n1\t2\t3\n", "Line 2"),
        (b'a\tb\n1\t"x\n2\ty\n', "quotation mark"),
        ("a\tb\n1\t2\n".encode("utf-16"), "UTF-8"),
        (b"a\tb\n1.5\t2\n\n1,234\t2\n", "line 4"),
        (b"a\tb\n950\t2\n1,234\t2\n", "thousands"),
    ],
)
def test_an_unreadable_or_ambiguous_table_names_the_cause(tmp_path, content, words):
    (tmp_path / "t.tsv").write_bytes(content)
    with pytest.raises(DataError, match=words) as caught:
        numbers(read_table(tmp_path / "t.tsv")["a"])
    assert "t.tsv" in str(caught.value)


def test_a_participant_may_have_only_one_row(tmp_path):
    path = write(tmp_path / "participants.tsv", rows("participant_id age / sub-01 20 / 01 21"))
    with pytest.raises(DataError, match="more than one row for sub-01"):
        read_participant_table(path)
