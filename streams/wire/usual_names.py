"""The names that logs and tables usually have for each field."""

from __future__ import annotations

import re

USER_NOUNS = "user customer visitor member account client shopper person consumer reviewer viewer reader"
# These stand in for the user in a log that has none.
GUEST_NOUNS = "distinct userpseudo fullvisitor anonymous cookie device session visit order basket invoice transaction"
ITEM_NOUNS = "item product sku movie article content video track song book listing post news business game recipe anime"


def _with_ids(nouns: str) -> list[str]:
    return [noun + ending for noun in nouns.split() for ending in ("id", "", "key", "no", "number", "code")]


# In order of preference, and spelled as `bare_name` gives them.
USUAL_NAMES = {
    "user": ["user", *_with_ids(USER_NOUNS), "uid", "username", *_with_ids(GUEST_NOUNS), "usersession"],
    "item": [
        "item",
        *(name for name in _with_ids(ITEM_NOUNS) if name not in ITEM_NOUNS.split()),
        *("sku", "iid", "asin", "parentasin", "isbn", "stockcode", "aid", "tisku"),
        *ITEM_NOUNS.split(),  # last, since a bare `movie` may hold titles
    ],
    "kind": [
        *("kind", "eventtype", "event", "eventname", "eventkind", "action", "actiontype", "behavior", "behaviour"),
        *("behaviortype", "behaviourtype", "interaction", "interactiontype", "feedbacktype", "activity", "type"),
    ],
    "ts": [
        *("ts", "timestamp", "eventtimestamp", "eventtime", "eventts", "datetime", "timestampms", "tsms", "unixtime"),
        *("epoch", "unixtimestamp", "unixreviewtime", "occurredat", "createdat", "time", "eventdate", "date"),
        *("invoicedate", "orderdate", "tdat"),
    ],
    "id": ["eventid", "messageid", "id"],
    "value": ["quantity", "qty", "itemquantity", "productquantity", "orderquantity", "tiquantity", "value"],
    "rating": ["rating", "ratings", "userrating", "starrating", "stars", "bookrating", "reviewscore", "overall"],
}


def bare_name(name: str) -> str:
    """`User ID`, `userId` and `user_id` are all `userid`."""
    return re.sub(r"[\W_]+", "", name.lower())
