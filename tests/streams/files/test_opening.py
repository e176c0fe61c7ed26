import gzip
import io
import os
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from freshrecall.streams.files.columns import FileOptions
from freshrecall.streams.files.log import Log
from tests.streams.files.samples import CLEAN, EXPECTED, OBJECTS, lines, records_of


def parquet():
    saved = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(OBJECTS), saved)
    return saved.getvalue()


FORMATS = {"CSV": CLEAN.encode(), "JSON Lines": lines(OBJECTS).encode(), "Parquet": parquet()}


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("standard_input", [True, False])
def test_a_pipe_is_read_like_a_file_and_leaves_no_copy(standard_input, form, compress, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    reading_end, writing_end = os.pipe()
    with open(writing_end, "wb") as pipe:
        pipe.write(compress(FORMATS[form]))
    with open(reading_end) as pipe, Log() as log:
        if standard_input:
            monkeypatch.setattr("sys.stdin", pipe)
        log.add_file(Path("-" if standard_input else f"/dev/fd/{reading_end}"), FileOptions())
        assert records_of(log) == EXPECTED
    assert list(tmp_path.iterdir()) == []


def test_the_content_tells_the_compression_whatever_the_name(read):
    assert read(CLEAN, "unpacked.csv.gz")[0] == read(gzip.compress(CLEAN.encode()), "packed.csv")[0] == EXPECTED
