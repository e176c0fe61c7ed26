"""What the HTTP routes take and give, beyond the records themselves. The OpenAPI document is made from these."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from freshrecall.models.channel_names import ChannelName
from freshrecall.models.kinds import DISLIKE, HISTORY_KINDS, IMPRESSION
from freshrecall.models.records import MAX_K, CandidateList, Relation
from freshrecall.streams.kafka.refused import DeadLetter
from freshrecall.streams.wire.requests import WireRequest
from freshrecall.streams.wire.types import Cause, Id

MAX_RECORDS = 100_000  # in one POST /events
MAX_REQUESTS = 1000  # in one POST /candidates
MAX_SHOWN = 200  # rows of a table on the live page
USUAL_VECTORS = "two_tower"

IdOverride = Annotated[
    str, Meta(description='Replaces the id in the path. For "." and "..", which clients take out of a path')
]
WantedRelation = Annotated[Relation, Meta(description="Substitutes or complements; unset mixes them")]


class NoQuery(Struct, forbid_unknown_fields=True):
    pass


class RequestQuery(NoQuery):
    """The fields of a request that a URL can give."""

    k: Annotated[int, Meta(ge=1, le=MAX_K, description="Candidates wanted; unset means the profile's")] | None = None
    profile: Annotated[str, Meta(description="A named profile")] | None = None
    channels: Annotated[list[ChannelName], Meta(description="Channels to draw on; repeat it or use commas")] = []
    exclude: Annotated[list[str], Meta(description="Items to leave out; repeat it or use commas")] = []
    filter: (
        Annotated[str, Meta(description="A filter, as JSON. `filter.NAME=A` and `filter.NAME.$lt=9` are short forms")]
        | None
    ) = None
    context: (
        Annotated[
            str, Meta(description="A JSON object of features of the moment. `context.NAME=VALUE` is a short form")
        ]
        | None
    ) = None
    only_seen: Annotated[bool, Meta(description="Only items that the user has had")] = False
    explain: Annotated[bool, Meta(description="Adds each channel's score for each candidate")] = False


class ListQuery(RequestQuery):
    id: IdOverride | None = None


class SimilarQuery(ListQuery):
    relation: WantedRelation | None = None


class PreviewQuery(RequestQuery):
    user: Annotated[str, Meta(description="Unset means an anonymous visitor")] | None = None
    basket: Annotated[list[str], Meta(description="Items in the visitor's basket, oldest first; repeat it")] = []
    item: Annotated[str, Meta(description="Gives this item's similar items, in place of a visitor's list")] | None = (
        None
    )
    relation: WantedRelation | None = None
    rows: Annotated[int, Meta(ge=1, le=MAX_SHOWN, description="The most candidates and events to describe")] = 12


class SearchQuery(NoQuery):
    q: Annotated[str, Meta(max_length=512, description="Words that must all be in the title or the id")] = ""
    limit: Annotated[int, Meta(ge=1, le=MAX_SHOWN, description="The most items")] = 20


class ItemQuery(NoQuery):
    id: IdOverride | None = None


class HistoryQuery(NoQuery):
    limit: Annotated[int, Meta(ge=1, le=10_000, description="The most entries")] = 100
    id: IdOverride | None = None


class VectorQuery(NoQuery):
    channel: Annotated[ChannelName, Meta(description=f"Unset means {USUAL_VECTORS}, if it is on")] | None = None
    id: IdOverride | None = None


class DeadLettersQuery(NoQuery):
    limit: Annotated[int, Meta(ge=1, description="The most records")] = 100
    stored: Annotated[
        bool, Meta(description="Reads the topic, which has every worker's, also from before a restart. At most 100")
    ] = False


class TimelineQuery(NoQuery):
    after: Annotated[int, Meta(description="Only samples after this time, in epoch milliseconds")] = 0


class ManyUsers(WireRequest, tag="request", kw_only=True):
    """The same request for each of several users."""

    users: Annotated[list[Id], Meta(max_length=MAX_REQUESTS)]


class ErrorBody(Struct):
    code: str
    message: str


class Failure(Struct):
    """The body of every error."""

    error: ErrorBody


class Reply(CandidateList, kw_only=True):
    """A list on the replies topic. With `error`, the request was refused and the arrays are empty."""

    error: ErrorBody | None = None


class Rejected(Struct):
    index: Annotated[int, Meta(description="The record's place in the body, from 0. Blank lines do not count")]
    cause: Cause
    detail: str


class Receipt(Struct):
    """Kafka has every accepted record. Rejected ones went nowhere."""

    accepted: int
    rejected: list[Rejected]


class PastEvent(Struct):
    item: str
    kind: Literal[(*HISTORY_KINDS, DISLIKE, IMPRESSION)]  # type: ignore[valid-type]
    ts: int


class History(Struct):
    """What is stored of a user's events, newest first."""

    user: str
    known: bool
    history: list[PastEvent]


class Item(Struct):
    """What is stored of an item."""

    item: str
    title: Annotated[str | None, Meta(description="Its feature `title`, or else `name` or `product_name`")]
    features: dict[str, Any]
    whole: Annotated[bool, Meta(description="False if it has further features, which are not kept as they were given")]
    catalogued: Annotated[bool, Meta(description="An item record has named it")]
    offered: Annotated[bool, Meta(description="It is not hidden, deleted or expired")]
    hidden: bool
    deleted: bool
    expires: int | None
    clicks: Annotated[int, Meta(description="Positive events of any kind")]
    repeats: Annotated[int, Meta(description="Those by users who had it on an earlier visit")]


class Found(Struct):
    """Items that match a search, the most clicked first."""

    total: Annotated[int, Meta(description="All that match, also beyond `limit`")]
    items: list[Item]


class Preview(Struct):
    """A list with what a person needs to judge it."""

    candidates: CandidateList
    known: Annotated[bool, Meta(description="The user is known")]
    history: list[PastEvent]
    more_history: Annotated[bool, Meta(description="There are older events than these")]
    items: Annotated[list[Item], Meta(description="Those of the items named in the first `rows` that are known")]


class QueryVector(Struct):
    """Search `collection` with `vector`, by inner product."""

    user: str
    known: bool
    channel: str
    collection: Annotated[str | None, Meta(description="In Milvus; null when publishing is off")]
    uri: Annotated[str | None, Meta(description="Where the worker reaches Milvus")]
    metric: Literal["IP"]
    seq: int
    vector: list[float]


class Digest(Struct):
    """Workers with the same `seq` have the same `digest`."""

    seq: int
    digest: str


class Probe(Struct):
    status: Literal["ok"]


class DeadLetters(Struct):
    """The latest records that were refused, newest first."""

    dead_letters: list[DeadLetter]
    total: Annotated[
        int, Meta(description="All that this worker has refused since it started, or all that are `stored`")
    ]


class RecentUsers(Struct):
    users: list[str]
