"""Turns features as people have them into tokens for the models and facets for filters.

A token is a weighted category. Numbers become buckets at several resolutions, so no size of number reaches a model.
"""

from __future__ import annotations

import math
import re
from collections.abc import Container
from functools import lru_cache
from itertools import chain, islice, zip_longest
from typing import Any, NamedTuple

import msgspec
import numpy as np
from xxhash import xxh3_64_hexdigest, xxh32_intdigest

from freshrecall.models.records import Features, Scalar
from freshrecall.models.store.facets import MAX_FILTERED, bare_facet, facets_of, text_of
from freshrecall.state.tables.arrays import Array, record

TOKEN = record(feature="i4", weight="f4")
MAX_TOKENS = 48  # per item or user, shared evenly between its features
TOKEN_BYTES = 96  # a longer token is stored as its hash
MIN_VECTOR = 8  # numbers in a list that counts as a supplied vector
MAX_VECTORS = 8  # supplied vectors of one record that models read
CONTEXT_TOKENS = 16  # of an event or a request
CONTEXT_ROWS = 1 << 16  # a context's tokens are hashed to these, so its text is never stored

# A number falls in one bucket at each precision. The coarsest tells prices apart, and the finest years and timestamps.
_MANTISSA_BITS = (1, 4, 8, 13)
_SIGNS, _SIGNS_PER_TOKEN = 32, 4  # of a supplied vector's leading numbers, for the models that read only tokens
_NUMBER = re.compile(r"[-+]?\d{1,18}(\.\d{1,18})?")
_CONTEXT_BYTES_CACHED = 512
_WORD = re.compile(r"\w{2,}")
_MAX_ROUND_NUMBERS = 256  # a list of up to this many, with two decimals at most, is of sizes or prices
_CATEGORY_LENGTH = 40  # longer text is only its words
_VALUES_CACHED = 65_536  # short ones. Most values are shared by many items

_Field = tuple[tuple[str, ...], bytes]  # one feature's tokens and facets


class ParsedFeatures(NamedTuple):
    tokens: list[str]
    weights: tuple[float, ...]  # of unit length, shared evenly between the features
    facets: bytes  # as an array of FACET holds them
    vectors: dict[str, Array]  # supplied ones, of unit length
    stand_ins: set[str]  # the tokens that only stand for those


class ChangedItems(NamedTuple):
    """Distinct items that have new features, in the order of their records. The next run overwrites `holders`."""

    items: Array  # of int32
    features: list[ParsedFeatures]
    holders: Array  # for each item's tokens in turn: how many items and users had it just after that item's record


def members(value: Scalar | list[Scalar]) -> list[Scalar]:
    return value if isinstance(value, list) else [value]


def _buckets(number: float) -> list[str]:
    mantissa, exponent = math.frexp(number)
    return [f"#{bits}:{exponent}:{math.floor(mantissa * (1 << bits))}" for bits in _MANTISSA_BITS]


def _tokens(side: str, name: str, value: Scalar) -> list[str]:
    text = text_of(value)
    if isinstance(value, bool):
        parts = [f"={text}"]
    elif not isinstance(value, str):
        shares_finest_bucket = isinstance(value, int) and abs(value) >= 2 ** _MANTISSA_BITS[-1]
        parts = _buckets(value) + ([f"={text}"] if shares_finest_bucket else [])
    elif _NUMBER.fullmatch(text):  # a year or a postcode is a category and a quantity
        parts = [f"={text}", *_buckets(float(text))]
    else:
        folded = text.casefold().replace("\0", " ")
        words = [f"~{word[0]}" for word in islice(_WORD.finditer(folded), MAX_TOKENS)]
        whole = len(text) <= _CATEGORY_LENGTH or len(words) < 2
        parts = ([f"={folded}"] if whole else []) + (words if len(words) > 1 else [])
    prefix = (side + name).replace("\0", " ")
    room = TOKEN_BYTES - len(prefix.encode())
    return [
        prefix + part if len(part.encode()) <= room else xxh3_64_hexdigest((prefix + part).encode()) for part in parts
    ]


_short_tokens = lru_cache(maxsize=_VALUES_CACHED, typed=True)(_tokens)


def _is_vector(values: list[Scalar]) -> bool:
    """A long list of numbers, some of them floats, is a vector. A list of integers is a list of categories."""
    return len(values) >= MIN_VECTOR and float in (kinds := set(map(type, values))) and kinds <= {int, float}


def is_embedding(values: list[Any]) -> bool:
    """A vector whose numbers mean nothing one by one, so that filters do not see them."""
    return _is_vector(values) and (len(values) > _MAX_ROUND_NUMBERS or any(round(x, 2) != x for x in values))


