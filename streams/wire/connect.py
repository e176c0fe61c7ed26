"""Kafka Connect's ways of writing a row: the envelope with a schema, and the types that are numbers in disguise."""

from __future__ import annotations

import base64
from contextlib import suppress
from datetime import timedelta
from decimal import Decimal
from typing import Any

from freshrecall.streams.wire.values import EPOCH

_DAY_MICROS = 86_400 * 10**6
TIME_UNITS = {  # in microseconds
    "io.debezium.time.Date": _DAY_MICROS,
    "io.debezium.time.Timestamp": 1000,
    "io.debezium.time.MicroTimestamp": 1,
    "io.debezium.time.NanoTimestamp": 0.001,
    "org.apache.kafka.connect.data.Date": _DAY_MICROS,
    "org.apache.kafka.connect.data.Timestamp": 1000,
}
DECIMAL = "org.apache.kafka.connect.data.Decimal"
_UNREADABLE = (ValueError, TypeError, ArithmeticError, LookupError, AttributeError)


def connect_time(name: str, count: int) -> str | None:
    """As ISO 8601, which filters can order. None for a database's `infinity`."""
    with suppress(OverflowError):
        moment = EPOCH + timedelta(microseconds=count * TIME_UNITS[name])
        return (moment.date() if TIME_UNITS[name] == _DAY_MICROS else moment).isoformat()
    return None


def without_envelope(record: dict[str, Any]) -> Any:
    """The payload of `{"schema": ..., "payload": ...}`, with its times and decimals read. Another record as it is."""
    return _read(record["payload"], record["schema"]) if record.keys() == {"schema", "payload"} else record


def plain_value(value: Any) -> Any:
    """A decimal that carries its own scale becomes a number. No schema is needed to tell one."""
    if isinstance(value, dict) and "value" in value and "scale" in value and len(value.keys() - {"precision"}) == 2:
        with suppress(*_UNREADABLE):
            return _decimal(value["value"], value["scale"])
    return value


def _read(value: Any, schema: Any) -> Any:
    with suppress(*_UNREADABLE):  # a value that its schema does not describe is taken as it is
        name = schema.get("name")
        if isinstance(value, dict):
            fields = {field["field"]: field for field in schema["fields"]}
            return {key: _read(inner, fields.get(key)) for key, inner in value.items()}
        if name in TIME_UNITS and isinstance(value, int):
            return connect_time(name, value)
        if name == DECIMAL:
            return _decimal(value, int(schema["parameters"]["scale"]))
    return value


def _decimal(text: str, scale: int) -> int | float:
    digits = int.from_bytes(base64.b64decode(text, validate=True), signed=True)
    return float(Decimal(digits).scaleb(-scale)) if scale else digits
