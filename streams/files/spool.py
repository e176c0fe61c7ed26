"""Holds checked records on disk, and gives them back in time order. Neither step needs them to fit in memory.

Events are sorted by time, and ties keep their order. A record with no time of its own comes after every
event above it. Nothing moves across a request, so an answer never depends on what is below it.
"""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from itertools import repeat
from typing import Any

import msgspec

from freshrecall.models.records import NO_TIME, Events, Request
from freshrecall.state.errors import FreshrecallError
from freshrecall.streams.files.tables import CHUNK_ROWS
from freshrecall.streams.wire.decoder import Record

IN_MEMORY_BYTES = 16 << 20
SORT_MEMORY = "400MB"
_BATCH = msgspec.msgpack.Decoder(list[Record])
_RECORD = msgspec.msgpack.Decoder(Record)


class Spool:
    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(IN_MEMORY_BYTES)  # noqa: SIM115
        self._newest = NO_TIME  # since the last request
        self.in_order = True

    def add(self, records: list[Record]) -> None:
        for record in records if self.in_order else ():
            if isinstance(record, Request):
                self._newest = NO_TIME
            elif isinstance(record, Events):
                times = [ts for ts in record.ts if ts != NO_TIME] if NO_TIME in record.ts else record.ts
                if times:
                    self.in_order &= times[0] >= self._newest and times == sorted(times)
                    self._newest = times[-1]
        block = msgspec.msgpack.encode(records)
        self._file.write(len(block).to_bytes(8, "little") + block)

    def as_added(self) -> Iterator[list[Record]]:
        self._file.seek(0)
        while size := self._file.read(8):
            yield _BATCH.decode(self._file.read(int.from_bytes(size, "little")))

    def by_time(self) -> Iterator[list[Record]]:
        return self.as_added() if self.in_order else self._sorted()

    def close(self) -> None:
        self._file.close()

    def _sorted(self) -> Iterator[list[Record]]:
        import duckdb
        import pyarrow as pa

        numbers = [(name, pa.int64()) for name in ("part", "key", "place", "ts")]
        texts = [(name, pa.string()) for name in ("users", "items", "kinds", "ids")]
        schema = pa.schema([*numbers, *texts, ("other", pa.binary())])
        with tempfile.TemporaryDirectory(prefix="freshrecall-sort-") as folder:
            config: Any = {"memory_limit": SORT_MEMORY, "temp_directory": folder, "threads": 1}
            try:
                with duckdb.connect(config=config) as database:
                    database.execute("SET enable_progress_bar = false")
                    batches = (pa.record_batch(columns, schema=schema) for columns in self._keyed())
                    database.register("records", pa.RecordBatchReader.from_batches(schema, batches))
                    query = "SELECT users, items, kinds, ts, ids, other FROM records ORDER BY part, key, place"
                    reader: Any = database.sql(query).to_arrow_reader(CHUNK_ROWS)
                    for batch in reader:
                        *columns, others = (column.to_pylist() for column in batch.columns)
                        yield _runs(Events(*columns), others)
            except duckdb.Error as error:
                raise FreshrecallError(f"cannot sort the log in {folder} (TMPDIR chooses the place): {error}") from None

    def _keyed(self) -> Iterator[list[list[Any]]]:
        part, place, newest = 0, 0, NO_TIME
        for records in self.as_added():
            columns: list[list[Any]] = [[] for _ in range(9)]
            for record in records:
                events = record if isinstance(record, Events) else Events([""], [""], [""], [NO_TIME], [""])
                keys = list(events.ts)
                if NO_TIME in keys:
                    for n, ts in enumerate(keys):
                        newest = max(newest, ts)
                        keys[n] = newest if ts == NO_TIME else ts
                newest, count = max(newest, max(keys)), len(keys)
                other = None if record is events else msgspec.msgpack.encode(record)
                given = (repeat(part, count), keys, range(place, place + count), events.ts)
                texts = (events.users, events.items, events.kinds, events.ids)
                for column, values in zip(columns, (*given, *texts, repeat(other, count)), strict=True):
                    column.extend(values)
                place += count
                if isinstance(record, Request):
                    part, newest = part + 1, NO_TIME
            yield columns


def _runs(events: Events, others: list[bytes | None]) -> list[Record]:
    records: list[Record] = []
    start = 0
    for n in [n for n, other in enumerate(others) if other] + [len(others)]:
        if start < n:
            records.append(events[start:n])
        if n < len(others):
            records.append(_RECORD.decode(others[n] or b""))
        start = n + 1
    return records