def _unit_vector(values: list[Scalar]) -> Array:
    vector = np.array(values, np.float64)
    largest = np.abs(vector).max()
    return vector / largest / np.linalg.norm(vector / largest) if largest else vector


def _sign_patterns(side: str, name: str, vector: Array) -> tuple[str, ...]:
    signs, step = (vector[:_SIGNS] > 0).tobytes(), _SIGNS_PER_TOKEN
    patterns = (f"v{at}_{signs[at : at + step].hex()}" for at in range(0, len(signs), step))
    return tuple(token for pattern in patterns for token in _short_field(side, name, pattern)[0])


def _field_tokens(side: str, name: str, values: list[Scalar]) -> tuple[str, ...]:
    tokens: list[str] = []
    for value in values[:MAX_TOKENS]:
        is_long = isinstance(value, str) and len(value) > _CATEGORY_LENGTH
        tokens += (_tokens if is_long else _short_tokens)(side, name, value)
        if len(tokens) >= 2 * MAX_TOKENS:  # with room for those that come twice
            break
    return tuple(dict.fromkeys(tokens[: 2 * MAX_TOKENS]))


@lru_cache(maxsize=_VALUES_CACHED, typed=True)
def _short_field(side: str, name: str, value: Scalar) -> _Field:
    return tuple(dict.fromkeys(_tokens(side, name, value))), facets_of(name, (value,))


@lru_cache(maxsize=4096)
def _weights(*sizes: int) -> tuple[float, ...]:
    """For features with these numbers of tokens."""
    return tuple(chain.from_iterable([(size * len(sizes)) ** -0.5] * size for size in sizes))


def _take_turns(fields: list[tuple[str, ...]], most: int) -> list[tuple[str, ...]]:
    """Keeps `most` tokens. The features take turns, so a long text crowds out no other."""
    kept = set(islice(filter(None, chain.from_iterable(zip_longest(*fields))), most))
    return [tokens for field in fields if (tokens := tuple(filter(kept.__contains__, field)))]


def parse_features(
    features: Features, side: str, filter_only: Container[str] = (), most: int = MAX_TOKENS
) -> ParsedFeatures:
    """`side` keeps users' tokens apart from items'. The order of the features does not matter.

    The work is bounded by the tokens and facets that are kept, and not by the values given.
    """
    fields: list[tuple[str, ...]] = []
    vectors: dict[str, Array] = {}
    stand_ins: set[str] = set()
    all_tokens: list[str] = []
    all_facets, room = [], MAX_FILTERED
    for name in sorted(features):
        value, modelled = features[name], name not in filter_only and len(fields) < most
        if not (isinstance(value, list) or (isinstance(value, str) and len(value) > _CATEGORY_LENGTH)):
            (tokens, facets), count = _short_field(side, name, value), 1
        else:
            tokens, values = (), members(value)
            if modelled and not _is_vector(values):
                tokens = _field_tokens(side, name, values)
            elif modelled and len(vectors) < MAX_VECTORS:
                vectors[name] = _unit_vector(values)
                stand_ins.update(tokens := _sign_patterns(side, name, vectors[name]))
            hidden = room <= 0 or is_embedding(values)
            facets, count = (bare_facet(name), 1) if hidden else (facets_of(name, values[:room]), len(values))
        if room > 0:
            all_facets.append(facets)
            room -= count
        if tokens and modelled:
            fields.append(tokens)
            all_tokens += tokens
    if len(all_tokens) > most:
        fields = _take_turns(fields, most)
        all_tokens = list(islice(chain.from_iterable(fields), most))
    return ParsedFeatures(all_tokens, _weights(*map(len, fields))[:most], b"".join(all_facets), vectors, stand_ins)


def _hashed_context(context: Features, filter_only: Container[str]) -> bytes:
    tokens = parse_features(context, "c:", filter_only, CONTEXT_TOKENS).tokens
    rows = [1 + xxh32_intdigest(token.encode()) % (CONTEXT_ROWS - 1) for token in tokens]
    return np.array(rows + [0] * (CONTEXT_TOKENS - len(rows)), np.uint16).tobytes()


@lru_cache(maxsize=16_384)
def _cached_context(encoded: bytes, filter_only: tuple[str, ...]) -> bytes:
    return _hashed_context(msgspec.msgpack.decode(encoded), filter_only)


def context_rows(contexts: list[Features | None], filter_only: tuple[str, ...]) -> Array:
    """`CONTEXT_TOKENS` hashed tokens for each context, padded with 0."""
    rows = []
    for context in contexts:
        encoded = msgspec.msgpack.encode(context or {})
        short = len(encoded) <= _CONTEXT_BYTES_CACHED
        rows.append(_cached_context(encoded, filter_only) if short else _hashed_context(context or {}, filter_only))
    return np.frombuffer(b"".join(rows), np.uint16).reshape(-1, CONTEXT_TOKENS)
