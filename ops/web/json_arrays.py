"""Splits a JSON array, after counting its members: each costs some fifty bytes to split, however small it is."""

from __future__ import annotations

import asyncio

import msgspec
import numpy as np

CHUNK_BYTES = 1 << 18  # a millisecond or two, after which other requests get their turn
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{},'))
_DEPTH_STEPS = np.zeros(256, np.int8)
_DEPTH_STEPS[list(b"[{")], _DEPTH_STEPS[list(b"]}")] = 1, -1


async def members(array: bytes, limit: int) -> list[msgspec.Raw] | None:
    """None if there are more than `limit`. Raises what msgspec does if it is not a JSON array."""
    if array.count(b",") >= limit and await _has_commas(array, limit):
        return None
    return msgspec.json.decode(array, type=list[msgspec.Raw])


async def _has_commas(array: bytes, wanted: int) -> bool:
    """Whether this many are directly within the array, and not in its members."""
    depth = quotes = commas = 0
    escape = b""  # a backslash that ended the last chunk
    for start in range(0, len(array), CHUNK_BYTES):
        chunk = (escape + array[start : start + CHUNK_BYTES]).replace(b"\\\\", b"")
        escape = b"\\" * chunk.endswith(b"\\")
        marks = np.frombuffer(chunk.replace(b'\\"', b"").translate(None, _NOT_STRUCTURE), np.uint8)
        is_quote = marks == ord('"')
        marks = marks[(quotes + is_quote.cumsum()) % 2 == 0]  # those outside strings
        steps = _DEPTH_STEPS[marks]
        commas += int(np.count_nonzero((marks == ord(",")) & (depth + steps.cumsum() == 1)))
        if commas >= wanted:
            return True
        depth, quotes = depth + int(steps.sum()), quotes + int(is_quote.sum())
        await asyncio.sleep(0)
    return False
