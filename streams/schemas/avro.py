"""Reads Avro records with the schema that they were written with."""

from __future__ import annotations

import io
import json
from collections.abc import Callable, Iterable
from typing import Any

import fastavro
from fastavro.read import LOGICAL_READERS

from freshrecall.streams.schemas.floats import shortest_float
from freshrecall.streams.wire.connect import TIME_UNITS, connect_time

_CONNECT_TIME, _SHORTEST = "connect-time", "shortest"


def _read_connect_time(value: int, schema: Any, _: object) -> str | None:
    return connect_time(schema["connect.name"], value)


LOGICAL_READERS[f"int-{_CONNECT_TIME}"] = LOGICAL_READERS[f"long-{_CONNECT_TIME}"] = _read_connect_time
LOGICAL_READERS[f"float-{_SHORTEST}"] = lambda value, *_: shortest_float(value)


def avro_reader(text: str, imported: Iterable[str]) -> Callable[[bytes], Any]:
    named: dict[str, Any] = {}
    for part in (*imported, text):
        schema = fastavro.parse_schema(json.loads(part, object_hook=_with_logical_types), named)

    def read(payload: bytes) -> Any:
        stream = io.BytesIO(payload)
        record = fastavro.schemaless_reader(stream, schema)
        if stream.tell() < len(payload):
            raise ValueError("bytes are left over")
        return record

    return read


def _with_logical_types(node: dict[str, Any]) -> dict[str, Any]:
    """Marks Debezium's times, which are plain numbers to Avro, and the fields that are 32-bit floats."""
    if node.get("connect.name") in TIME_UNITS:
        return node | {"logicalType": _CONNECT_TIME}
    if "name" in node and "type" in node:
        kind = node["type"]
        return node | {"type": list(map(_marked_float, kind)) if isinstance(kind, list) else _marked_float(kind)}
    return node


def _marked_float(kind: Any) -> Any:
    return {"type": "float", "logicalType": _SHORTEST} if kind == "float" else kind
