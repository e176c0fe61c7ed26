"""Parquet files and data frames as tables, through Arrow. A struct's field is a column named `outer.inner`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import types

from freshrecall.state.errors import FreshrecallError
from freshrecall.streams.files.tables import CHUNK_ROWS, Chunk, Table
from freshrecall.streams.wire.values import SECONDS_BELOW

READ_BUFFER_BYTES = 1 << 20
PANDAS_INDEX = "__index_level_"  # how pandas names an unnamed index that it saves


def parquet_table(stream: IO[bytes]) -> Table:
    with _arrow_errors():
        file = pq.ParquetFile(stream, buffer_size=READ_BUFFER_BYTES, pre_buffer=False)
    return _table(
        file.schema_arrow,
        file.metadata.num_rows,
        lambda names: file.iter_batches(CHUNK_ROWS, columns=names, use_threads=False),
    )


def frame_table(frame: Any) -> Table:
    """A frame of pandas, or of any library that speaks Arrow's stream protocol."""
    if hasattr(frame, "iloc"):
        frame = frame.reset_index(drop=not any(frame.index.names) or frame.index.names[0] in frame.columns)
        frame = {str(name): _pandas_column(frame[name]) for name in frame.columns}
    table = pa.table(frame)
    return _table(table.schema, len(table), lambda names: table.select(names).to_batches(CHUNK_ROWS))


def _table(schema: Any, row_count: int, batches: Callable[[list[str]], Iterable[Any]]) -> Table:
    """`batches` reads the top-level columns that it is given."""
    outers = [field for field in schema if not field.name.startswith(PANDAS_INDEX)]
    leaves = [(outer.name, n, leaf.name) for outer in outers for n, leaf in enumerate(_leaves(outer))]

    def chunks(wanted: Sequence[int]) -> Iterator[Chunk]:
        chosen, end = [leaves[n] for n in wanted], 0
        with _arrow_errors():
            for batch in batches(list(dict.fromkeys(outer for outer, _, _ in chosen))):
                start, end = end, end + len(batch)
                columns = [_values(_leaves(batch[outer])[n]) for outer, n, _ in chosen]
                yield Chunk(columns, range(start + 1, end + 1), end / max(row_count, 1))

    return Table([name for _, _, name in leaves], chunks, "row")


def _leaves(column: Any) -> list[Any]:
    """For a schema's field or for an array. Arrow flattens structs by one level at a time."""
    return [leaf for inner in column.flatten() for leaf in _leaves(inner)] if types.is_struct(column.type) else [column]


@contextmanager
def _arrow_errors() -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, OverflowError, UnicodeError) as error:
        raise FreshrecallError(f"it cannot be read as Parquet: {error}") from None


def _pandas_column(series: Any) -> Any:
    try:
        return pa.array(series, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # objects of mixed types
        return pa.array(series.astype("string"), from_pandas=True)


def _values(array: Any) -> list[Any]:
    """Python values, with None for nulls and NaN, and epoch milliseconds for times."""
    if types.is_dictionary(array.type):
        array = array.dictionary_decode()
    dtype = array.type
    if types.is_timestamp(dtype) or types.is_date(dtype):
        array = array.cast(pa.timestamp("ms", getattr(dtype, "tz", None)), safe=False)
        millis = _values(array.cast(pa.int64()))
        # Times before 1973 stay datetimes, since so few milliseconds would be taken for seconds.
        return millis if min(filter(None, millis), default=0) >= SECONDS_BELOW else list(array.to_pylist())
    if types.is_decimal(dtype) and dtype.scale <= 0:
        return _converted(array, int)  # perhaps ids, too long for a float
    if types.is_floating(dtype) or types.is_decimal(dtype):
        return [None if value != value else value for value in array.cast(pa.float64()).to_pylist()]
    if _is_binary(dtype):
        return _converted(array, _text)
    if (types.is_list(dtype) or types.is_large_list(dtype)) and _is_binary(dtype.value_type):
        return _converted(array, lambda values: [_text(value) for value in values if value is not None])
    if dtype == pa.uuid():
        return _converted(array, str)
    return list(array.to_pylist(maps_as_pydicts="lossy" if types.is_nested(dtype) else None))


def _is_binary(dtype: Any) -> bool:
    """Hive and older Spark write text so."""
    return bool(types.is_binary(dtype) or types.is_large_binary(dtype) or types.is_fixed_size_binary(dtype))


def _text(value: bytes) -> str:
    return value.decode(errors="surrogateescape")  # so that a bad byte costs only its own row


def _converted(array: Any, convert: Callable[[Any], Any]) -> list[Any]:
    return [None if value is None else convert(value) for value in array.to_pylist()]
