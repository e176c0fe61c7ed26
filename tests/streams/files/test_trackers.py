"""The exports of Snowplow, GA4 and Segment."""

import pytest

from freshrecall.state.errors import FreshrecallError
from freshrecall.streams.wire.types import WireSettings
from tests.streams.files.samples import FIRST, FORMS, as_parquet, lines


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("options", [{"wire": WireSettings(user=("login", "cookie"))}, {"user": "login,cookie"}])
def test_a_list_of_user_columns_falls_back_in_every_format(events, form, options):
    rows = [{"login": login, "cookie": "guest", "item": "i"} for login in (None, "", "(not set)", "u7")]
    assert [row[0] for row in events(form(rows), **options)[0]] == ["guest", "guest", "guest", "u7"]


def test_a_fallback_that_is_not_there_is_refused(events):
    with pytest.raises(FreshrecallError, match="no column `cooky`"):
        events("login,cookie,item\n,g,i\n", user="login,cooky")


@pytest.mark.parametrize("form", FORMS)
def test_snowplow(read, form):
    base = {"etl_tstamp": "2025-01-01 00:00:00", "derived_tstamp": "2024-01-31 00:00:00.000", "domain_userid": "d1"}
    rows = [
        base | {"user_id": "", "event": "transaction_item", "ti_sku": "a", "se_action": "", "se_label": ""},
        base | {"user_id": "u", "event": "struct", "ti_sku": "", "se_action": "add-to-basket", "se_label": "b"},
    ]
    expected = [("d1", "a", "transaction_item", FIRST), ("u", "b", "add-to-basket", FIRST)]
    assert read(form(rows))[0] == expected[:1]
    assert read(form(rows), item="ti_sku,se_label")[0] == expected


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("options", [{}, {"item": "items[].item_id"}, {"wire": WireSettings(item="items.item_id")}])
def test_ga4(events, form, options):
    base = {"event_timestamp": FIRST * 1000, "user_pseudo_id": "12.34", "value": 59.9}
    bought = [{"item_id": "a", "quantity": 2}, {"item_id": "(not set)", "quantity": 1}, {"item_id": "b"}]
    rows = [
        base | {"event_name": "session_start", "items": []},
        base | {"event_name": "view_item", "items": [{"item_id": "a"}]},
        base | {"event_name": "purchase", "user_id": "u", "items": bought},
    ]
    found, summary = events(form(rows), **options)
    assert found == [("12.34", "a", "view_item", 1), ("u", "a", "purchase", 2), ("u", "b", "purchase", 1)]
    first, second = summary.examples
    assert (first.cause, second.cause, second.position - first.position) == ("missing_id", "missing_id", 2)


@pytest.mark.parametrize("form", FORMS)
def test_a_value_from_a_tracker_or_beside_a_quantity_is_revenue(events, form):
    assert events(form([{"user_pseudo_id": "u", "item_id": "a", "value": 59.9}]))[0] == [("u", "a", "click", 1)]
    rows = [{"user": "u", "item": "a", "value": 59.9, "quantity": quantity} for quantity in (2, None)]
    assert [row[3] for row in events(form(rows))[0]] == [2, 1]


SEGMENT = WireSettings(user=("userId", "anonymousId"), item="properties.sku", kind="event", event_types=("track",))


@pytest.mark.parametrize("form", [lines, as_parquet])
@pytest.mark.parametrize("wire", [None, SEGMENT])
def test_a_segment_order_gives_an_event_with_its_own_id_for_each_product(events, form, wire):
    base = {"type": "track", "anonymousId": "guest", "timestamp": "2024-01-31T00:00:00Z"}
    order = {"value": 80, "products": [{"sku": "a", "quantity": 3}, {"sku": "b"}]}
    rows = [
        base | {"messageId": "m1", "event": "Product Viewed", "properties": {"sku": "a", "value": 20}},
        base | {"messageId": "m2", "event": "Order Completed", "userId": "u", "properties": order},
    ]
    found, _ = events(form(rows), wire=wire)
    assert found == [
        ("guest", "a", "product viewed", 1),
        ("u", "a", "order completed", 3),
        ("u", "b", "order completed", 1),
    ]
    assert events.ids == ["m1", "m2", "m2#1"]


def test_an_order_far_down_a_segment_file_is_read_though_the_sample_has_none(events, monkeypatch):
    monkeypatch.setattr("freshrecall.streams.files.json_rows.SAMPLE_ROWS", 1)
    base = {"type": "track", "anonymousId": "guest", "event": "e"}
    order = {"userId": "u", "properties": {"products": [{"product_id": "b", "quantity": 2}]}}
    found, _ = events(lines([base | {"properties": {"product_id": "a"}}, base | order]))
    assert found == [("guest", "a", "e", 1), ("u", "b", "e", 2)]
