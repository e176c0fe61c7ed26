"""Starts Milvus Lite inside this process. All use of its internals is here and in `lite_collection`."""

from __future__ import annotations

import os
import shutil
import socket
import sys
from itertools import accumulate
from pathlib import Path
from typing import Any

LOOPBACK = "127.0.0.1"
MEMTABLE_BYTES = 16 << 20  # a search converts each unflushed row in Python, so those are kept few
SEGMENTS_TO_MERGE = 3  # one fewer than Lite waits for; each holds old copies of the same items

_servers: list[object] = []  # a gRPC server stops when it is collected


def start_lite(folder: str, port: int, keep: bool) -> tuple[Any, int]:
    """Starts Milvus Lite on `port`, or on a free one if that is 0, empty unless `keep`. Gives its database and port."""
    os.environ.setdefault("MILVUS_LITE_MEMTABLE_MEMORY_LIMIT_BYTES", str(MEMTABLE_BYTES))
    os.environ["no_grpc_proxy"] = LOOPBACK  # noqa: SIM112
    # Private: Lite's public way to start in a process always picks a new port, and rankers keep the address.
    from milvus_lite.adapter.grpc.server import start_server_in_thread

    merge_segments_of_any_size()
    flush_by_columns()
    # Searches read a flat index's own copy of the vectors, which a kill can leave cut short. Lite makes it again.
    for unwanted in list(Path(folder).glob("**/partitions/*/indexes")) if keep else [Path(folder)]:
        shutil.rmtree(unwanted, ignore_errors=True)
    server, database, port = start_server_in_thread(folder, LOOPBACK, port)
    _servers.append(server)
    return database, port


def merge_segments_of_any_size() -> None:
    """Patch: Lite has no setting for compaction, and its `compact` call does nothing.

    It will not merge segments past 100,000 rows, to bound the time that an index takes to build, and overwritten rows
    then pile up. Our flat index needs no building.
    """
    from milvus_lite.engine import compaction

    compaction.MAX_SEGMENT_ROWS = sys.maxsize // 2
    compaction.COMPACTION_MIN_FILES_PER_BUCKET = SEGMENTS_TO_MERGE


def flush_by_columns() -> None:
    """Patch: Lite gathers the rows that it flushes value by value in Python, while writes and searches wait."""
    import pyarrow as pa
    from milvus_lite.storage.memtable import MemTable

    def gathered(memtable: Any, rows: list[tuple[int, int]]) -> Any:
        starts = [0, *accumulate(map(len, memtable._insert_batches))]
        table = pa.Table.from_batches(memtable._insert_batches).select(memtable._data_schema.names)
        return table.take([starts[batch] + row for batch, row in rows])

    MemTable._build_data_table = gathered


def is_free(port: int) -> bool:
    """gRPC would share a port with another gRPC server, and searches would then go to either."""
    try:
        socket.create_server((LOOPBACK, port)).close()
    except OSError:
        return False
    return True
