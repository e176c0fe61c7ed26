import uuid
from decimal import Decimal

import pyarrow as pa
import pytest

from freshrecall.models.records import NO_TIME, ItemRecord
from freshrecall.state.errors import FreshrecallError


@pytest.mark.parametrize(
    ("column", "item"),
    [
        (pa.array(["007"]).dictionary_encode(), "007"),
        (pa.array(["é".encode()]), "é"),
        (pa.array([Decimal(10**25 + 1)]), str(10**25 + 1)),
        (pa.array([uuid.UUID(int=1).bytes], pa.uuid()), "00000000-0000-0000-0000-000000000001"),
    ],
)
def test_ids_of_any_type_stay_exact(read, column, item):
    assert read(pa.table({"user": ["u"], "item": column}))[0] == [("u", item, "click", NO_TIME)]


def test_a_time_in_1970_is_not_taken_for_seconds(read):
    table = pa.table({"user": ["u", "u"], "item": ["a", "b"], "ts": pa.array([5000, None], pa.timestamp("ms"))})
    assert [record[3] for record in read(table)[0]] == [5000, NO_TIME]


def test_nested_structs_are_columns_and_a_saved_index_is_not(read):
    sizes = [{"shoe": {"eu": 42, "us": 9}, "fit": "wide"}, None]
    records, _ = read(pa.table({"size": sizes, "item": [1, 2], "__index_level_0__": [7, 8]}))
    assert records == [
        ItemRecord("1", {"size.shoe.eu": 42, "size.shoe.us": 9, "size.fit": "wide"}),
        ItemRecord("2", {}),
    ]


def test_text_stored_as_bytes_is_text_and_a_bad_byte_costs_its_own_row(read):
    tags, hidden = [[b"red", None], [b"\xff"], [b"blue"]], [b"true", b"true", b"\xff"]
    records, summary = read(pa.table({"item": ["a", "b", "c"], "tags": tags, "hidden": hidden}))
    assert records == [ItemRecord("a", {"tags": ["red"]}, hidden=True)]
    assert summary.causes == {"bad_feature": 1, "wrong_type": 1}


def test_a_string_column_that_is_not_utf8_is_refused_by_name(read):
    with pytest.raises(FreshrecallError, match=r"log\.csv.*utf-8"):
        read(pa.table({"user": ["u"], "item": pa.array([b"\xff"]).view(pa.string())}))
