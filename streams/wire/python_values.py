"""Writes records made in Python as JSON, whatever numpy and pandas left in them."""

from __future__ import annotations

from collections.abc import Mapping, Set
from typing import Any

import msgspec

from freshrecall.streams.wire.types import BadRecord


def _plain(value: Any) -> Any:
    kind = type(value).__name__  # by name, so that neither library has to be imported
    if kind in ("NAType", "NaTType"):
        return None
    if kind == "datetime64":
        return value.astype("datetime64[us]").item()
    if hasattr(value, "isoformat"):
        return value.isoformat()
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Mapping | Set):
        return dict(value) if isinstance(value, Mapping) else list(value)
    raise TypeError(f"{kind} is not a JSON value")


_ENCODER = msgspec.json.Encoder(enc_hook=_plain, decimal_format="number")


def to_json(record: object) -> bytes:
    """NaN becomes null."""
    try:
        return _ENCODER.encode(record)
    except (TypeError, ValueError, OverflowError, RecursionError, msgspec.EncodeError) as error:
        raise BadRecord("not_json", f"the record cannot be written as JSON: {error}") from None


def as_json_value(value: Any) -> Any:
    """What a reader of the value's JSON would get."""
    return value if value is None or type(value) in (str, int) else msgspec.json.decode(to_json(value))
