import bz2
import gzip
import json
import random
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from freshrecall.models.records import NO_TIME, Events, Forget, ItemRecord, Request, UserRecord
from freshrecall.state.errors import FreshrecallError
from freshrecall.streams.files import spool
from freshrecall.streams.files.layout import FileOptions
from freshrecall.streams.files.log import Log, files_in
from freshrecall.streams.files.tables import CHUNK_ROWS
from freshrecall.streams.wire.types import WireSettings

BIG = "-6411371239765052331"
FIRST, SECOND = 1_706_659_200_000, 1_706_792_700_000  # 2024-01-31 00:00 and 2024-02-01 13:05, UTC
EXPECTED = [("007", BIG, "view", FIRST), ("7", "é", "cart", SECOND)]
HEADER = "user_id,item_id,event,timestamp"
ROWS = [f"007,{BIG},view,2024-01-31", "7,é,cart,2024-02-01 13:05:00"]
CLEAN = "\n".join([HEADER, *ROWS]) + "\n"
OBJECTS = [dict(zip(("userId", "movieId", "action", "time"), row, strict=True)) for row in EXPECTED]


@pytest.fixture
def read(tmp_path):
    """Gives the records, with each event as a tuple, and the summary."""

    def read(content, name="log.csv", wire=None, keep_order=False, **options):
        path = tmp_path / name
        if isinstance(content, pa.Table):
            pq.write_table(content, path)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        with Log(wire, keep_order) as log:
            summary = log.add_file(path, FileOptions(**options))
            records = []
            for record in (record for batch in log.batches() for record in batch):
                is_run = isinstance(record, Events)
                records += zip(record.users, record.items, record.kinds, record.ts, strict=True) if is_run else [record]
        return records, summary

    return read


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def timed(first, second):
    return CLEAN.replace("2024-01-31", first).replace("2024-02-01 13:05:00", second)


SAME = {
    "clean": CLEAN,
    "Excel": "\ufeffsep=;\r\n" + CLEAN.replace(",", ";").replace("\n", "\r\n") + ";;;\r\n",
    "old Mac": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "quoted and spaced": "\n".join(", ".join(f'"{cell}"' for cell in row.split(",")) for row in [HEADER, *ROWS]),
    "title": "Clicks by user and item\nUser,admin\n\n" + CLEAN,
    "blank rows": CLEAN.replace("\n", "\n\n  \n"),
    "two exports joined": "\n".join([HEADER, ROWS[0], HEADER, ROWS[1]]),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "worded header": CLEAN.replace(HEADER, "Visitor ID,ITEMID,Event Type,Timestamp (UTC)"),
    "RecBole header": CLEAN.replace(HEADER, "session_id:token,item_id:token,event:token,timestamp:float"),
    "unsorted": "\n".join([HEADER, *ROWS[::-1]]),
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode(), 5),
    "seconds": timed("1706659200", "1706792700"),
    "exponents": timed("1.7066592E+9", "1706792700.0"),
    "day first": timed("31/01/2024", "1/2/24 13:05"),
    "month first": timed("1/31/2024 12:00 AM", "2/1/2024 1:05:00 PM"),
    "dots": timed("31.01.2024", "01.02.2024 14:05:00 +01:00"),
    "month names": timed("31 Jan 2024", '"Thu, February 1, 2024 13:05 GMT"'),
    "web server": timed("31/Jan/2024:00:00:00 +0000", "01/Feb/2024:13:05:00 +0000"),
    "compact": timed("20240131000000", "20240201130500"),
    "date and time apart": timed("2024-01-31,00:00", "2024-02-01,13:05").replace("timestamp", "Date,Time"),
    "JSON Lines": "\n" + lines(OBJECTS),
    "JSON Lines with commas": lines(OBJECTS).replace("\n", ",\n"),
    "gzipped JSON Lines": gzip.compress(lines(OBJECTS).encode()),
    "JSON array": json.dumps(OBJECTS, indent=2),
    "Parquet": pa.Table.from_pylist(OBJECTS),
    "Parquet with times": pa.Table.from_pylist(OBJECTS).set_column(
        3, "time", pa.array([FIRST * 10**6, SECOND * 10**6], pa.timestamp("ns", "Asia/Tokyo"))
    ),
}


