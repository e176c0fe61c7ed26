import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from freshrecall.streams.files.columns import FileOptions
from freshrecall.streams.files.log import Log
from tests.streams.files.samples import records_of


@pytest.fixture
def read(tmp_path):
    """Gives the records, with each event as a tuple, and the summary."""

    def read(content, name="log.csv", wire=None, keep_order=False, listing=records_of, **options):
        path = tmp_path / name
        if isinstance(content, pa.Table):
            pq.write_table(content, path)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        with Log(wire, keep_order) as log:
            summary = log.add_file(path, FileOptions(**options))
            return listing(log), summary

    return read


@pytest.fixture
def events(read):
    """Gives the user, item, kind and value of each event, and the summary. `events.ids` are their ids."""

    def with_values(log):
        runs = [run for batch in log.batches() for run in batch]
        events.ids = [one for run in runs for one in run.ids]
        return [row for run in runs for row in zip(run.users, run.items, run.kinds, run.each_value(), strict=True)]

    def events(content, **options):
        return read(content, listing=with_values, **options)

    return events
