import pyarrow as pa
import pytest

from freshrecall.models.records import NO_TIME, ItemRecord
from tests.streams.files.samples import FIRST


def test_ids_that_went_through_floats_are_mended_or_refused(read):
    records, summary = read("user,item\n12.0,1.5\n1.3E+1,1.0\n1.23457E+15,1.50\n")
    assert records == [("12", "1.5", "click", NO_TIME), ("13", "1.0", "click", NO_TIME)]
    assert "has lost digits" in summary.examples[0].detail
    table = pa.table({"user": pa.array([2**64 - 1, 1], pa.uint64()), "item": [3.0, float("nan")], "event": [1, 2]})
    records, summary = read(table)
    assert (records, summary.causes) == ([(str(2**64 - 1), "3", "1", NO_TIME)], {"missing_id": 1})


def test_a_catalogue_in_csv_gets_typed_features(read):
    content = (
        "movieId;Title;genres;Unit Price;zip;3D;added;tags;hidden;expires\n"
        "1;1984;Drama|Sci-Fi;€1.234,50;01234;TRUE;31.01.2024;['a' 'b'];no;\n"
        '02;"Up; Away";Comedy;n/a;94043;false;;"[""c""]";1;2024-01-31\n'
    )
    first = {"title": "1984", "genres": ["Drama", "Sci-Fi"], "unit_price": 1234.5, "zip": "01234", "3d": True}
    second = {"title": "Up; Away", "genres": ["Comedy"], "zip": "94043", "3d": False, "tags": ["c"]}
    assert read(content)[0] == [
        ItemRecord("1", first | {"added": "2024-01-31", "tags": ["a", "b"]}, hidden=False, expires=0),
        ItemRecord("02", second, hidden=True, expires=FIRST),
    ]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["$1,234.50", "-", "2e3"], [1234.5, None, 2000]),
        (["1", "2", "3", "4", "ask"], [1, 2, 3, 4, "ask"]),
        (["1", "2", "ask"], [1, 2, "ask"]),
        (["1", "2", "3", "ask", "soon"], ["1", "2", "3", "ask", "soon"]),
        (["1", "2", "3|4"], [["1"], ["2"], ["3", "4"]]),
        (["12345678901234567890", "1"], ["12345678901234567890", 1]),
        (["[0.5, 1.5]", "{a,b}"], [[0.5, 1.5], ["a", "b"]]),
        (["01/02/2024", "02/02/2024"], ["01/02/2024", "02/02/2024"]),
    ],
)
def test_most_cells_decide_the_type_and_no_odd_one_is_lost(read, cells, values):
    records, _ = read("item,x\n" + "".join(f'{n},"{cell}"\n' for n, cell in enumerate(cells)))
    assert [record.features.get("x") for record in records] == values
