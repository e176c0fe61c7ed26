"""Writes an export's rows. A file appears only once it is whole."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec

from freshrecall.ops.commands.file_arguments import open_output
from freshrecall.state.errors import FreshrecallError
from freshrecall.state.storage.snapshots import replacing

Row = dict[str, Any]  # its first field is the id of a user or an item
Write = Callable[[list[Row]], object]
PARQUET, JSON_LINES = (".parquet", ".pq"), (".jsonl", ".ndjson")


@contextmanager
def write_rows(path: Path | None) -> Iterator[Write]:
    with ExitStack() as stack:
        if path is not None and str(path) != "-":
            if path.suffix.lower() not in PARQUET + JSON_LINES:
                raise FreshrecallError(f"cannot tell the format of {path}; end its name in .parquet or .jsonl")
            as_parquet, path = path.suffix.lower() in PARQUET, stack.enter_context(replacing(path))
            if as_parquet:
                yield stack.enter_context(_parquet(path))
                return
        out = stack.enter_context(open_output(path))
        yield lambda rows: out.write(msgspec.json.Encoder().encode_lines(rows))


@contextmanager
def _parquet(path: Path) -> Iterator[Write]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    writers: list[Any] = []

    def write(rows: list[Row]) -> None:
        if rows:
            table = _table(rows)
            writers[:] = writers or [stack.enter_context(pq.ParquetWriter(path, table.schema))]
            writers[0].write_table(table)

    with ExitStack() as stack:
        yield write
    if not writers:
        pq.write_table(pa.table({}), path)


def _table(rows: list[Row]) -> Any:
    """A row for each vector, or for each candidate."""
    import pyarrow as pa

    subject = next(iter(rows[0]))
    if "vector" in rows[0]:
        vector = pa.list_(pa.float32(), len(rows[0]["vector"]))
        return pa.Table.from_pylist(rows, pa.schema({subject: pa.string(), "vector": vector}))

    def column(of: Callable[[Row], Any], kind: Any) -> Any:
        return pa.array(list(chain.from_iterable(map(of, rows))), kind)

    columns = {
        subject: column(lambda row: [row[subject]] * len(row["items"]), pa.string()),
        "rank": column(lambda row: range(1, len(row["items"]) + 1), pa.int32()),
        "item": column(lambda row: row["items"], pa.string()),
        "score": column(lambda row: row["scores"], pa.float64()),
        "sources": column(lambda row: row["sources"], pa.list_(pa.string())),
        "because": column(lambda row: row["because"], pa.string()),
    }
    for name in rows[0].get("explain", ()):
        columns[f"score_{name}"] = column(lambda row, name=name: row["explain"][name], pa.float64())  # type: ignore[misc]
    return pa.table(columns)
