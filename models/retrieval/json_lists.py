"""Writes finished lists as JSON, straight from their rows, so that no Python object is made for a candidate."""

from __future__ import annotations

from collections.abc import Sequence

import msgspec
import numpy as np

from freshrecall.models.records import MAX_ID_BYTES
from freshrecall.models.retrieval.listing import MAX_ENTRIES, SCORE_PLACES, Entries
from freshrecall.state.jit.kernel import inlined, kernel, long_kernel, pinned
from freshrecall.state.jit.simd import prefetch
from freshrecall.state.tables.arrays import Array, zeros
from freshrecall.state.tables.ragged import Ragged, row_of

_PIECES = ('"items":[', '],"scores":[', '],"sources":[', '],"because":[', "]}", "null", "\\u00")
_ITEMS, _SCORES, _SOURCES, _BECAUSE, _END, _NULL, _ESCAPE = range(len(_PIECES))
_CHANNELS = len(_PIECES)  # their names follow
_QUOTE, _BACKSLASH, _COMMA, _OPEN, _CLOSE, _POINT, _MINUS, _ZERO, _SPACE, _LETTER_A = b'"\\,[].-0 a'
_STEPS = 10**SCORE_PLACES
_LARGEST_SCORE = 1e18  # that fits an integer
_ESCAPED_BYTES = 6  # for one byte, at most
_OTHER_BYTES = 128  # for an entry's score and punctuation, or a list's own


@inlined
def _put(out: Array, at: int, byte: int) -> int:
    out[np.uint64(at)] = byte
    return at + 1


@inlined
def _put_piece(out: Array, at: int, pieces: Array, piece: int) -> int:
    """A row of `pieces` has its length first."""
    for n in range(1, pieces[piece, 0] + 1):
        at = _put(out, at, pieces[piece, n])
    return at


@kernel
def _put_id(out: Array, at: int, pieces: Array, text: Array) -> int:
    at = _put(out, at, _QUOTE)
    for byte in text:
        if byte < _SPACE or byte == _QUOTE or byte == _BACKSLASH:  # noqa: SIM109
            low = byte & 15
            at = _put(out, _put_piece(out, at, pieces, _ESCAPE), _ZERO + (byte >> 4))
            at = _put(out, at, _ZERO + low if low < 10 else _LETTER_A + low - 10)
        else:
            at = _put(out, at, byte)
    return _put(out, at, _QUOTE)


@inlined
def _put_digits(out: Array, at: int, number: int, digits: int) -> int:
    left = np.uint64(number)
    for n in range(digits - 1, -1, -1):
        _put(out, at + n, _ZERO + int(left % np.uint64(10)))
        left //= np.uint64(10)
    return at + digits


@inlined
def _put_score(out: Array, at: int, score: float) -> int:
    """It was rounded to SCORE_PLACES, so these digits are read back as the same number."""
    size = abs(score) if abs(score) < _LARGEST_SCORE else _LARGEST_SCORE
    whole, digits, bound = int(size), 1, 10
    while whole >= bound and bound < _LARGEST_SCORE:
        digits, bound = digits + 1, bound * 10
    at = _put(out, at, _MINUS) if score < 0 else at
    at = _put(out, _put_digits(out, at, whole, digits + (whole >= bound)), _POINT)
    at = _put_digits(out, at, int(np.rint((size - whole) * _STEPS)), SCORE_PLACES)
    while out[at - 1] == _ZERO and out[at - 2] != _POINT:
        at -= 1
    return at


@inlined
def _put_sources(out: Array, at: int, pieces: Array, sources: int) -> int:
    at, piece = _put(out, at, _OPEN), _CHANNELS
    while sources:
        if sources & 1:
            at = _put(out, _put_piece(out, at, pieces, piece), _COMMA)
        sources, piece = sources >> 1, piece + 1
    return _put(out, at - (out[at - 1] == _COMMA), _CLOSE)


@pinned
@long_kernel
def _write(out: Array, ends: Array, pieces: Array, ids: Ragged, entries: Entries, sizes: Array, k: int) -> None:
    """Writes each list from its `items` on. Every value is followed by a comma, and the last is then written over."""
    at = 0
    for n in range(len(sizes)):
        first, last, trailing = n * k, n * k + sizes[n], sizes[n] > 0
        for entry in range(first, last):
            prefetch(ids.spans, entries.items[entry])
        for entry in range(first, last):
            prefetch(ids.cells, ids.spans[entries.items[entry]].start)
        at = _put_piece(out, at, pieces, _ITEMS)
        for entry in range(first, last):
            at = _put(out, _put_id(out, at, pieces, row_of(ids, entries.items[entry])), _COMMA)
        at = _put_piece(out, at - trailing, pieces, _SCORES)
        for entry in range(first, last):
            at = _put(out, _put_score(out, at, entries.scores[entry]), _COMMA)
        at = _put_piece(out, at - trailing, pieces, _SOURCES)
        for entry in range(first, last):
            at = _put(out, _put_sources(out, at, pieces, entries.sources[entry]), _COMMA)
        at = _put_piece(out, at - trailing, pieces, _BECAUSE)
        for entry in range(first, last):
            seed = entries.because[entry]
            at = _put_id(out, at, pieces, row_of(ids, seed)) if seed else _put_piece(out, at, pieces, _NULL)
            at = _put(out, at, _COMMA)
        ends[n] = at = _put_piece(out, at - trailing, pieces, _END)


class JsonWriter:
    """One thread's. Its lists read as `CandidateList`s."""

    def __init__(self, ids: Ragged, channels: Sequence[str]) -> None:
        texts = [*map(str.encode, _PIECES), *map(msgspec.json.encode, channels)]
        self._ids, self._pieces = ids, np.zeros((len(texts), 1 + max(map(len, texts))), np.uint8)
        for row, text in zip(self._pieces, texts, strict=True):
            row[: 1 + len(text)] = len(text), *text
        longest = 2 * (_ESCAPED_BYTES * MAX_ID_BYTES + _OTHER_BYTES) + self._pieces.size
        self._out, self._ends = zeros(MAX_ENTRIES * longest, np.uint8), zeros(MAX_ENTRIES, np.int64)

    def write(self, users: Sequence[str], entries: Entries, sizes: Array, k: int, seq: int, ts: int) -> list[bytes]:
        _write(self._out, self._ends, self._pieces, self._ids, entries, sizes, k)
        ends, out, form = (
            self._ends[: len(sizes)].tolist(),
            self._out.data,
            b'{"user":%%b,"seq":%d,"ts":%d,%%b' % (seq, ts),
        )
        parts = zip(map(msgspec.json.encode, users), [0, *ends], ends, strict=False)
        return [form % (user, out[start:end]) for user, start, end in parts]
