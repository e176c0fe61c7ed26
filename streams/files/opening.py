"""Opens a file or a pipe, compressed or not, and tells its format from its first bytes."""

from __future__ import annotations

import bz2
import gzip
import io
import lzma
import shutil
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any, Literal

from freshrecall.state.errors import FreshrecallError

Format = Literal["parquet", "json", "delimited", "workbook"]
HEAD_CHARACTERS = 1 << 16
# By first bytes. DuckDB and Arrow go by the file's name, which a pipe lacks, and neither reads xz.
DECOMPRESSORS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zX": lzma.open,
}
WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # .xlsx and .ods are zip archives; the second is .xls
ZSTD_START = b"\x28\xb5\x2f\xfd"


class InputFile:
    """Can be read many times. The path `-` is standard input. `cleanup` removes any temporary copy."""

    def __init__(self, path: Path, encoding: str, cleanup: ExitStack) -> None:
        self._encoding, self._cleanup = encoding, cleanup
        if str(path) == "-" or not path.is_file():  # a pipe can be read only once
            path = self._copy(sys.stdin.buffer if str(path) == "-" else cleanup.enter_context(path.open("rb")))
        self._path = path
        with path.open("rb") as raw:
            self._magic = raw.read(4)
        self._decompress = next((opener for m, opener in DECOMPRESSORS.items() if self._magic.startswith(m)), None)

    def format(self) -> Format:
        if self._magic == ZSTD_START:
            raise FreshrecallError("it is compressed with zstd; give `zstdcat FILE | freshrecall ... -`")
        with self.binary() as (stream, _):
            start = stream.read(4)
        if start == b"PAR1":
            return "parquet"
        if start in WORKBOOK_STARTS:
            return "workbook"
        with self.text(errors="replace") as (text, _):
            head = text.read(HEAD_CHARACTERS).lstrip()
        if "\0" in head[:8]:  # UTF-16 or UTF-32
            raise self._not_text()
        if not head:
            raise FreshrecallError("it is empty")
        named_json = {".json", ".jsonl", ".ndjson"}.intersection(map(str.lower, self._path.suffixes[-2:]))
        return "json" if named_json or head.lstrip("[ \r\n\t").startswith("{") else "delimited"

    @contextmanager
    def binary(self) -> Iterator[tuple[IO[bytes], Callable[[], float]]]:
        """The content, and a function that gives the share of it that has been read."""
        size = max(self._path.stat().st_size, 1)
        with self._path.open("rb") as raw:
            try:
                yield self._decompress(raw) if self._decompress else raw, lambda: raw.tell() / size
            except (EOFError, zlib.error, lzma.LZMAError, gzip.BadGzipFile) as error:
                raise FreshrecallError(f"it is damaged or cut short: {error}") from None

    @contextmanager
    def text(self, errors: str = "strict") -> Iterator[tuple[IO[str], Callable[[], float]]]:
        with self.binary() as (stream, progress):
            try:
                text = io.TextIOWrapper(stream, self._encoding, errors)
            except LookupError:
                raise FreshrecallError(f"there is no text encoding named {self._encoding}") from None
            try:
                yield text, progress
            except UnicodeError:
                raise self._not_text() from None

    def seekable(self) -> IO[bytes]:
        """The content, for a reader that jumps about in it, as Parquet's does."""
        with self.binary() as (stream, _):
            path = self._copy(stream) if self._decompress else self._path
        return self._cleanup.enter_context(path.open("rb"))

    def _copy(self, stream: IO[bytes]) -> Path:
        copy = self._cleanup.enter_context(tempfile.NamedTemporaryFile(prefix="freshrecall-input-"))  # noqa: SIM115
        shutil.copyfileobj(stream, copy)
        copy.flush()
        return Path(copy.name)

    def _not_text(self) -> FreshrecallError:
        name = self._encoding.removesuffix("-sig").upper()
        return FreshrecallError(f"it is not {name} text; name its encoding, as in --encoding cp1252 or utf-16")
