"""The exports of trackers, in which a field is spread over several columns, or lies inside an object or an array."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

NOT_SET = "(not set)"  # GA4's null
# Objects and arrays, spelled as `columns.normal_name` gives them, inside which an item and its quantity are looked for.
PRODUCT_ARRAYS = {"items", "products", "lineitems", "orderitems", "orderlines", "lines", "contents"}
CONTAINERS = {"properties", "ecommerce", "params", "eventproperties", *PRODUCT_ARRAYS}
SEGMENT_CALL = "track"  # the `type` of its events
_NOT_SET_IN_JSON = re.compile(rb'(?<!\\)"\(not set\)"(?!\s*:)')


class Tracker(NamedTuple):
    columns: dict[str, tuple[str, ...]]  # for a field, the columns of which the first that is filled counts
    sparse: tuple[str, ...] = ()  # fields of its JSON that the first rows may well lack


# By a column that only this tracker writes.
TRACKERS = {
    "domainuserid": Tracker(  # Snowplow
        {
            "user": ("user_id", "domain_userid", "network_userid"),
            "kind": ("se_action", "event_name", "event"),
            "ts": ("derived_tstamp", "collector_tstamp"),
        },
        ("user_id",),
    ),
    "userpseudoid": Tracker({"user": ("user_id", "user_pseudo_id")}, ("user_id", "items.item_id", "items.quantity")),
    "anonymousid": Tracker({"user": ("user_id", "anonymous_id")}, ("userId",)),  # Segment
}


def tracker_of(normal_names: Iterable[str]) -> Tracker | None:
    return next((TRACKERS[name] for name in normal_names if name in TRACKERS), None)


def order_paths(paths: Iterable[str]) -> list[str]:
    """Where a Segment order has, for each of its products, what other calls have among their `properties`."""
    inner = [
        path.removeprefix("properties.") for path in paths if path.count(".") == 1 and path.startswith("properties.")
    ]
    return [f"properties.products.{name}" for name in (*inner, "quantity")]


def without_not_set(column: list[Any]) -> list[Any]:
    return [None if cell == NOT_SET else cell for cell in column] if NOT_SET in column else column


def json_without_not_set(values: list[bytes]) -> list[bytes]:
    if NOT_SET.encode() not in b"".join(values):
        return values
    return [_NOT_SET_IN_JSON.sub(b"null", value) for value in values]
