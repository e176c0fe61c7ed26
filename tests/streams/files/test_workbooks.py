from datetime import date, datetime

import pytest

from freshrecall.models.records import ItemRecord
from freshrecall.state.errors import FreshrecallError
from tests.streams.files.samples import BIG, EXPECTED, HEADER, as_workbook

LOG = [HEADER.split(","), ["007", BIG, "view", date(2024, 1, 31)], [7, "é", "cart", datetime(2024, 2, 1, 13, 5)]]
ITEMS = [["sku", "price", "new", "note"], [1, 0.1 + 0.2, True, "two\nlines"], [2, 1250, False, "#N/A"]]


def test_a_sheet_reads_like_the_clean_log_and_bad_rows_keep_their_numbers(read):
    rows = [[], ["Clicks, January"], *LOG, ["u", int(BIG), "view"], ["Total", 9, 0, 2]]
    records, summary = read(as_workbook(Export=[[None, *row] for row in rows[:-1]]), "log.xlsx")
    assert records == EXPECTED
    assert summary.refusals()[1].startswith("  row 6: the id -6.4")
    assert read(as_workbook(Export=rows), "log.xlsx")[1].causes["bad_row"] == 1


def test_cells_keep_their_types(read):
    assert read(as_workbook(Sheet1=ITEMS), "book.xlsx")[0] == [
        ItemRecord("1", {"price": 0.3, "new": True, "note": "two lines"}),
        ItemRecord("2", {"price": 1250, "new": False}),
    ]


def test_one_of_several_sheets_must_be_chosen(read):
    assert read(as_workbook(Notes=[["Exported by the shop"]], January=LOG))[0] == EXPECTED
    book = as_workbook(January=LOG, Items=ITEMS)
    assert read(book, sheet="january")[0] == EXPECTED
    assert len(read(book, role="items")[0]) == 2
    with pytest.raises(FreshrecallError, match="sheets January, Items; choose one with --sheet"):
        read(book)
    with pytest.raises(FreshrecallError, match="no sheet `March`"):
        read(book, sheet="March")
    with pytest.raises(FreshrecallError, match="cannot be read as an Excel workbook"):
        read(book[:-100])
