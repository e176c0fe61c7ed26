from datetime import UTC, date, datetime

import pytest

from freshrecall.streams.files.tables import CHUNK_ROWS
from tests.streams.files.samples import FIRST


def test_the_order_of_day_and_month_is_found_far_down_the_file(read):
    records, _ = read("user,item,date\n" + "u,i,01/02/2024\n" * (CHUNK_ROWS + 1) + "u,i,01/31/2024\n")
    assert datetime.fromtimestamp(records[0][3] / 1000, UTC).date() == date(2024, 1, 2)


@pytest.mark.parametrize(
    ("cell", "iso"),
    [
        ("1/2/24", "2024-02-01T00:00"),
        ("1/2/70 12:05AM", "1970-02-01T00:05"),
        ("1-2-2024 1:05:07,25 pm", "2024-02-01T13:05:07.250"),
        ("2024/2/1 9:05 -0130", "2024-02-01T10:35"),
        ("Sept 1, 2024", "2024-09-01T00:00"),
        ("01-Feb-24", "2024-02-01T00:00"),
        ("2024-02-01T13:05Z", "2024-02-01T13:05"),
        ("1706792700", "2024-02-01T13:05"),
    ],
)
def test_a_column_may_mix_ways_to_write_a_date(read, cell, iso):
    records, _ = read(f"user;item;ts\nu;i;31/01/2024 00:00\nu;i;{cell}\n", keep_order=True)
    assert [record[3] for record in records] == [FIRST, datetime.fromisoformat(iso + "Z").timestamp() * 1000]


@pytest.mark.parametrize("cell", ["01/31/2024", "30/02/2024", "13:05", "Jan 2024", "5"])
def test_a_date_that_misfits_its_column_is_refused_and_not_guessed(read, cell):
    records, summary = read(f"user,item,ts\nu,i,31/01/2024\nu,i,{cell}\n")
    assert (len(records), summary.causes) == (1, {"bad_time": 1})
