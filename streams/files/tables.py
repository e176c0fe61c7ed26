"""The shape that every tabular format is read into."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol

from freshrecall.streams.wire.decoder import Reject

CHUNK_ROWS = 8192


class Chunk(NamedTuple):
    columns: list[list[Any]]
    lines: Sequence[int]  # of each row, counted from 1
    rejects: list[Reject]  # rows that could not be split into cells, by line
    done: float  # the share of the file that has been read


class Table(Protocol):
    names: list[str]
    unit: str  # what `Chunk.lines` counts: "line" or "row"
    separator: str | None  # None where cells have types of their own

    def chunks(self, wanted: Sequence[int]) -> Iterator[Chunk]:
        """The wanted columns, from the first row on. It may be called again."""
