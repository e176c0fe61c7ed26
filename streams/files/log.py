"""Reads files into one log. All of it is read and checked before any record is given out."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import Self

from freshrecall.models.records import record_count
from freshrecall.state.errors import FreshrecallError
from freshrecall.streams.clock import now_ms
from freshrecall.streams.files.columns import FileOptions
from freshrecall.streams.files.delimited import delimited_table
from freshrecall.streams.files.json_rows import read_json
from freshrecall.streams.files.opening import InputFile
from freshrecall.streams.files.rows import read_table
from freshrecall.streams.files.spool import Spool
from freshrecall.streams.files.summary import Summary
from freshrecall.streams.files.tables import RecordStream
from freshrecall.streams.wire.checked import Record, Reject
from freshrecall.streams.wire.types import WireSettings


class Log:
    """Add files, then take `batches`. Use it in a `with` block, which removes its temporary files."""

    def __init__(self, wire: WireSettings | None = None, keep_order: bool = False) -> None:
        self.summaries: list[Summary] = []
        self.counts: Counter[str] = Counter()
        self.on_progress: Callable[[float], None] = lambda done: None
        self.on_reject: Callable[[Summary, Reject], None] = lambda summary, reject: None
        self.opened_at = now_ms()  # an event that is ahead of the clock gets this time, or a later one
        self._wire, self._keep_order = wire or WireSettings(), keep_order
        self._features, self._timeline = Spool(), Spool()

    @property
    def events(self) -> int:
        return self.counts["event"]

    @property
    def needs_sorting(self) -> bool:
        return not (self._keep_order or self._timeline.in_order)

    @property
    def sorted_by_id(self) -> bool:
        """If so, what `needs_sorting` does is shuffle."""
        return self._timeline.id_order.is_sorted

    def add_file(self, path: Path, options: FileOptions) -> Summary:
        """The path `-` is standard input."""
        name = "standard input" if str(path) == "-" else str(path)
        try:
            with ExitStack() as cleanup:
                file = InputFile(path, options.encoding, cleanup)
                return self.add(_read(file, path.name, options, self._wire, cleanup), name)
        except FreshrecallError as error:
            raise FreshrecallError(f"{name}: {error}") from None
        except (FileNotFoundError, PermissionError) as error:
            raise FreshrecallError(f"{name}: {error.strerror}") from None

    def add(self, stream: RecordStream, name: str) -> Summary:
        summary = Summary(name, stream.unit, stream.description)
        spool = self._features if stream.role in ("items", "users") else self._timeline
        for batch in stream.batches:
            spool.add(batch.records)
            summary.count(batch)
            for reject in batch.rejects:
                self.on_reject(summary, reject)
            self.on_progress(batch.progress)
        summary.notes = stream.notes()
        self.summaries.append(summary)
        self.counts += summary.counts
        return summary

    def batches(self, progress: Callable[[float], None] = lambda done: None) -> Iterator[list[Record]]:
        """Tables of features first, then the rest in time order. It may be called again."""
        done, total = 0, max(self.counts.total(), 1)
        for batch in chain(self.tables(), self.timeline()):
            yield batch
            done += sum(map(record_count, batch))
            progress(done / total)

    def tables(self) -> Iterator[list[Record]]:
        return self._features.as_added()

    def timeline(self) -> Iterator[list[Record]]:
        return self._timeline.by_time() if self.needs_sorting else self._timeline.as_added()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._features.close()
        self._timeline.close()


def _read(file: InputFile, name: str, options: FileOptions, wire: WireSettings, cleanup: ExitStack) -> RecordStream:
    match file.format():
        case "json":
            return read_json(file, name, options, wire, now_ms())
        case "delimited":
            table = delimited_table(file, options, wire)
        case "workbook":
            from freshrecall.streams.files.workbooks import sheet_table

            sheet, table = sheet_table(file.seekable(), options, wire, cleanup)
            stream = read_table(table, f"{sheet} {name}", options, wire, now_ms())
            return stream._replace(description=f"sheet {sheet}: {stream.description}")
        case "parquet":
            from freshrecall.streams.files.arrow import parquet_table  # pyarrow is slow to import

            table = parquet_table(file.seekable())
    return read_table(table, name, options, wire, now_ms())
