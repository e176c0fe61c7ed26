import pytest

from freshrecall.models.records import NO_TIME
from freshrecall.state.errors import FreshrecallError
from freshrecall.streams.files.tables import CHUNK_ROWS


def test_bad_rows_are_counted_with_their_line_and_cause(read):
    rows = ['a,"two\nlines",1', "", "NULL,i,2", "b,i", "c,i,soon", "d,i,9999999999", '"e"x,i,3', "f,i,4", "Total,,10"]
    records, summary = read("A title\nuser,item,ts\n" + "\n".join(rows))
    assert [record[:2] for record in records] == [("a", "two\nlines"), ("f", "i")]
    found = {reject.position: reject.cause for reject in summary.examples}
    assert found == {6: "missing_id", 7: "bad_row", 8: "bad_time", 9: "future_time", 10: "bad_row", 12: "bad_row"}


@pytest.mark.parametrize(
    ("content", "item"),
    [
        ('user,item\nu,  "a,b"\n', "a,b"),
        ('user,item\nu,"say ""a"""\n', 'say "a"'),
        ('user,item\nu,12" vinyl\n', '12" vinyl'),
        ("user,item\nu,'a'\n", "'a'"),
        ('user,item\r\nu,"a\r\nb"\r\n', "a\nb"),
        ('user\titem\nu\t"Up" again\n', "Up again"),
        ('user::item\nu::"a:b"\n', '"a:b"'),
        ("user  item\nu   a\n", "a"),
        ("user,item,,\nu,a\n", "a"),
        ("user,item\nu,a,,\n", "a"),
    ],
)
def test_quotes_and_padding_give_the_cell_that_was_meant(read, content, item):
    assert read(content)[0] == [("u", item, "click", NO_TIME)]


def test_line_numbers_stay_right_from_one_chunk_to_the_next(read):
    content = 'user,item\nu,"two\nlines"\n\n' + "u,i\n" * CHUNK_ROWS + "u,i,extra\n,i\n"
    records, summary = read(content)
    assert len(records) == CHUNK_ROWS + 1
    assert summary.refusals()[1:] == [
        f"  line {CHUNK_ROWS + 5}: the row has 3 cells, and should have 2",
        f"  line {CHUNK_ROWS + 6}: `user` is missing",
    ]


@pytest.mark.parametrize("separator", [",", "\t"])
def test_an_unclosed_quote_is_not_closed_by_one_in_a_later_row(read, separator):
    with pytest.raises(FreshrecallError, match="line 3 opens a quote"):
        read('user,item\na,1\n"b,2\nc,3\n"d",4\n'.replace(",", separator))


def test_one_column_below_a_blank_line_is_refused_with_the_remedy(read):
    with pytest.raises(FreshrecallError, match="give --columns"):
        read("\nwho\na\n")
