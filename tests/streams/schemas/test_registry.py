"""Against a real registry."""

import base64
import json
import random
import uuid
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from freshrecall.streams.clock import now_ms
from freshrecall.streams.schemas.protobuf import ProtobufReader
from freshrecall.streams.schemas.registry import Registry
from freshrecall.streams.schemas.settings import RegistryAway, RegistrySettings
from freshrecall.streams.wire.types import BadRecord
from tests.support.broker import free_port
from tests.support.registry import avro_record
from tests.support.shop_schemas import VIEW, message_class, order, order_files, order_frame

AT = datetime(2026, 1, 1, tzinfo=UTC)
LINES = [{"product_id": 2**60, "quantity": 2, "price": 59.99}]


@pytest.fixture(scope="module")
def read(registry):
    reader = Registry(RegistrySettings(url=registry.url, properties={"timeout": 60}))
    return lambda value, is_row=False, arrived=0: json.loads(reader.as_json(value, arrived, is_row))


@pytest.fixture(scope="module")
def frame(registry):
    return order_frame(registry, "orders-value")


def test_avro_values_come_out_as_their_writer_meant_them(registry, read):
    schema = avro_record(
        "Product",
        price={"type": "bytes", "logicalType": "decimal", "precision": 10, "scale": 2},
        weight=["null", "float"],
        at={"type": "long", "logicalType": "timestamp-micros"},
        code={"type": "string", "logicalType": "uuid"},
        released=["null", {"type": "int", "connect.name": "io.debezium.time.Date"}],
        size={"type": "enum", "name": "Size", "symbols": ["S", "L"]},
    )
    code = uuid.UUID(int=7)
    row = {"price": Decimal("19.90"), "weight": 0.1, "at": AT, "code": code, "released": 20454, "size": "L"}
    expected = {"price": 19.9, "at": "2026-01-01T00:00:00Z", "code": str(code), "released": "2026-01-01"}
    assert read(registry.avro_writer("products-value", schema)(row)) == row | expected


def test_an_avro_schema_may_refer_to_another(registry, read):
    registry.register("shop.Brand", "AVRO", avro_record("shop.Brand", title="string"))
    frame = registry.register("branded-value", "AVRO", avro_record("Item", brand="shop.Brand"), ["shop.Brand"])
    assert read(frame + b"\x08acme") == {"brand": {"title": "acme"}}


def test_protobuf_leaves_out_an_events_zeros_and_keeps_a_rows(read, frame):
    value = order(frame, customer="u1", placed=AT, lines=LINES, points={"gold": 3})
    event = {
        "customer": "u1",
        "placed": "2026-01-01T00:00:00Z",
        "lines": LINES,
        "points": {"gold": 3},
        "channel": "WEB",
    }
    assert read(value) == event
    assert read(value, is_row=True) == event | {"order_id": "", "gift": False, "coupon": None}


def test_the_indexes_choose_the_message(read, frame):
    assert read(frame + b"\0" + message_class("shop.Refund")(order_id="o").SerializeToString()) == {"order_id": "o"}
    nested = b"\x04\x02\x02" + message_class("shop.Order.Note")(text="t").SerializeToString()  # after the map's entry
    assert read(frame + nested) == {"text": "t"}
    with pytest.raises(BadRecord, match="no message number 5"):
        read(frame + b"\x02\x0a")


def test_a_compiled_schema_is_read_as_its_source_is(read, frame):
    text = {name: base64.b64encode(file.SerializeToString()).decode() for name, file in order_files().items()}
    reader = ProtobufReader(text["order.proto"], {"line.proto": text["line.proto"]}, zeros=False)
    value = order(frame, customer="u1", lines=LINES, channel="APP")
    assert reader.read(value[len(frame) :]) == read(value) == {"customer": "u1", "lines": LINES, "channel": "APP"}


def test_json_passes_with_or_without_a_schema(registry, read):
    frame = registry.register("clicks-value", "JSON", {"$schema": "http://json-schema.org/draft-07/schema#"})
    assert read(frame + b'{"user": 1}') == read(b'{"user": 1}') == {"user": 1}


def test_damaged_bytes_are_refused_or_read_and_nothing_else(registry, read, frame):
    view = registry.avro_writer("views-value", VIEW)({"visitor": "u1", "product_id": 9, "at": AT})
    for damaged in (view[:-1], view + b"\0", frame, order(frame, customer="u1")[:-1]):
        with pytest.raises(BadRecord, match="does not fit schema"):
            read(damaged)
    draw, causes = random.Random(0), set()
    for _ in range(2000):
        try:
            read(draw.choice([view[:5], frame, frame + b"\x02\x02"]) + draw.randbytes(draw.randrange(12)))
        except BadRecord as fault:
            causes.add(fault.cause)
    assert causes == {"bad_schema"}


def test_an_unknown_id_is_the_records_fault_unless_it_may_be_too_new(read):
    with pytest.raises(RegistryAway):
        read((4001).to_bytes(5), arrived=now_ms() + 1500)
    with pytest.raises(BadRecord, match="has no schema 4001"):
        read((4001).to_bytes(5))


def test_a_registry_that_is_away_or_at_another_path_is_not_the_records_fault(registry, frame):
    for url in (f"http://127.0.0.1:{free_port()}", registry.url.replace("ccompat", "elsewhere")):
        with pytest.raises(RegistryAway, match="cannot be fetched"):
            Registry(RegistrySettings(url=url)).as_json(order(frame), 0, False)
