"""Holds checked records on disk, and gives them back in time order. Neither step needs them to fit in memory.

Events are sorted by time, and ties keep their order. A record with no time of its own comes after every
event above it. Nothing moves across a request, so an answer never depends on what is below it.

Events that have no times and are sorted by id are shuffled instead, and then move across no other record.
"""

from __future__ import annotations

import random
import tempfile
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from freshrecall.models.records import NO_TIME, Events, Request
from freshrecall.state.errors import FreshrecallError
from freshrecall.streams.files.id_order import IdOrder
from freshrecall.streams.files.tables import CHUNK_ROWS
from freshrecall.streams.wire.checked import Record

IN_MEMORY_BYTES = 16 << 20
LENGTH_BYTES = 8
SHUFFLE_RANGE = 1 << 53
# The sort needs no extension, and DuckDB must never download one.
SORT_CONFIG: dict[str, Any] = {"memory_limit": "400MB", "threads": 1, "autoinstall_known_extensions": False}
SORT_QUERY = (
    "SELECT users, items, kinds, ts, ids, context, value, other FROM records ORDER BY segment, sort_time, position"
)
_BATCH = msgspec.msgpack.Decoder(list[Record])
_RECORD = msgspec.msgpack.Decoder(Record)


class Spool:
    """A temporary file of batches in MessagePack, each after its length."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(IN_MEMORY_BYTES)  # noqa: SIM115
        self._newest = NO_TIME  # since the last request
        self._in_order, self.id_order = True, IdOrder()

    @property
    def in_order(self) -> bool:
        return self._in_order and not self.id_order.is_sorted

    def add(self, records: list[Record]) -> None:
        for record in records if self._in_order else ():
            if isinstance(record, Request):
                self._newest = NO_TIME
            elif isinstance(record, Events):
                self.id_order.add(record)
                times = [ts for ts in record.ts if ts != NO_TIME] if NO_TIME in record.ts else record.ts
                if times:
                    self._in_order &= times[0] >= self._newest and times == sorted(times)
                    self._newest = times[-1]
        block = msgspec.msgpack.encode(records)
        self._file.write(len(block).to_bytes(LENGTH_BYTES, "little") + block)

    def as_added(self) -> Iterator[list[Record]]:
        self._file.seek(0)
        while size := self._file.read(LENGTH_BYTES):
            yield _BATCH.decode(self._file.read(int.from_bytes(size, "little")))

    def close(self) -> None:
        self._file.close()

    def by_time(self) -> Iterator[list[Record]]:
        import duckdb
        import pyarrow as pa

        numbers = [(name, pa.int64()) for name in ("segment", "sort_time", "position", "ts")]
        texts = [(name, pa.string()) for name in ("users", "items", "kinds", "ids")]
        schema = pa.schema(
            [*numbers, *texts, ("context", pa.binary()), ("value", pa.float64()), ("other", pa.binary())]
        )
        with tempfile.TemporaryDirectory(prefix="freshrecall-sort-") as folder:
            try:
                with duckdb.connect(config=SORT_CONFIG | {"temp_directory": folder}) as database:
                    database.execute("SET enable_progress_bar = false")
                    batches = (pa.record_batch(columns, schema=schema) for columns in self._sort_columns(len(schema)))
                    database.register("records", pa.RecordBatchReader.from_batches(schema, batches))
                    reader: Any = database.sql(SORT_QUERY).to_arrow_reader(CHUNK_ROWS)
                    for batch in reader:
                        *columns, contexts, values, others = (column.to_pylist() for column in batch.columns)
                        columns.append(
                            [one and msgspec.msgpack.decode(one) for one in contexts] if any(contexts) else []
                        )
                        columns.append(values if values.count(1.0) < len(values) else [])
                        yield _records(Events(*columns), others)
            except duckdb.Error as error:
                raise FreshrecallError(f"cannot sort the log in {folder} (TMPDIR chooses the place): {error}") from None

    def _sort_columns(self, width: int) -> Iterator[list[list[Any]]]:
        """One row for each event. Any other record is a blank event, packed in `other`. A request ends a segment."""
        segment, position, newest = 0, 0, NO_TIME
        shuffled, draw = self.id_order.is_sorted, random.Random(0).random
        for records in self.as_added():
            columns: list[list[Any]] = [[] for _ in range(width)]
            for record in records:
                events = record if isinstance(record, Events) else Events([""], [""], [""], [NO_TIME], [""])
                other = None if record is events else msgspec.msgpack.encode(record)
                times, count = list(events.ts), len(events)
                if shuffled:
                    times = [SHUFFLE_RANGE] if other else [int(draw() * SHUFFLE_RANGE) for _ in times]
                elif NO_TIME in times:
                    for n, ts in enumerate(times):
                        newest = max(newest, ts)
                        times[n] = newest if ts == NO_TIME else ts
                numbers = ([segment] * count, times, range(position, position + count), events.ts)
                texts = (events.users, events.items, events.kinds, events.ids)
                contexts = [one and msgspec.msgpack.encode(one) for one in events.each_context()]
                added: list[Iterable[Any]] = [*numbers, *texts, contexts, events.each_value(), [other] * count]
                for column, values in zip(columns, added, strict=True):
                    column.extend(values)
                position, newest = position + count, max(newest, max(times))
                if isinstance(record, Request) or (shuffled and other):
                    segment, newest = segment + 1, NO_TIME
            yield columns


def _records(events: Events, others: list[bytes | None]) -> list[Record]:
    """Turns sorted rows back into runs of events, with the other records between them."""
    records: list[Record] = []
    start = 0
    for n in [n for n, other in enumerate(others) if other] + [len(others)]:
        if start < n:
            records.append(events[start:n])
        if n < len(others):
            records.append(_RECORD.decode(others[n] or b""))
        start = n + 1
    return records
