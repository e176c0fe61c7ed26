"""Messages of several topics, through to the records that a replica takes from their block."""

import json
import random
from decimal import Decimal

import pytest
from confluent_kafka import Message

from freshrecall.models.records import Events, ItemRecord, UserRecord
from freshrecall.ops.config.settings import settings_from
from freshrecall.streams.intake.merge import PartitionBuffer, release
from freshrecall.streams.intake.packing import pack
from freshrecall.streams.intake.reading import BatchReader
from freshrecall.streams.journal.entries import decode, take_new
from freshrecall.streams.kafka.dead_letters import FIRST_TOPIC
from freshrecall.streams.kafka.topics import topic_names
from freshrecall.streams.wire.decoder import Decoder
from freshrecall.streams.wire.orders import Orders
from tests.support.registry import avro_record
from tests.support.shop_schemas import change

NOW = 1_800_000_000_000
OWN_EVENTS, OWN_CATALOG = "freshrecall.events", "freshrecall.catalog"
SHOP = {
    "kafka": {"topics": {"events": r"shop\..*", "catalog": ["db.products"]}},
    "fields": {"user": "visitor"},
    "topic_fields": {
        "shop.orders": {"item": "lines[].sku", "value": "lines[].n", "id": "order", "default_kind": "purchase"},
        r"shop\..*": {"item": "product", "default_kind": "view"},
    },
}


def learn(messages, table=SHOP, compacted=()):
    """Takes (topic, value, key, headers), with the last two optional. Gives the records and the refusals."""
    settings = settings_from(table)
    topics, buffers = topic_names(settings.kafka), {}
    for n, (topic, value, key, headers) in enumerate((*message, None, None)[:4] for message in messages):
        buffer = buffers.setdefault(topic, PartitionBuffer(topic, 0, topic, topics.is_catalog(topic), next=0))
        value, key = (json.dumps(part).encode() if isinstance(part, dict) else part for part in (value, key))
        buffer.add([Message(topic, 0, n, key, value, headers, timestamp=(1, NOW - 10_000 + n))])
    (batch,) = release(list(buffers.values()))
    packed = pack(batch, BatchReader(settings.formats, topics, compacted), NOW, "w", 1, False)
    block, applied = decode(packed.value), {}
    records = take_new(block, applied)
    assert take_new(block, applied) == []
    return records, packed.refused


def rows(records):
    runs = [run for run in records if isinstance(run, Events)]
    return [row for run in runs for row in zip(run.users, run.items, run.kinds, run.each_value(), run.ids, strict=True)]


def catalog(value, key=None, topic="db.products", **options):
    records, refused = learn([(topic, value, key)], **options)
    return records[0] if records else refused[0].detail


def test_each_topic_is_read_by_its_own_fields_and_all_are_learned_in_time_order():
    draw, messages, expected, bad = random.Random(0), [], [], []
    for n in range(400):
        user, lines = f"u{n}", [{"sku": f"i{k}", "n": k + 1} for k in range(draw.randrange(4))]
        if (topic := draw.choice(["shop.views", "shop.orders", OWN_EVENTS])) == "shop.orders":
            messages.append((topic, {"visitor": user, "order": n, "lines": lines, "value": 99.5}))
            expected += [(user, f"i{k}", "purchase", k + 1, f"{n}#{k}" if k else str(n)) for k in range(len(lines))]
        else:
            field, kind = ("item", "click") if topic == OWN_EVENTS else ("product", "view")
            messages.append((topic, {"visitor": user, field: n if lines else None}))
            expected += [(user, str(n), kind, 1, "")] * bool(lines)
        bad += [n] * (not lines)
    records, refused = learn(messages)
    assert rows(records) == expected
    assert [letter.offset for letter in refused] == bad
    assert len(records) <= len(bad) + 1  # runs are not cut where the topic changes


def test_an_order_with_a_bad_line_is_refused_whole():
    order = {"visitor": "u", "lines": [{"sku": "a"}, {"sku": "b", "n": "many"}, {"sku": "c"}]}
    records, (letter,) = learn(
        [("shop.orders", order), ("shop.views", {"visitor": "u", "product": "d", "kind": "like"})]
    )
    assert rows(records) == [("u", "d", "like", 1, "")]
    assert (json.loads(letter.value), "'many'" in letter.detail) == (order, True)


def test_a_dead_letter_that_comes_back_on_our_topic_is_read_as_its_first_topic_is():
    again = [(FIRST_TOPIC, b"shop.views")]
    records, (letter,) = learn(
        [(OWN_EVENTS, {"visitor": "u", "product": 1}, None, again), (OWN_EVENTS, {}, None, again)]
    )
    assert (rows(records), letter.first_topic) == ([("u", "1", "view", 1, "")], "shop.views")


def test_a_framed_record_without_a_registry_is_told_the_setting():
    assert "registry.url" in learn([("shop.views", b"\0\0\0\0\x07\x04u1")])[1][0].detail


GONE = ItemRecord("7", deleted=True)
ROW = {"title": "Mug", "type": "kitchen", "sale": None}


