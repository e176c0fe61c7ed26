import bz2
import gzip
import json
import lzma

import pyarrow as pa
import pytest

from freshrecall.models.records import ItemRecord
from freshrecall.state.errors import FreshrecallError
from freshrecall.streams.files.columns import FileOptions
from freshrecall.streams.files.log import Log
from freshrecall.streams.wire.types import WireSettings
from tests.streams.files.samples import CLEAN, EXPECTED, FIRST, HEADER, OBJECTS, ROWS, SECOND, lines, records_of, timed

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
    "xz": lzma.compress(CLEAN.encode()),
    "mixed line ends": f"{HEADER}\r\n{ROWS[0]}\r{ROWS[1]}\n",
    "title as wide as the table": "Report,,,\n,,,\n" + CLEAN,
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


def test_several_files_are_merged_by_time_behind_their_features(tmp_path):
    files = {"late.csv": f"{HEADER}\n{ROWS[1]}", "early.jsonl": lines(OBJECTS[:1]), "items.csv": "sku,size\n1,2"}
    with Log() as log:
        for name, content in files.items():
            (tmp_path / name).write_bytes(content.encode())
            log.add_file(tmp_path / name, FileOptions())
        assert records_of(log) == records_of(log) == [ItemRecord("1", {"size": 2}), *EXPECTED]