@pytest.mark.parametrize("form", SAME)
def test_a_log_as_people_save_it_reads_like_the_clean_one(read, form):
    records, summary = read(SAME[form], "log")
    assert records == EXPECTED
    assert not summary.causes


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("\n".join(ROWS).replace(",", "::"), {"columns": ("user", "item", "kind", "ts")}),
        (CLEAN.replace(HEADER, "who,what,how,when"), {"user": "WHO", "item": "what", "kind": "how", "ts": "when"}),
        (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
        (timed("45322", "45323.5451388889"), {"time_format": "excel"}),
        (timed("2024.031 0000", "2024.032 1305"), {"time_format": "%Y.%j %H%M"}),
        (CLEAN.replace("item_id", "p.sku"), {"wire": WireSettings(item="p.sku")}),
        (lines(row | {"movieId": 0, "p": {"sku": row["movieId"]}} for row in OBJECTS), {"item": "p.sku"}),
        (
            pa.Table.from_pylist([row | {"movieId": 0, "p": {"sku": row["movieId"]}} for row in OBJECTS]),
            {"item": "p.sku"},
        ),
    ],
)
def test_options_settle_what_cannot_be_worked_out(read, content, options):
    assert read(content, **options)[0] == EXPECTED


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("\n".join(ROWS), "If there is no header, give --columns"),
        (CLEAN.replace("user_id", "who"), "holds the user; it has who, item_id.*--user-column"),
        ("who,item_id\n" + "a,1\nb,1\n" * 5, "--user-column"),
        (CLEAN.encode("cp1252"), "not UTF-8 text.*--encoding"),
        (CLEAN.encode("utf-16"), "not UTF-8 text.*--encoding"),
        (timed("01/02/2024", "02/02/2024"), "01/02/2024, may have the day or the month first"),
        (timed("45322", "45323.5"), "--time-format excel or s"),
        (timed("1.70666E+12", "1.70679E+12"), "has rounded its times"),
        (CLEAN.replace("007", '"007'), "line 2 opens a quote"),
        (CLEAN.replace("007", '"007').replace(",", "\t"), "line 2 opens a quote"),
        (gzip.compress(CLEAN.encode())[:-10], "cut short"),
        (b"PAR1 and no more", "cannot be read as Parquet"),
        (b"PK\x03\x04", "Excel workbook"),
        ("item;price\n1;1,250\n", "`price` has numbers such as 1,250; give --decimal"),
    ],
)
def test_an_unclear_file_is_refused_with_the_cause(read, content, message):
    with pytest.raises(FreshrecallError, match=f"log.csv: .*{message}"):
        read(content)


def test_the_order_of_day_and_month_is_found_far_down_the_file(read):
    records, _ = read("user,item,date\n" + "u,i,01/02/2024\n" * (CHUNK_ROWS + 1) + "u,i,01/31/2024\n")
    assert datetime.fromtimestamp(records[0][3] / 1000, UTC).date() == date(2024, 1, 2)


def test_bad_rows_are_counted_with_their_line_and_cause(read):
    rows = ['a,"two\nlines",1', "", "NULL,i,2", "b,i", "c,i,soon", "d,i,9999999999", '"e"x,i,3', "f,i,4", "Total,,10"]
    records, summary = read("A title\nuser,item,ts\n" + "\n".join(rows))
    assert [record[:2] for record in records] == [("a", "two\nlines"), ("f", "i")]
    found = {reject.position: reject.cause for reject in summary.examples}
    assert found == {6: "missing_id", 7: "bad_row", 8: "bad_time", 9: "future_time", 10: "bad_row", 12: "bad_row"}


def test_a_bad_json_line_costs_only_itself(read):
    content = lines(OBJECTS[:1]).encode() + b'\n{"userId": "\xff", "movieId": 1}\n{"cut\n' + lines(OBJECTS[1:]).encode()
    records, summary = read(content)
    assert records == EXPECTED
    assert [(reject.position, reject.cause) for reject in summary.examples] == [(3, "not_json"), (4, "not_json")]


def test_ids_that_went_through_floats_are_mended_or_refused(read):
    records, summary = read("user,item\n12.0,1.5\n1.3E+1,1.0\n1.23457E+15,1.50\n")
    assert records == [("12", "1.5", "click", NO_TIME), ("13", "1.0", "click", NO_TIME)]
    assert "has lost digits" in summary.examples[0].detail
    table = pa.table({"user": pa.array([2**64 - 1, 1], pa.uint64()), "item": [3.0, float("nan")], "event": [1, 2]})
    records, summary = read(table)
    assert (records, summary.causes) == ([(str(2**64 - 1), "3", "1", NO_TIME)], {"missing_id": 1})


