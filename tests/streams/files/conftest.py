import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from freshrecall.streams.files.columns import FileOptions
from freshrecall.streams.files.log import Log
from tests.streams.files.samples import records_of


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
            return records_of(log), summary

    return read
