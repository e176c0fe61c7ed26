"""Parquet files and data frames, through Arrow."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import types

from freshrecall.state.errors import FreshrecallError
from freshrecall.streams.files.tables import CHUNK_ROWS, Chunk
from freshrecall.streams.wire.values import SECONDS_BELOW


class ArrowTable:
    """A struct column counts as one column for each of its fields, named `outer.inner`."""

    unit = "row"
    separator: str | None = None

    def __init__(self, schema: Any, rows: int, batches: Callable[[list[str]], Iterable[Any]]) -> None:
        self._rows, self._batches = rows, batches
        self._paths = [path for field in schema for path in _paths(field) if not path[0].startswith("__index_level_")]
        self.names = [".".join(path) for path in self._paths]

    @staticmethod
    def of_parquet(stream: IO[bytes]) -> ArrowTable:
        try:
            file = pq.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
        except (pa.ArrowException, OSError) as error:
            raise _damaged(error) from None
        return ArrowTable(
            file.schema_arrow,
            file.metadata.num_rows,
            lambda names: file.iter_batches(CHUNK_ROWS, columns=names, use_threads=False),
        )

    @staticmethod
    def of_frame(frame: Any) -> ArrowTable:
        """A frame of pandas, or of any library that speaks Arrow's stream protocol."""
        if hasattr(frame, "iloc"):
            frame = frame.reset_index(drop=not any(frame.index.names) or frame.index.names[0] in frame.columns)
            frame = {str(name): _pandas_column(frame[name]) for name in frame.columns}
        table = pa.table(frame)
        return ArrowTable(table.schema, len(table), lambda names: table.select(names).to_batches(CHUNK_ROWS))

    def chunks(self, wanted: Sequence[int]) -> Iterator[Chunk]:
        paths, start = [self._paths[n] for n in wanted], 0
        try:
            for batch in self._batches(list(dict.fromkeys(path[0] for path in paths))):
                end = start + len(batch)
                columns = [_values(_follow(batch, path)) for path in paths]
                yield Chunk(columns, range(start + 1, end + 1), [], end / max(self._rows, 1))
                start = end
        except (pa.ArrowException, OSError, OverflowError) as error:
            raise _damaged(error) from None


def _damaged(error: Exception) -> FreshrecallError:
    return FreshrecallError(f"it cannot be read as Parquet: {error}")


def _pandas_column(series: Any) -> Any:
    try:
        return pa.array(series, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # objects of mixed types
        return pa.array(series.astype("string"), from_pandas=True)


def _paths(field: Any) -> list[tuple[str, ...]]:
    if not types.is_struct(field.type):
        return [(field.name,)]
    return [(field.name, *path) for inner in field.type for path in _paths(inner)]


def _follow(batch: Any, path: tuple[str, ...]) -> Any:
    array = batch.column(path[0])
    for name in path[1:]:
        array = array.flatten()[array.type.get_field_index(name)]
    return array


def _values(array: Any) -> list[Any]:
    """Plain Python values, with None for nulls and NaN, and epoch milliseconds for times."""
    if types.is_dictionary(array.type):
        array = array.dictionary_decode()
    kind = array.type
    if types.is_timestamp(kind) or types.is_date(kind):
        array = array.cast(pa.timestamp("ms", getattr(kind, "tz", None)), safe=False)
        millis: list[Any] = _values(array.cast(pa.int64()))
        if array.null_count == len(array) or min(filter(None, millis), default=0) >= SECONDS_BELOW:
            return millis
        return list(array.to_pylist())  # such small numbers would be taken for seconds
    if types.is_decimal(kind):
        return _values(array.cast(pa.float64())) if kind.scale > 0 else [_whole(v) for v in array.to_pylist()]
    if types.is_floating(kind):
        return [None if value != value else value for value in array.cast(pa.float64()).to_pylist()]
    if types.is_binary(kind) or types.is_large_binary(kind) or types.is_fixed_size_binary(kind):
        return [None if value is None else value.decode(errors="surrogateescape") for value in array.to_pylist()]
    if isinstance(kind, pa.BaseExtensionType) and kind.extension_name == "arrow.uuid":
        return [None if value is None else str(value) for value in array.to_pylist()]
    return list(array.to_pylist(maps_as_pydicts="lossy" if types.is_nested(kind) else None))


def _whole(value: Any) -> int | None:
    return None if value is None else int(value)
