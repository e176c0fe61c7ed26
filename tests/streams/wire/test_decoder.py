import json
import math

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from freshrecall.models.records import NO_TIME, Events, Forget, ItemRecord, Request, UserRecord
from freshrecall.streams.wire.checked import Record
from freshrecall.streams.wire.decoder import Decoder
from freshrecall.streams.wire.encoder import messages
from freshrecall.streams.wire.types import CAUSES, BadRecord, WireSettings

NEW_YEAR = 1_767_225_600_000
NOW = NEW_YEAR + 1_000_000_000
CLICK = {"user": "u", "item": "i"}


def raw(record):
    return record if record is None or isinstance(record, bytes) else json.dumps(record).encode()


def one(record, wire=None, **options):
    """The checked record. Raises `BadRecord` if it is refused."""
    decoded = Decoder(wire).decode([raw(record)], NOW, **options)
    for reject in decoded.rejects:
        raise BadRecord(reject.cause, reject.detail)
    return decoded.records[0]


def singles(decoded):
    """What became of each position."""
    found = {reject.position: reject.cause for reject in decoded.rejects}
    for start, record in zip(decoded.starts, decoded.records, strict=True):
        parts = [record[n : n + 1] for n in range(len(record))] if isinstance(record, Events) else [record]
        found |= dict(enumerate(parts, start))
    return [found[n] for n in range(len(found))]


def test_every_record_form_is_read_in_order():
    records = [
        {"user": "u1", "item": "i9", "kind": "Purchase", "ts": NEW_YEAR, "id": "e1", "unknown": [1]},
        {"user": 42, "item": "007"},
        {"type": "item", "item": 9, "features": {"category": ["shoes"], "price": 59.0}},
        {"type": "item", "item": "i9", "hidden": True},
        {"type": "item", "item": "i9", "deleted": True, "expires": "2026-01-01"},
        {"type": "item", "item": "i9", "expires": None},
        {"type": "user", "user": "u1", "features": {"country": "NL"}},
        {"type": "Forget", "user": "u1"},
        {"type": "request", "id": 1, "user": 7, "k": 20.0, "channels": ["mf"], "exclude": [3], "filter": {"c": "s"}},
        {"type": "request", "items": [1, "2"], "ts": 4_000_000_000},
    ]
    decoded = Decoder().decode(list(map(raw, records)), NOW)
    assert decoded.starts == [0, *range(2, 10)]
    assert decoded.records == [
        Events(["u1", "42"], ["i9", "007"], ["purchase", "click"], [NEW_YEAR, NOW], ["e1", ""]),
        ItemRecord("9", {"category": ["shoes"], "price": 59.0}),
        ItemRecord("i9", hidden=True),
        ItemRecord("i9", deleted=True, expires=NEW_YEAR),
        ItemRecord("i9", expires=0),
        UserRecord("u1", {"country": "NL"}),
        Forget("u1"),
        Request(id="1", user="7", k=20, channels=["mf"], exclude=["3"], filter={"c": "s"}),
        Request(items=["1", "2"], ts=4_000_000_000_000),
    ]


@pytest.mark.parametrize(
    ("given_id", "text"), [(42, "42"), (42.0, "42"), (0, "0"), (-(2**63), str(-(2**63))), (10**30, "1" + "0" * 30)]
)
def test_a_number_and_its_text_are_one_id(given_id, text):
    assert one({"user": given_id, "item": text}) == one({"user": text, "item": given_id})
    assert one({"user": given_id, "item": "i"}).users == [text]


@pytest.mark.parametrize(
    "ts",
    [
        1_767_225_600.123,
        1_767_225_600_123,
        1_767_225_600_123_456,
        1_767_225_600_123_456_789,
        "1767225600123",
        "1767225600.123",
        "2026-01-01T00:00:00.123Z",
        "2026-01-01t00:00:00.123456789z",
        "2026-01-01 01:00:00.123+01:00",
        "2025-12-31T19:00:00,123-0500",
        "2026-01-01 00:00:00.123 UTC",
        "20260101T000000.123",
    ],
)
def test_every_spelling_of_a_time_agrees(ts):
    assert one(CLICK | {"ts": ts}).ts == [NEW_YEAR + 123]


