import json

import pytest

from freshrecall.models.records import Events, ItemRecord, Merge, Request, UserRecord
from freshrecall.streams.wire.decoder import Decoder
from freshrecall.streams.wire.encoder import messages
from freshrecall.streams.wire.types import WireSettings

NOW = 1_767_225_600_000
CLICK = {"user": "u", "item": "i", "ts": NOW}
ITEM = {"type": "item", "item": "i"}


def one(record, untyped="event", **settings):
    """The checked record, or why it was refused."""
    decoded = Decoder(WireSettings(**settings)).decode([json.dumps(record).encode()], NOW, untyped=untyped)
    return decoded.records[0] if decoded.records else decoded.rejects[0].detail


def written_and_read(record):
    return Decoder().decode(messages(record).values, NOW).records[0]


def test_a_value_is_a_number_or_its_text_and_survives_being_written_out():
    values = [json.dumps(CLICK | {"value": value}).encode() for value in (3, " 2.5", None, "", -1, 0)]
    (run,) = Decoder().decode(values, NOW).records
    assert run.values == [3, 2.5, 1, 1, -1, 0]
    assert written_and_read(run) == run
    assert one(CLICK).values == one(CLICK | {"value": 1}).values == []
    assert Decoder().check_event("u", "i", None, NOW, None, NOW, None, "4")[-1] == 4


@pytest.mark.parametrize("value", ["gold", True, [1], {"a": 1}, "nan", "1e999", 10**400])
def test_any_other_value_is_refused_with_the_remedy(value):
    assert 'set `fields.value = ""`' in one(CLICK | {"value": value})
    assert one(CLICK | {"value": value}, value="") == one(CLICK)


@pytest.mark.parametrize(("named", "values"), [(None, []), ("value", [59.9]), ("properties.quantity", [2]), ("n", [])])
def test_a_trackers_own_value_is_read_only_if_it_is_named(named, values):
    track = CLICK | {"type": "track", "value": 59.9, "properties": {"quantity": 2}}
    assert one(track, event_types=("track",), value=named).values == values
    assert one(CLICK | {"value": 7}, event_types=("track",), value=named).values == [7]


@pytest.mark.parametrize("key", ["1", "1.0"])
@pytest.mark.parametrize("kind", [1, 1.0, "1", "1.0", "1,00"])
def test_a_numbered_kind_is_renamed_however_the_number_is_written(key, kind):
    assert one(CLICK | {"kind": kind}, kinds={key: "dislike", "10": "like"}).kinds == ["dislike"]
    assert one(CLICK | {"kind": 10.0}, kinds={key: "dislike", "10": "like"}).kinds == ["like"]


def test_a_patch_is_flattened_and_keeps_its_nulls():
    patch = {"Unit Price": 9, "sale": None, "size": {"eu": None, "us": 9}, "tags": ["a", None]}
    flat = {"sale": None, "size.eu": None, "unit_price": 9, "size.us": 9, "tags": ["a"]}
    assert one(ITEM | {"patch": patch}) == written_and_read(ItemRecord("i", patch=flat)) == ItemRecord("i", patch=flat)
    assert one({"type": "user", "user": "u", "patch": patch}) == UserRecord("u", patch=flat)
    assert "limit is 256" in one(ITEM | {"patch": {f"f{n}": n if n % 2 else None for n in range(300)}})


def test_a_merge_follows_the_guests_clicks():
    merge = one({"type": "merge", "from": 17, "userId": "u"}, user="userId")
    assert merge == written_and_read(merge) == Merge("17", "u")
    assert messages(merge)[:2] == ("events", ["17"])
    assert "the same id" in one({"type": "merge", "from": 7, "user": "7"})
    assert "`from` is missing" in one({"type": "merge", "user": "u"})


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        ({"item": "i", "price": 5, "hidden": False}, ItemRecord("i", hidden=False, patch={"price": 5})),
        ({"sku": "i", "price": 5, "ts": NOW}, ItemRecord("i", {"price": 5})),
        (ITEM | {"price": 5, "features": {"brand": "x"}}, ItemRecord("i", {"price": 5, "brand": "x"})),
        (ITEM | {"price": 5, "patch": {"sale": None}}, ItemRecord("i", patch={"price": 5, "sale": None})),
        (ITEM | {"hidden": True, "reason": "recall"}, ItemRecord("i", hidden=True, patch={"reason": "recall"})),
        (ITEM | {"hidden": True, "ts": NOW, "id": "m1"}, ItemRecord("i", hidden=True)),
        (ITEM | {"featured": True, "path": "/i"}, ItemRecord("i", {"featured": True, "path": "/i"})),
        ({"user": "u", "country": "NL"}, UserRecord("u", {"country": "NL"})),
    ],
)
def test_fields_outside_features_are_features(record, expected):
    assert one(record, "catalog", item="sku") == expected


@pytest.mark.parametrize(
    ("record", "meant"),
    [(ITEM | {"hiden": True}, "hidden"), (ITEM | {"featurs": {}}, "features"), ({"type": "froget"}, "forget")],
)
def test_a_misspelling_is_refused_with_the_nearest_name(record, meant):
    assert f"did you mean `{meant}`" in one(record)


def test_a_record_in_the_standard_form_keeps_its_event_id_where_id_is_the_producers_item():
    assert one(CLICK | {"id": "e1"}, item="id") == Events(["u"], ["i"], ["click"], [NOW], ["e1"])
    assert one({"user": "u", "id": "i"}, item="id") == one(CLICK)
    assert one({"user": "u", "id": "i", "item": "Kettle"}, item=("id", "item")) == one(CLICK)
    assert one({"user": "u", "id": "r"}, "request", item="id") == Request(id="r", user="u")


def test_an_empty_id_falls_back_as_a_null_one_does():
    assert one({"userId": "", "guest": "u", "item": "i"}, user=("userId", "guest")) == one(CLICK)
