"""Facets: an item's feature values as filters see them, in two 64-bit numbers each."""

from __future__ import annotations

import struct
from collections.abc import Iterable
from functools import lru_cache

from xxhash import xxh3_64_intdigest, xxh32_intdigest

from freshrecall.models.order import ordered
from freshrecall.models.records import Scalar
from freshrecall.state.tables.arrays import record

# Every value has a facet with hashes of the feature's name and of the value. One that has an order has a second, whose
# name is marked with NUMBERS or TIMES, and whose value keeps that order.
FACET = record(name="u8", value="u8")
NUMBERS, TIMES = 1 << 32, 2 << 32
NAME_MASK, LAST_KEY, _SIGN = NUMBERS - 1, 2**64 - 1, 2**63
MAX_FILTERED = 1024  # values of an item
MAX_FACETS = 2 * MAX_FILTERED

_FLOAT, _BITS, _FACET = struct.Struct("d"), struct.Struct("Q"), struct.Struct("QQ")


def text_of(value: Scalar) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, bool):
        return "true" if value else "false"
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


@lru_cache(maxsize=4096)
def facet_name(name: str) -> int:
    return xxh32_intdigest(name.encode())


def name_bit(name: int) -> int:
    """Stands for a facet's name in a 63-bit set, which others share."""
    return 1 << (name & NAME_MASK) % 63


def facet(name: str, value: Scalar) -> int:
    """42, 42.0 and "42" are one value."""
    return xxh3_64_intdigest(text_of(value).encode(), seed=facet_name(name))


def order_key(number: float) -> int:
    bits: int = _BITS.unpack(_FLOAT.pack(number + 0.0))[0]  # the sum turns -0.0 into 0.0
    return bits ^ (LAST_KEY if bits & _SIGN else _SIGN)


def facets_of(name: str, values: Iterable[Scalar]) -> bytes:
    """As an array of FACET holds them."""
    hashed, facets = facet_name(name), []
    for value in values:
        facets.append(_FACET.pack(hashed, facet(name, value)))
        if place := ordered(value):
            facets.append(_FACET.pack(hashed | (TIMES if place.is_time else NUMBERS), order_key(place.value)))
    return b"".join(facets)


def bare_facet(name: str) -> bytes:
    """Says that an item has the feature, and nothing of its value."""
    return _FACET.pack(facet_name(name), 0)
