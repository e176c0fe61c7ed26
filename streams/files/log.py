"""Reads files into one log. All of it is read and checked before any record is given out."""

from __future__ import annotations

import shutil
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import Path
from typing import IO, Self

from msgspec import Struct, field

from freshrecall.models.records import Events, Forget, ItemRecord, Request, UserRecord
from freshrecall.state.errors import FreshrecallError
from freshrecall.streams.files.delimited import DelimitedTable
from freshrecall.streams.files.json_rows import read_json
from freshrecall.streams.files.layout import FileOptions, Role
from freshrecall.streams.files.opening import InputFile
from freshrecall.streams.files.rows import Reading, read_table
from freshrecall.streams.files.spool import Spool
from freshrecall.streams.wire.decoder import Record, Reject
from freshrecall.streams.wire.types import WireSettings

NOUNS = {Events: "event", ItemRecord: "item", UserRecord: "user", Forget: "forget record", Request: "request"}
SUFFIXES = {".csv", ".tsv", ".txt", ".dat", ".json", ".jsonl", ".ndjson", ".parquet"}
EXAMPLES_PER_CAUSE = 3


class Summary(Struct):
    """What was read from one file."""

    name: str
    unit: str
    columns: str
    counts: Counter[str] = field(default_factory=Counter)  # by NOUNS
    causes: Counter[str] = field(default_factory=Counter)
    examples: list[Reject] = field(default_factory=list)

    def headline(self) -> str:
        counts = ", ".join(counted(count, noun) for noun, count in self.counts.items()) or "nothing"
        return f"{self.name}: {counts}" + (f" ({self.columns})" if self.columns else "")

    def refusals(self) -> list[str]:
        if not self.causes:
            return []
        causes = ", ".join(f"{count:,} {cause}" for cause, count in self.causes.most_common())
        return [
            f"{self.name}: {counted(self.causes.total(), 'bad row')} ({causes})",
            *(f"  {self.unit} {reject.position}: {reject.detail}" for reject in self.examples),
        ]


class Log:
    def __init__(self, wire: WireSettings | None = None, keep_order: bool = False) -> None:
        self.summaries: list[Summary] = []
        self.counts: Counter[str] = Counter()
        self.on_progress: Callable[[float], None] = lambda done: None
        self.on_reject: Callable[[Summary, Reject], None] = lambda summary, reject: None
        self._wire, self._keep_order = wire or WireSettings(), keep_order
        self._features, self._stream = Spool(), Spool()

    @property
    def events(self) -> int:
        return self.counts["event"]

    @property
    def needs_sorting(self) -> bool:
        return not (self._keep_order or self._stream.in_order)

    def add_file(self, path: Path, options: FileOptions) -> Summary:
        """The path `-` is standard input."""
        name = "standard input" if str(path) == "-" else str(path)
        try:
            with _opened(path, options, self._wire) as reading:
                return self.add(reading, name)
        except FreshrecallError as error:
            raise FreshrecallError(f"{name}: {error}") from None
        except (FileNotFoundError, PermissionError) as error:
            raise FreshrecallError(f"{name}: {error.strerror}") from None

    def add(self, reading: Reading, name: str) -> Summary:
        summary = Summary(name, reading.unit, reading.columns)
        for batch in reading.batches:
            (self._features if reading.role in ("items", "users") else self._stream).add(batch.records)
            for record in batch.records:
                summary.counts[NOUNS[type(record)]] += _size(record)
            for reject in batch.rejects:
                summary.causes[reject.cause] += 1
                if summary.causes[reject.cause] <= EXAMPLES_PER_CAUSE:
                    summary.examples.append(reject)
                self.on_reject(summary, reject)
            self.on_progress(batch.done)
        self.summaries.append(summary)
        self.counts += summary.counts
        return summary

    def batches(self, progress: Callable[[float], None] = lambda done: None) -> Iterator[list[Record]]:
        """Tables of features first, then the rest in time order. It may be called again."""
        stream = self._stream.by_time() if self.needs_sorting else self._stream.as_added()
        done, total = 0, max(self.counts.total(), 1)
        for batch in chain(self._features.as_added(), stream):
            yield batch
            done += sum(map(_size, batch))
            progress(done / total)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._features.close()
        self._stream.close()


def _size(record: Record) -> int:
    return len(record) if isinstance(record, Events) else 1


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def files_in(folder: Path) -> list[tuple[Path, Role | None]]:
    """A folder stands for its `events`, `items` and `users` files, or else for the parts of one data set."""
    if logs := _named(folder, "events"):
        return [*feature_files(folder), *((path, None) for path in logs)]
    hidden = (".", "_")  # as Spark and Hadoop name what is not data
    parts = sorted(
        path
        for path in folder.rglob("*")
        if _is_data(path) and not any(part.startswith(hidden) for part in path.relative_to(folder).parts)
    )
    if len({"".join(filter(str.isalpha, path.name.partition("-")[0])) for path in parts}) != 1:
        found = ", ".join(path.name for path in parts[:8]) or "no data file"
        raise FreshrecallError(f"{folder} holds no `events` file, nor parts of one log ({found}); name the files")
    return [(path, None) for path in parts]


def feature_files(folder: Path) -> list[tuple[Path, Role | None]]:
    roles: tuple[Role, ...] = ("items", "users")
    return [(path, role) for role in roles for path in _named(folder, role)]


def _named(folder: Path, stem: str) -> list[Path]:
    found = sorted(path for path in folder.iterdir() if path.name.lower().split(".")[0] == stem and _is_data(path))
    if len(found) > 1:
        raise FreshrecallError(f"{folder} holds both {found[0].name} and {found[1].name}; name the files to read")
    return found


def _is_data(path: Path) -> bool:
    return path.is_file() and not SUFFIXES.isdisjoint(map(str.lower, path.suffixes[-2:]))


@contextmanager
def _opened(path: Path, options: FileOptions, wire: WireSettings) -> Iterator[Reading]:
    with ExitStack() as stack:

        def copied(stream: IO[bytes]) -> Path:
            """For content that can be read only once, or only forwards."""
            copy = stack.enter_context(tempfile.NamedTemporaryFile(prefix="freshrecall-input-"))
            shutil.copyfileobj(stream, copy)
            copy.flush()
            return Path(copy.name)

        name = path.name
        if str(path) == "-":
            path = copied(sys.stdin.buffer)
        elif not path.is_file():
            path = copied(stack.enter_context(path.open("rb")))
        file = InputFile(path, options.encoding)
        form = file.format()
        if form == "json":
            yield read_json(file, name, options, wire, now_ms())
        elif form == "delimited":
            yield read_table(DelimitedTable(file, options, wire), name, options, wire, now_ms())
        else:
            from freshrecall.streams.files.columnar import ArrowTable

            if file.compressed:
                with file.binary() as (stream, _):
                    path = copied(stream)
            table = ArrowTable.of_parquet(stack.enter_context(path.open("rb")))
            yield read_table(table, name, options, wire, now_ms())
