"""Turns features as people have them into tokens for the models and facets for filters.

A token is a weighted category. Numbers become buckets at several resolutions, so no size of number reaches a model.
"""

from __future__ import annotations

import math
import re
from functools import lru_cache
from itertools import chain, islice, zip_longest
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest, xxh32_intdigest

from freshrecall.models.records import Features, Scalar
from freshrecall.state.tables.arrays import Array, record

TOKEN = record(feature="i4", weight="f4")
FACET = record(name="u8", value="u8")  # hashes of the feature's name, and of its name and value
MAX_TOKENS = 48  # per item or user, shared evenly between its features
MAX_FACETS = 1024  # per item
TOKEN_BYTES = 96  # a longer token is stored as its hash
MIN_VECTOR = 8  # numbers in a list that counts as a supplied vector

# A number falls in one bucket at each precision. The coarsest tells prices apart, and the finest years and timestamps.
_MANTISSA_BITS = (1, 4, 8, 13)
_SIGNS, _SIGNS_PER_TOKEN = 32, 4  # of a supplied vector's leading numbers, for the models that read only tokens
_NUMBER = re.compile(r"[-+]?\d{1,18}(\.\d{1,18})?")
_WORD = re.compile(r"\w{2,}")
_CATEGORY_LENGTH = 40  # longer text is only its words

_Field = tuple[tuple[str, ...], tuple[int, ...]]  # one feature's tokens and facets


class ParsedFeatures(NamedTuple):
    tokens: list[str]
    weights: list[float]  # of unit length, shared evenly between the features
    facets: list[int]  # name, value, name, value, ...
    vectors: dict[str, Array]  # supplied ones, of unit length


def _text(value: Scalar) -> str:
    if isinstance(value, bool):
        return "true" if value else "false"
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


@lru_cache(maxsize=4096)
def facet_name(name: str) -> int:
    return xxh32_intdigest(name.encode())


def facet(name: str, value: Scalar) -> int:
    """What a filter matches on. 42, 42.0 and "42" are one value."""
    return xxh3_64_intdigest(_text(value).encode(), seed=facet_name(name))


def members(value: Scalar | list[Scalar]) -> list[Scalar]:
    return value if isinstance(value, list) else [value]


def _buckets(number: float) -> list[str]:
    mantissa, exponent = math.frexp(number)
    return [f"#{bits}:{exponent}:{math.floor(mantissa * 2**bits)}" for bits in _MANTISSA_BITS]


def _tokens(side: str, name: str, value: Scalar) -> tuple[str, ...]:
    text = _text(value)
    if isinstance(value, bool):
        parts = [f"={text}"]
    elif not isinstance(value, str):
        shares_finest_bucket = isinstance(value, int) and abs(value) >= 2 ** _MANTISSA_BITS[-1]
        parts = _buckets(value) + ([f"={text}"] if shares_finest_bucket else [])
    elif _NUMBER.fullmatch(text):  # a year or a postcode is a category and a quantity
        parts = [f"={text}", *_buckets(float(text))]
    else:
        words = [f"~{word[0]}" for word in islice(_WORD.finditer(text.casefold()), MAX_TOKENS)]
        whole = len(text) <= _CATEGORY_LENGTH or len(words) < 2
        parts = ([f"={text.casefold()}"] if whole else []) + (words if len(words) > 1 else [])
    tokens = (f"{side}{name}{part}".replace("\0", " ").encode() for part in parts)
    return tuple(token.decode() if len(token) <= TOKEN_BYTES else xxh3_64_hexdigest(token) for token in tokens)


def _as_vector(values: list[Scalar]) -> Array | None:
    """A long list of numbers, some of them floats, is a vector. A list of integers is a list of categories."""
    kinds = set(map(type, values))
    if len(values) < MIN_VECTOR or float not in kinds or not kinds <= {int, float}:
        return None
    vector = np.array(values, np.float64)
    largest = np.abs(vector).max()
    return vector / largest / np.linalg.norm(vector / largest) if largest else vector


def _sign_patterns(vector: Array) -> list[Scalar]:
    starts = range(0, min(len(vector), _SIGNS), _SIGNS_PER_TOKEN)
    return [f"v{at}_{(vector[at : at + _SIGNS_PER_TOKEN] > 0).tobytes().hex()}" for at in starts]


def _field(side: str, name: str, values: list[Scalar]) -> _Field:
    tokens = dict.fromkeys(chain.from_iterable(_tokens(side, name, member) for member in values[:MAX_TOKENS]))
    return tuple(tokens), tuple(part for member in values for part in (facet_name(name), facet(name, member)))


@lru_cache(maxsize=65_536, typed=True)
def _short_field(side: str, name: str, value: Scalar) -> _Field:
    return _field(side, name, [value])


def parse_features(features: Features, side: str) -> ParsedFeatures:
    """`side` keeps users' tokens apart from items'. The order of the features does not matter."""
    fields, out = [], ParsedFeatures([], [], [], {})
    for name, value in sorted(features.items()):
        if not isinstance(value, list | str) or (isinstance(value, str) and len(value) <= _CATEGORY_LENGTH):
            tokens, facets = _short_field(side, name, value)
        elif (vector := _as_vector(members(value))) is None:
            tokens, facets = _field(side, name, members(value))
        else:
            out.vectors[name] = vector
            tokens, facets = _field(side, name, _sign_patterns(vector))[0], ()
        out.facets.extend(facets)
        if tokens:
            fields.append(tokens)
    if sum(map(len, fields)) > MAX_TOKENS:  # the features take turns, so a long text crowds out no other
        kept = set(islice(filter(None, chain.from_iterable(zip_longest(*fields))), MAX_TOKENS))
        fields = [tokens for field in fields if (tokens := tuple(token for token in field if token in kept))]
    for field in fields:
        out.tokens.extend(field)
        out.weights.extend([(len(field) * len(fields)) ** -0.5] * len(field))
    del out.facets[2 * MAX_FACETS :], out.tokens[MAX_TOKENS:], out.weights[MAX_TOKENS:]
    return out
