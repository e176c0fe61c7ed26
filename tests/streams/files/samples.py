"""One small log, which the tests save in many ways."""

import csv
import io
import json

import openpyxl
import pyarrow as pa

from freshrecall.models.records import Events

BIG = "-6411371239765052331"
FIRST, SECOND = 1_706_659_200_000, 1_706_792_700_000  # 2024-01-31 00:00 and 2024-02-01 13:05, UTC
EXPECTED = [("007", BIG, "view", FIRST), ("7", "é", "cart", SECOND)]
HEADER = "user_id,item_id,event,timestamp"
ROWS = [f"007,{BIG},view,2024-01-31", "7,é,cart,2024-02-01 13:05:00"]
CLEAN = "\n".join([HEADER, *ROWS]) + "\n"
OBJECTS = [dict(zip(("userId", "movieId", "action", "time"), row, strict=True)) for row in EXPECTED]


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def timed(first, second):
    return CLEAN.replace("2024-01-31", first).replace("2024-02-01 13:05:00", second)


def records_of(log):
    """With each event as a tuple."""
    records = []
    for record in (record for batch in log.batches() for record in batch):
        is_run = isinstance(record, Events)
        records += zip(record.users, record.items, record.kinds, record.ts, strict=True) if is_run else [record]
    return records


def as_csv(rows):
    """Arrays become JSON, as warehouses export them."""
    names, text = list(dict.fromkeys(name for row in rows for name in row)), io.StringIO()
    cells = ([json.dumps(v) if isinstance(v, list) else v for v in map(row.get, names)] for row in rows)
    csv.writer(text).writerows([names, *cells])
    return text.getvalue()


def as_parquet(rows):
    return pa.Table.from_struct_array(pa.array(rows))


def as_workbook(**sheets):
    book, saved = openpyxl.Workbook(), io.BytesIO()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(saved)
    return saved.getvalue()


FORMS = [as_csv, lines, as_parquet]
