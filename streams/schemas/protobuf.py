"""Reads Protobuf records with the schema that they were written with, so no generated class is needed."""

from __future__ import annotations

import io
from collections.abc import Callable, Mapping
from datetime import UTC
from typing import Any

from confluent_kafka.schema_registry.serde import SchemaId
from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.descriptor_pb2 import DescriptorProto, FileDescriptorProto
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from freshrecall.streams.schemas.descriptors import file_descriptor
from freshrecall.streams.schemas.floats import shortest_float

Convert = Callable[[Any], Any]
Plan = tuple[dict[str, Any], dict[FieldDescriptor, tuple[str, Convert | None]]]  # defaults, and names and conversions
WELL_KNOWN = "google.protobuf."  # times, wrappers and structs, which have JSON forms of their own
WRAPPED_INTEGERS = ("Int64Value", "UInt64Value")
ANY_FRAME = bytes(5)  # the library reads indexes only after a schema id


class ProtobufReader:
    """Proto3 does not send a 0, a false or an empty text.

    With `zeros` they are filled in, as a row's stock of 0 must be. Without, they stay absent, as an event's unset time
    or id must. An enum's first value is always filled in.
    """

    def __init__(self, text: str, imported: Mapping[str, str], zeros: bool) -> None:
        self._file, self._zeros = file_descriptor(text, imported), zeros
        self._classes: dict[bytes, type[Message]] = {}  # by the indexes in front of a payload
        self._plans: dict[Descriptor, Plan] = {}

    def read(self, payload: bytes) -> Any:
        """A payload begins with a count, and that many indexes that lead to its message in the file. None means 0."""
        end = 0
        for _ in range(payload[0] // 2 + 1):  # zigzag varints
            while payload[end] & 0x80:
                end += 1
            end += 1
        if (indexes := payload[:end]) not in self._classes:
            self._classes[indexes] = self._message_class(indexes)
        return self._as_dict(self._classes[indexes].FromString(payload[end:]))

    def _message_class(self, indexes: bytes) -> type[Message]:
        path = SchemaId("PROTOBUF")
        path.from_bytes(io.BytesIO(ANY_FRAME + indexes))
        file = FileDescriptorProto.FromString(self._file.serialized_pb)
        names, messages = [file.package], list[DescriptorProto](file.message_type)
        for index in path.message_indexes or ():
            if not 0 <= index < len(messages):
                raise ValueError(f"it has no message number {index}")
            names.append(messages[index].name)
            messages = list(messages[index].nested_type)
        found: type[Message] = GetMessageClass(self._file.pool.FindMessageTypeByName(".".join(filter(None, names))))
        return found

    def _as_dict(self, message: Message) -> dict[str, Any]:
        """Several times as fast as the library's `MessageToDict`, which also writes 64-bit numbers as text."""
        descriptor = message.DESCRIPTOR
        unsent, fields = self._plans.get(descriptor) or self._plans.setdefault(descriptor, self._plan(descriptor))
        row = unsent.copy()
        for field, value in message.ListFields():
            name, convert = fields[field]
            row[name] = value if convert is None else convert(value)
        return row

    def _plan(self, descriptor: Descriptor) -> Plan:
        fields = {field: (field.name, self._converter(field)) for field in descriptor.fields}
        unsent: dict[str, Any] = {}
        for field, (name, convert) in fields.items():
            if field.has_presence or field.is_repeated:
                unsent |= {name: None} if self._zeros else {}
            elif self._zeros or field.enum_type:
                unsent[name] = field.default_value if convert is None else convert(field.default_value)
        return unsent, fields

    def _converter(self, field: FieldDescriptor) -> Convert | None:
        if field.message_type and field.message_type.GetOptions().map_entry:
            entry = self._converter(field.message_type.fields_by_name["value"])
            return lambda table: {str(key): entry(table[key]) if entry else table[key] for key in table}
        one = self._single(field)
        if field.is_repeated:
            return list if one in (None, shortest_float) else lambda values: list(map(one, values))
        return one

    def _single(self, field: FieldDescriptor) -> Convert | None:
        if field.message_type:
            return _well_known if field.message_type.full_name.startswith(WELL_KNOWN) else self._as_dict
        if field.enum_type:
            names = {value.number: value.name for value in field.enum_type.values}
            return lambda number: names.get(number, number)
        return shortest_float if field.type == FieldDescriptor.TYPE_FLOAT else None


def _well_known(message: Any) -> Any:
    """An `Any` is left out, since its type need not be in this schema."""
    name = message.DESCRIPTOR.name
    if name == "Timestamp":
        return message.ToDatetime(UTC)
    return None if name == "Any" else message.value if name in WRAPPED_INTEGERS else MessageToDict(message)
