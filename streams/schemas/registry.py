"""Finds a record's schema by the id in front of it, and gives the record as JSON for the one checker."""

from __future__ import annotations

import time
import uuid
from collections.abc import Callable
from typing import Any

import msgspec
from confluent_kafka.schema_registry import Schema, SchemaRegistryClient
from confluent_kafka.schema_registry.error import SchemaRegistryError

from freshrecall.state.errors import FreshrecallError
from freshrecall.streams.clock import now_ms
from freshrecall.streams.schemas.avro import avro_reader
from freshrecall.streams.schemas.protobuf import ProtobufReader
from freshrecall.streams.schemas.settings import RegistryAway, RegistrySettings
from freshrecall.streams.wire.types import FRAME_BYTES, MAX_RECORD_BYTES, BadRecord

TIMEOUT_SECONDS = 5.0
SCHEMA_NOT_FOUND = 40403  # the registry's code. Any other 404 may be a wrong URL
SPREAD_MS = 2000  # for a schema that was just registered to reach all of the registry's nodes
REFUSED_SECONDS = 10.0  # for which an id that has no usable schema is not asked for again
MAX_REFUSED = 10_000
DESCRIPTORS = "serialized"  # asks for Protobuf schemas compiled. Some registries give the source all the same

Read = Callable[[bytes], Any]


class Registry:
    def __init__(self, settings: RegistrySettings) -> None:
        config: dict[str, Any] = {"url": settings.url, "timeout": TIMEOUT_SECONDS, "max.retries": 0}
        if settings.username is not None:
            config["basic.auth.user.info"] = f"{settings.username}:{settings.password or ''}"
        try:
            self._client = SchemaRegistryClient(config | settings.properties)
        except (ValueError, TypeError, OSError) as error:
            raise FreshrecallError(f"The settings in [registry] cannot be used: {error}") from None
        self._encode = msgspec.json.Encoder(decimal_format="number").encode
        self._readers: dict[tuple[bytes, bool], Read | None] = {}  # None where the payload is JSON already
        self._refused: dict[bytes, tuple[float, str]] = {}  # until when, and why

    def as_json(self, value: bytes | None, arrived: int, is_row: bool) -> bytes | None:
        """A value with no schema id is given back as it is. Raises BadRecord or RegistryAway.

        `arrived` is its Kafka timestamp. `is_row` tells a row of a table from an event: see `ProtobufReader`.
        """
        size = FRAME_BYTES.get(value[:1], 0) if value else 0
        if value is None or not size or not size <= len(value) <= MAX_RECORD_BYTES:
            return value
        frame = value[:size]
        if (frame, is_row) not in self._readers:
            self._readers[frame, is_row] = self._new_reader(frame, arrived, is_row)
        if (read := self._readers[frame, is_row]) is None:
            return value[size:]
        try:
            return self._encode(read(value[size:]))
        except Exception as error:  # decoders raise all sorts on damaged bytes
            detail = f"the record does not fit schema {_schema_id(frame)}: {str(error) or 'it ends too soon'}"
            raise BadRecord("bad_schema", detail) from None

    def _new_reader(self, frame: bytes, arrived: int, is_row: bool) -> Read | None:
        until, detail = self._refused.get(frame, (0.0, ""))
        if time.monotonic() > until:
            try:
                return self._load(_schema_id(frame), arrived, is_row)
            except BadRecord as fault:
                if len(self._refused) >= MAX_REFUSED:
                    self._refused.clear()
                detail = fault.detail
                self._refused[frame] = time.monotonic() + REFUSED_SECONDS, detail
        raise BadRecord("bad_schema", detail)

    def _load(self, schema_id: int | str, arrived: int, is_row: bool) -> Read | None:
        try:
            if isinstance(schema_id, int):
                schema = self._client.get_schema(schema_id, fmt=DESCRIPTORS)
            else:
                schema = self._client.get_schema_by_guid(schema_id, fmt=DESCRIPTORS)
            imported = {} if schema.schema_type == "JSON" else self._imports(schema, {})
        except Exception as error:  # the client lets through those of HTTP, TLS and OAuth
            unknown = isinstance(error, SchemaRegistryError) and error.error_code == SCHEMA_NOT_FOUND
            if unknown and abs(now_ms() - arrived) > SPREAD_MS:
                raise BadRecord("bad_schema", f"the registry has no schema {schema_id}") from None
            raise RegistryAway(f"schema {schema_id} cannot be fetched: {str(error) or type(error).__name__}") from None
        try:
            if schema.schema_type == "PROTOBUF":
                return ProtobufReader(schema.schema_str or "", imported, zeros=is_row).read
            return None if schema.schema_type == "JSON" else avro_reader(schema.schema_str or "", imported.values())
        except OSError as error:
            raise RegistryAway(f"schema {schema_id} cannot be compiled: {error}") from None
        except Exception as error:
            raise BadRecord("bad_schema", f"schema {schema_id} cannot be read: {error}") from None

    def _imports(self, schema: Schema, found: dict[str, str]) -> dict[str, str]:
        """The text of every schema that it refers to, by name, each after those that it needs."""
        for reference in schema.references or ():
            if reference.name not in found:
                subject, version = reference.subject or "", reference.version or 1
                other = self._client.get_version(subject, version, deleted=True, fmt=DESCRIPTORS).schema
                self._imports(other, found)
                found[reference.name or ""] = other.schema_str or ""
        return found


def _schema_id(frame: bytes) -> int | str:
    return int.from_bytes(frame) if frame[0] == 0 else str(uuid.UUID(bytes=frame[1:]))
