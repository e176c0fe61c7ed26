"""The table of routes. Both the server and the OpenAPI document are built from it, so they cannot disagree."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple

from msgspec import Meta

from freshrecall.models.records import CandidateList
from freshrecall.ops.config.http_settings import Scope
from freshrecall.ops.monitoring.lag import LagReport
from freshrecall.ops.monitoring.status import Status, Timeline
from freshrecall.ops.monitoring.workers import Workers
from freshrecall.ops.web import messages as m
from freshrecall.streams.wire.requests import WireRequest
from freshrecall.streams.wire.types import WireEvent, WireForget, WireItem, WireMerge, WireUser

Body = tuple[Any, ...]  # the types that a JSON body may have
Scopes = tuple[Scope, ...]


class Operation(NamedTuple):
    name: str  # also the handler's name, and the `route` label in metrics
    method: str
    path: str
    scopes: Scopes  # a token needs one of these. With none the route is open, and must tell nothing about users
    summary: str
    answers: Mapping[int, Body | str]  # by status; text is the media type of a body that is not JSON
    query: type[m.NoQuery] = m.NoQuery
    body: Body = ()


RECORDS = (WireEvent, WireItem, WireUser, WireMerge, WireForget)
ONE_LIST = {200: (CandidateList,)}
DOCUMENT = {200: (dict[str, Any],)}

OPEN: Scopes = ()
RANKERS: Scopes = ("read", "history")
PRODUCERS: Scopes = ("events", "catalog", "identity")
HISTORY: Scopes = ("history",)
MONITOR: Scopes = ("monitor",)
ADMIN: Scopes = ("admin",)

OPERATIONS = (
    Operation(
        "post_events",
        "POST",
        "/events",
        PRODUCERS,
        "Send one record, an array or JSON Lines. 200: all accepted, 207: some, 422: none",
        dict.fromkeys((200, 207, 422), (m.Receipt,)),
        body=(*RECORDS, Annotated[list[dict[str, Any]], Meta(max_length=m.MAX_RECORDS)]),
    ),
    Operation("get_candidates", "GET", "/candidates/{user}", RANKERS, "A user's candidates", ONE_LIST, m.ListQuery),
    Operation(
        "post_candidates",
        "POST",
        "/candidates",
        RANKERS,
        "One list for one request; an array of lists for an array of requests, or for `users`",
        {200: (CandidateList, list[CandidateList])},
        body=(WireRequest, m.ManyUsers, Annotated[list[WireRequest], Meta(max_length=m.MAX_REQUESTS)]),
    ),
    Operation(
        "similar", "GET", "/items/{item}/similar", RANKERS, "Items that go with an item", ONE_LIST, m.SimilarQuery
    ),
    Operation(
        "item", "GET", "/items/{item}", RANKERS, "An item's features, flags and counts", {200: (m.Item,)}, m.ItemQuery
    ),
    Operation(
        "history", "GET", "/users/{user}/history", HISTORY, "A user's events", {200: (m.History,)}, m.HistoryQuery
    ),
    Operation(
        "vector",
        "GET",
        "/users/{user}/vector",
        RANKERS,
        "A user's query vector",
        {200: (m.QueryVector,)},
        m.VectorQuery,
    ),
    Operation("recent_users", "GET", "/recent-users", ADMIN, "A few users with recent events", {200: (m.RecentUsers,)}),
    Operation("search", "GET", "/search", ADMIN, "Finds items by title or id", {200: (m.Found,)}, m.SearchQuery),
    Operation(
        "preview",
        "GET",
        "/preview",
        ADMIN,
        "A list with its items' titles and the user's history. It counts in no figure of lists",
        {200: (m.Preview,)},
        m.PreviewQuery,
    ),
    Operation("status", "GET", "/status", MONITOR, "Counts, lag, live quality and health", {200: (Status,)}),
    Operation(
        "timeline", "GET", "/timeline", MONITOR, "The last ten minutes, by second", {200: (Timeline,)}, m.TimelineQuery
    ),
    Operation("lag", "GET", "/lag", ADMIN, "What `freshrecall lag` reports, by partition", {200: (LagReport,)}),
    Operation("workers", "GET", "/workers", ADMIN, "The other workers, and how the peers are", {200: (Workers,)}),
    Operation("digest", "GET", "/digest", ADMIN, "A hash of the engine's whole state", {200: (m.Digest,)}),
    Operation("metrics", "GET", "/metrics", MONITOR, "Metrics for Prometheus", {200: "text/plain"}),
    Operation("healthz", "GET", "/healthz", OPEN, "200 unless the worker needs a restart", {200: (m.Probe,)}),
    Operation("readyz", "GET", "/readyz", OPEN, "200 once the worker has caught up", {200: (m.Probe,)}),
    Operation(
        "dead_letters",
        "GET",
        "/dead-letters",
        ADMIN,
        "Records refused lately",
        {200: (m.DeadLetters,)},
        m.DeadLettersQuery,
    ),
    Operation(
        "snapshot", "GET", "/snapshot", ADMIN, "The state, as a snapshot file", {200: "application/octet-stream"}
    ),
    Operation("openapi", "GET", "/openapi.json", OPEN, "This document", DOCUMENT),
    Operation("schema", "GET", "/schemas/{name}.json", OPEN, "A record's JSON Schema", DOCUMENT),
)