def test_records_with_no_time_stay_behind_the_events_above_them_and_nothing_crosses_a_request(read):
    def click(item, ts):
        return {"user": "u", "item": item, "ts": ts}

    stream = [
        {"type": "item", "item": "a", "hidden": False},
        *(click("c", 3), click("a", 1), {"type": "forget", "user": "u"}, click("d", 3), click("e", None)),
        {"type": "request", "id": "r", "user": "u", "ts": 99},
        *(click("g", 2), click("f", 1)),
    ]
    order = [record[1] if isinstance(record, tuple) else type(record) for record in read(lines(stream))[0]]
    assert order == [ItemRecord, "a", "c", Forget, "d", "e", Request, "f", "g"]
    kept = [record[1] for record in read(lines(stream), keep_order=True)[0] if isinstance(record, tuple)]
    assert kept == ["c", "a", "d", "e", "g", "f"]


def test_a_shuffled_log_that_spills_to_disk_is_sorted_stably(read, monkeypatch):
    monkeypatch.setattr(spool, "IN_MEMORY_BYTES", 1000)
    draw = random.Random(0)
    events = [(f"u{n % 7}", str(n), "click", FIRST + draw.randrange(500)) for n in range(3 * CHUNK_ROWS)]
    records, _ = read("user,item,kind,ts\n" + "".join(",".join(map(str, event)) + "\n" for event in events))
    assert records == sorted(events, key=lambda event: event[3])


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


def test_feature_tables_in_any_format_become_item_and_user_records(read):
    row = {"id": 1, "price": Decimal("9.50"), "size": {"eu": 42}, "vector": [0.5, 1.5], "gone": float("nan")}
    features = {"price": 9.5, "size.eu": 42, "vector": [0.5, 1.5]}
    assert read(pa.Table.from_pylist([row]), "products.parquet")[0] == [ItemRecord("1", features)]
    assert read(lines([{"sku": 1, **features}]), "feed.jsonl")[0] == [ItemRecord("1", features)]
    assert read(lines([{"item": 1, "features": features}]), "feed.jsonl")[0] == [ItemRecord("1", features)]
    assert read("user_id,age,country\nu,30,NA\n")[0] == [UserRecord("u", {"age": 30, "country": "NA"})]
    assert read("item,user\n1,owner\n", role="items")[0] == [ItemRecord("1", {"user": "owner"})]
    assert read("item,hidden\n1,true\n")[0] == [ItemRecord("1", hidden=True)]


def test_a_folder_stands_for_its_log_and_features_or_for_its_parts(tmp_path):
    def folder(*names):
        root = tmp_path / str(len(list(tmp_path.iterdir())))
        for name in names:
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).touch()
        return [(str(path.relative_to(root)), role) for path, role in files_in(root)]

    assert folder("events.csv.gz", "items.parquet", "notes.txt") == [
        ("items.parquet", "items"),
        ("events.csv.gz", None),
    ]
    parts = ["day=1/part-0-ab.parquet", "day=2/part-0-cd.parquet"]
    assert folder("_SUCCESS", *parts) == [(part, None) for part in parts]
    with pytest.raises(FreshrecallError, match="name the files"):
        folder("ratings.csv", "links.csv")


@pytest.mark.parametrize(
    ("ids", "taken"), [(("e1", "e2", "e1"), True), (("1", "2", "3"), False), (("o1", "o1", "o2"), False)]
)
def test_a_column_named_id_marks_retries_only_if_it_identifies_events(read, ids, taken):
    rows = (f"{event_id},u,{item}\n" for event_id, item in zip(ids, "aba", strict=True))
    assert ("id=id" in read("id,user,item\n" + "".join(rows))[1].columns) == taken


def test_one_odd_row_does_not_change_how_the_others_are_read(read):
    clicks = [{"user": "u", "item": n, "ts": FIRST + n} for n in range(3)]
    records, summary = read(lines([clicks[0] | {"ts": "01/02/2024"}, clicks[0] | {"type": "clik"}, *clicks]))
    assert records == [("u", str(n), "click", FIRST + n) for n in range(3)]
    assert summary.causes == {"bad_time": 1, "unknown_type": 1}
    assert read(lines([{"user": "u", "item": "i", "type": "Like"}]))[0] == [("u", "i", "like", NO_TIME)]