@pytest.mark.parametrize("topic", ["db.products", OWN_CATALOG])
@pytest.mark.parametrize("column", ["id", "product_id", "ProductID", "sku", "item"])
def test_debezium_needs_no_setting(topic, column):
    for key in (None, {column: 7}, b"7", b'"7"', {"schema": {}, "payload": {column: 7}}):
        for op in "cru":
            assert catalog(change(op, after={column: 7, **ROW}), key, topic) == ItemRecord(
                "7", None, None, False, None, ROW
            )
        assert catalog(change("d", before={column: 7, "title": ""}), key, topic) == GONE
        assert catalog(None, key, topic) == (GONE if key else "the record is null")


def test_the_key_says_which_column_is_the_id_unless_a_setting_does():
    row, by_sku = {"nr": 7, "sku": "M-1"}, SHOP | {"fields": {"item": "sku"}}
    assert catalog(change("u", after=row), {"nr": 7}) == ItemRecord("7", deleted=False, patch={"sku": "M-1"})
    assert catalog(change("d"), {"nr": 7}) == GONE
    assert catalog(change("u", after=row), {"nr": 7}, table=by_sku).item == "M-1"
    assert "REPLICA IDENTITY" in catalog(change("d", before={"nr": 7, "sku": None}), {"nr": 7}, table=by_sku)
    assert "known by `sku`" in catalog(None, {"nr": 7}, table=by_sku)


def test_connects_decimals_and_times_are_read_and_an_unsent_value_is_kept():
    names = {
        "price": {"name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2"}},
        "released": {"name": "io.debezium.time.Date"},
        "changed": {"name": "io.debezium.time.MicroTimestamp"},
    }
    schema = {"fields": [{"field": "after", "fields": [{"field": name} | kind for name, kind in names.items()]}]}
    row = {
        "id": 7,
        "price": "F28=",
        "released": 20454,
        "changed": 1767225600000001,
        "text": "__debezium_unavailable_value",
    }
    payload = json.loads(change("u", after=row | {"margin": {"scale": 1, "value": "/w=="}}))
    read = {"price": 59.99, "released": "2026-01-01", "changed": "2026-01-01T00:00:00.000001+00:00", "margin": -0.1}
    assert catalog({"schema": schema, "payload": payload}).patch == read


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ({"id": 7, "type": "mug", "user": "seller"}, ItemRecord("7", {"type": "mug", "user": "seller"}, deleted=False)),
        ({"title": "Mug", "hidden": 1}, ItemRecord("7", {"title": "Mug"}, hidden=True, deleted=False)),
        ({"id": 7, "title": "Mug", "deleted": True}, ItemRecord("7", {"title": "Mug"}, deleted=True)),
        ({"id": 7, "title": "Mug", "__deleted": "true"}, GONE),
        ({"item": 7, "features": {"a": 1}}, ItemRecord("7", {"a": 1}, deleted=False)),
        ({"item": 7, "hidden": True}, ItemRecord("7", hidden=True)),
        ({"type": "item", "item": 7, "patch": {"a": 1}}, ItemRecord("7", patch={"a": 1})),
        ({"user": 7, "country": "NL"}, UserRecord("7", {"country": "NL"})),
    ],
)
def test_a_whole_row_brings_its_item_back(value, expected):
    assert catalog(value, b"7") == catalog(value, b"7", OWN_CATALOG, compacted=[OWN_CATALOG]) == expected


def test_on_our_own_plain_topic_features_leave_a_deletion_as_it_is():
    assert catalog({"item": 7, "features": {"op": "x"}}, b"7", OWN_CATALOG) == ItemRecord("7", {"op": "x"})


@pytest.mark.parametrize(
    ("value", "key", "cause"),
    [
        (change("t"), None, "only changes of single rows"),
        (change("u", after='{"_id": 7}'), None, "must be the row as an object"),
        (change("c", after={"title": "Mug"}), None, "no key and no id"),
        (None, b"\xff\xfe", "neither text nor JSON"),
        (b"[1]", b"7", "Expected `object`"),
    ],
)
def test_what_cannot_be_followed_is_refused_with_its_cause(value, key, cause):
    assert cause in catalog(value, key)


def test_debezium_in_avro_with_an_avro_key(registry):
    price = {"type": "bytes", "logicalType": "decimal", "precision": 8, "scale": 2}
    row = avro_record("Value", nr="int", price=["null", price])
    envelope = avro_record("Envelope", before=["null", row], after=["null", "Value"], op="string")
    write = registry.avro_writer("db.products-value", envelope)
    key = registry.avro_writer("db.products-key", avro_record("Key", nr="int"))({"nr": 7})
    table = SHOP | {"registry": {"url": registry.url, "properties": {"timeout": 60}}}
    created = write({"before": None, "after": {"nr": 7, "price": Decimal("4.50")}, "op": "c"})
    assert catalog(created, key, table=table) == ItemRecord("7", deleted=False, patch={"price": 4.5})
    assert catalog(write({"before": None, "after": None, "op": "d"}), key, table=table) == GONE
    assert catalog(None, key, table=table) == GONE


def test_over_http_an_order_counts_as_one_record():
    fields = settings_from(SHOP).topic_fields["shop.orders"]
    good, bad = ({"visitor": "u", "lines": [{"sku": "a"}, {"sku": last}]} for last in ("b", None))
    values = [json.dumps(one).encode() for one in (good, bad, {"type": "forget", "user": "v"}, good)]
    decoded = Orders.marked_in(fields).decode_whole(Decoder(fields), values, NOW)
    assert (decoded.starts, [reject.position for reject in decoded.rejects]) == ([0, 2, 3], [1])