def test_missing_and_slightly_future_times_become_the_arrival_time():
    values = [raw(CLICK | extra) for extra in ({}, {"ts": None}, {}, {"ts": NOW + 3_600_000}, {"ts": 5})]
    (events,) = Decoder().decode(values, NOW, [NEW_YEAR, -1, NOW + 9, NOW, NOW]).records
    assert events.ts == [NEW_YEAR, NOW, NOW, NOW, 5000]


def nested(depth):
    return {"a": nested(depth - 1)} if depth else 1


BAD = {
    "null value": (None, "empty"),
    "blank": (b" ", "empty"),
    "not JSON": (b"user=1", "not_json"),
    "two objects": (raw(CLICK) * 2, "not_json"),
    "not UTF-8": (b'{"user": "\xff", "item": "i"}', "not_json"),
    "lone surrogate": (b'{"user": "\\ud800", "item": "i"}', "not_json"),
    "NaN": ({"type": "item", "item": "i", "features": {"price": math.nan}}, "not_json"),
    "array": ([CLICK], "wrong_type"),
    "JSON null": (b"null", "wrong_type"),
    "no user": ({"item": "i"}, "missing_id"),
    "null item": ({"user": "u", "item": None}, "missing_id"),
    "empty user": ({"user": "", "item": "i"}, "missing_id"),
    "boolean id": ({"user": True, "item": "i"}, "wrong_type"),
    "list id": ({"user": "u", "item": ["i"]}, "wrong_type"),
    "rounded id": ({"user": 8.078873160882064e18, "item": "i"}, "bad_id"),
    "NUL": ({"user": "a\0b", "item": "i"}, "bad_id"),
    "long id": ({"user": "é" * 257, "item": "i"}, "bad_id"),
    "numeric kind": (CLICK | {"kind": 3}, "wrong_type"),
    "listed kind": (CLICK | {"kind": ["click"]}, "wrong_type"),
    "wordy time": (CLICK | {"ts": "yesterday"}, "bad_time"),
    "negative time": (CLICK | {"ts": -5}, "bad_time"),
    "huge time": (CLICK | {"ts": 10**400}, "bad_time"),
    "far future": (CLICK | {"ts": NOW + 86_400_001}, "future_time"),
    "year 9999": (CLICK | {"ts": "9999-12-31T23:59:59-23:00"}, "future_time"),
    "oversize": (CLICK | {"padding": "x" * 600_000}, "too_large"),
    "deep padding": (b'{"user": "u", "item": "i", "x": ' + b"[" * 50_000 + b"]" * 50_000 + b"}", "too_deep"),
    "deep features": ({"type": "user", "user": "u", "features": nested(17)}, "too_deep"),
    "many features": ({"type": "item", "item": "i", "features": dict.fromkeys(map(str, range(257)), 1)}, "too_large"),
    "long vector": ({"type": "item", "item": "i", "features": {"v": [0.5] * 4097}}, "too_large"),
    "overflow": (b'{"type": "item", "item": "i", "features": {"price": 1e999}}', "wrong_type"),
    "unknown type": (CLICK | {"type": "dislike"}, "unknown_type"),
    "wordy flag": ({"type": "item", "item": "i", "hidden": "yes"}, "wrong_type"),
    "user without features": ({"type": "user", "user": "u"}, "wrong_type"),
    "k of 0": ({"type": "request", "user": "u", "k": 0}, "bad_request"),
    "unknown channel": ({"type": "request", "user": "u", "channels": ["magic"]}, "bad_request"),
    "request for nobody": ({"type": "request", "id": "r"}, "missing_id"),
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_record_gets_its_cause_and_its_neighbours_go_on(name):
    record, cause = BAD[name]
    assert singles(Decoder().decode([raw(CLICK), raw(record), raw(CLICK)], NOW)) == [one(CLICK), cause, one(CLICK)]
    with pytest.raises(BadRecord) as refusal:
        one(record)
    assert 10 < len(refusal.value.detail) < 300


def test_features_are_flattened_into_what_the_journal_can_carry():
    features = {
        "gone": None,
        "size": {"eu": 42, "box": {"cm": 30.5}},
        "tags": ["a", None, ["b"]],
        "offers": [{"shop": "x"}, {"shop": "y"}],
        "huge": 2**64 + 1,
        "name": "cafe\u0301\0",
    }
    assert one({"type": "item", "item": "i", "features": features}).features == {
        "huge": "18446744073709551617",
        "name": "café",
        "offers.shop": ["x", "y"],
        "size.box.cm": 30.5,
        "size.eu": 42,
        "tags": ["a", "b"],
    }


def test_producers_keep_their_own_field_names():
    wire = WireSettings(
        user=("userId", "anonymousId"),
        item="properties.sku",
        kind="event",
        ts="sentAt",
        id="messageId",
        kinds={"Thumbs Down": "dislike", "3": "cart"},
        event_types=("track",),
    )
    track = {"type": "track", "event": "thumbs down", "properties": {"sku": 5}, "sentAt": NEW_YEAR, "messageId": "m"}
    expected = Events(["a"], ["5"], ["dislike"], [NEW_YEAR], ["m"])
    assert one(track | {"userId": "a", "anonymousId": "b", "item": "a name"}, wire) == expected
    assert one(track | {"userId": None, "anonymousId": "a"}, wire) == expected
    assert one({"userId": "a", "properties.sku": 5, "event": 3}, wire).kinds == ["cart"]
    assert one(CLICK | {"properties": []}, wire) == one(CLICK)
    assert one({"type": "forget", "userId": "a"}, wire) == Forget("a")
    with pytest.raises(BadRecord, match=r"`properties\.sku` is missing"):
        one({"userId": "a", "properties": None}, wire)


def test_a_name_given_to_one_field_is_not_read_as_another():
    assert one({"user": "u", "id": "i"}, WireSettings(item="id")) == one(CLICK)
    assert one(CLICK | {"id": "row 1"}, WireSettings(id="")) == one(CLICK)
    assert one(CLICK | {"type": "dislike"}, WireSettings(kind="type")).kinds == ["dislike"]


def test_a_topic_gives_records_with_no_type_their_meaning():
    assert one({"item": "i", "hidden": True}, untyped="catalog") == ItemRecord("i", hidden=True)
    assert one({"user": "u", "features": {}}, untyped="catalog") == UserRecord("u", {})
    assert one(CLICK, untyped="catalog") == one(CLICK)
    assert one({"user": "u"}, untyped="request") == Request(user="u")


scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4)
anything = st.recursive(scalars, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("ab"), inner))
ids = st.integers(0, 3) | st.text("xy", min_size=1, max_size=2)
records = st.fixed_dictionaries(
    {"user": ids | ids | scalars, "item": ids | ids | scalars},
    optional={
        "type": st.sampled_from(["item", "user", "forget", "request", "event"]),
        "features": st.dictionaries(st.text("ab"), anything, max_size=2),
        "ts": st.sampled_from([0, 7.5, NEW_YEAR, NEW_YEAR // 1000]) | scalars,
        "kind": st.text("aB.", max_size=2),
        "id": ids,
    },
)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.lists(records.map(raw) | st.binary(max_size=4), max_size=6))
def test_a_record_means_the_same_in_any_batch_and_after_being_written_out(values):
    decoder = Decoder()
    together = singles(decoder.decode(values, NOW, NO_TIME))
    assert together == [singles(decoder.decode([value], NOW, NO_TIME))[0] for value in values]
    for outcome in together:
        if outcome not in CAUSES:
            assert msgspec.msgpack.decode(msgspec.msgpack.encode(outcome), type=Record) == outcome
            assert singles(decoder.decode(messages(outcome).values, NOW, NO_TIME)) == [outcome]
