"""A small client of a worker's HTTP interface. It imports nothing heavy."""

from __future__ import annotations

import http.client
import threading
import time
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from itertools import islice
from typing import Any, Self, TypedDict, TypeVar, Unpack
from urllib.parse import urlencode, urlsplit

import msgspec
from msgspec import Struct

from freshrecall.models.records import CandidateList, Relation
from freshrecall.state.errors import FreshrecallError
from freshrecall.streams.wire.python_values import to_json

T = TypeVar("T")
Id = str | int
Time = int | float | str | datetime
BODY_BYTES = 1 << 20  # records are posted in parts of about this size
USERS_PER_CALL = 1000
CHANGES = ("item", "user", "merge", "forget")  # types of record that need no id, as repeating one does no harm
RETRIED_STATUSES = (429, 502, 503, 504)
ALL_REJECTED = 422  # the status of a receipt that accepts no record
FIRST_BACKOFF_SECONDS, MAX_BACKOFF_SECONDS = 0.1, 5.0


class Asking(TypedDict, total=False):
    """The fields of a request record."""

    k: int
    channels: Sequence[str]
    exclude: Iterable[Id]
    filter: Mapping[str, Any]
    history: Iterable[Id]  # an anonymous visitor's items, oldest first
    ordered: bool
    only_seen: bool
    context: Mapping[str, Any]
    explain: bool
    relation: Relation  # for similar items
    profile: str
    ts: Time  # the time of answering


class ClientError(FreshrecallError):
    """`status` is the HTTP status, or None if the worker was not reached."""

    def __init__(self, message: str, status: int | None = None, code: str = "unreachable") -> None:
        super().__init__(message)
        self.status, self.code = status, code


class Rejection(Struct):
    index: int  # among the records given
    cause: str
    detail: str


class Receipt(Struct):
    accepted: int  # Kafka has these
    rejected: list[Rejection]


class QueryVector(Struct):
    known: bool
    channel: str
    collection: str | None
    vector: list[float]


class _Problem(Struct):
    code: str
    message: str


class Client:
    """Threads may share one; each keeps its own connection open.

    A call is tried again, up to `retries` times, while the worker is away or answers 429 or 503.
    """

    def __init__(
        self, url: str = "http://127.0.0.1:8080", token: str | None = None, timeout: float = 30.0, retries: int = 4
    ) -> None:
        parts = urlsplit(url if "://" in url else f"http://{url}")
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.username:
            raise FreshrecallError("the address must look like http://HOST:PORT, with any token given apart")
        if token is not None and not (token.isascii() and token.isprintable()):
            raise FreshrecallError("the token must be printable ASCII, with no line end")
        self._parts, self._timeout, self._retries = parts, timeout, retries
        self._headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {token}"} if token else {})
        self._local = threading.local()

    def send(self, records: Iterable[Mapping[str, Any]]) -> Receipt:
        """Posts records in their wire form. Bad ones are listed in the receipt, and the others go on.

        An event with no `id` gets a random one, so that it counts once however often it is retried.
        """
        receipt, done = Receipt(0, []), 0
        for part in _parts([records] if isinstance(records, Mapping) else records):
            answer = self._call("POST", "/events", b"[" + b",".join(part) + b"]", Receipt)
            receipt.accepted += answer.accepted
            receipt.rejected += (Rejection(done + bad.index, bad.cause, bad.detail) for bad in answer.rejected)
            done += len(part)
        return receipt

    def event(
        self,
        user: Id,
        item: Id,
        kind: str = "click",
        ts: Time | None = None,
        id: Id | None = None,
        context: Mapping[str, Any] | None = None,
        value: float | None = None,
    ) -> None:
        self._send_one(_given(user=user, item=item, kind=kind, ts=ts, id=id, context=context or None, value=value))

    def item(
        self,
        item: Id,
        features: Mapping[str, Any] | None = None,
        *,
        hidden: bool | None = None,
        deleted: bool | None = None,
        expires: Time | None = None,
        patch: Mapping[str, Any] | None = None,
    ) -> None:
        """Changes what is not None. An `expires` of 0 means never."""
        flags = _given(hidden=hidden, deleted=deleted, expires=expires)
        self._send_one(_given(type="item", item=item, features=features, patch=patch) | flags)

    def user(
        self, user: Id, features: Mapping[str, Any] | None = None, *, patch: Mapping[str, Any] | None = None
    ) -> None:
        self._send_one(_given(type="user", user=user, features=features, patch=patch))

    def merge(self, guest: Id, user: Id) -> None:
        self._send_one({"type": "merge", "from": guest, "user": user})

    def forget(self, user: Id) -> None:
        self._send_one({"type": "forget", "user": user})

    def candidates(
        self, user: Id | None = None, *, items: Iterable[Id] | None = None, **asking: Unpack[Asking]
    ) -> CandidateList:
        """For a user, or for an anonymous basket of `items`, oldest first."""
        body = request_fields({"user": user, "items": items, **asking})
        return self._call("POST", "/candidates", to_json(body), CandidateList)

    def candidates_for(self, users: Iterable[Id], **asking: Unpack[Asking]) -> list[CandidateList]:
        lists, remaining, fields = [], iter(many(users)), request_fields(asking)
        while part := list(islice(remaining, USERS_PER_CALL)):
            lists += self._call("POST", "/candidates", to_json({"users": part, **fields}), list[CandidateList])
        return lists

    def similar(self, item: Id, **asking: Unpack[Asking]) -> CandidateList:
        query = {"id": item, **request_fields(asking)}
        for name in query.keys() & {"filter", "context"}:
            query[name] = to_json(query[name]).decode()
        return self._call("GET", f"/items/-/similar?{urlencode(query, doseq=True)}", None, CandidateList)

    def describe(self, item: Id) -> dict[str, Any]:
        """The item's features, flags and counts."""
        return self._call("GET", f"/items/-?{urlencode({'id': item})}", None, dict[str, Any])

    def query_vector(self, user: Id, channel: str | None = None) -> QueryVector:
        """What to search the channel's Milvus collection with, by inner product."""
        query = urlencode({"id": user} | ({"channel": channel} if channel else {}))
        return self._call("GET", f"/users/-/vector?{query}", None, QueryVector)

    def status(self) -> dict[str, Any]:
        return self._call("GET", "/status", None, dict[str, Any])

    def close(self) -> None:
        """Closes this thread's connection."""
        if connection := vars(self._local).pop("connection", None):
            connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _send_one(self, record: Mapping[str, Any]) -> None:
        for bad in self.send([record]).rejected:
            raise ClientError(bad.detail, ALL_REJECTED, bad.cause)

    def _call(self, method: str, path: str, body: bytes | None, answer: type[T]) -> T:
        attempt = 0
        while True:
            reused, pause = "connection" in vars(self._local), FIRST_BACKOFF_SECONDS * 2**attempt
            try:
                status, content, retry_after = self._exchange(method, path, body)
            except (OSError, http.client.HTTPException) as error:
                self.close()
                if reused and isinstance(error, ConnectionError):
                    continue  # the server closed a connection that lay idle
                failure = ClientError(f"cannot reach the worker at {self._parts.netloc}: {error}")
            else:
                if status < http.HTTPStatus.MULTIPLE_CHOICES or status == ALL_REJECTED:
                    try:
                        return msgspec.json.decode(content, type=answer)
                    except msgspec.DecodeError:
                        pass
                failure, pause = _failure(status, content), max(pause, retry_after)
            if attempt >= self._retries or failure.status not in (None, *RETRIED_STATUSES):
                raise failure
            time.sleep(min(pause, MAX_BACKOFF_SECONDS))
            attempt += 1

    def _exchange(self, method: str, path: str, body: bytes | None) -> tuple[int, bytes, int]:
        """The status, the body, and the seconds in any Retry-After."""
        if "connection" not in vars(self._local):
            kind = http.client.HTTPSConnection if self._parts.scheme == "https" else http.client.HTTPConnection
            self._local.connection = kind(self._parts.netloc, timeout=self._timeout)
        self._local.connection.request(method, self._parts.path.rstrip("/") + path, body, self._headers)
        response = self._local.connection.getresponse()
        retry_after = response.getheader("Retry-After", "")
        return response.status, response.read(), int(retry_after) if retry_after.isdecimal() else 0


def _given(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def request_fields(given: Mapping[str, Any]) -> dict[str, Any]:
    """Keyword arguments as the fields of a request record."""
    for name in given.keys() - {"user", "items", *Asking.__annotations__}:
        raise TypeError(f"there is no argument `{name}`; choose from {', '.join(Asking.__annotations__)}")
    lists = ("items", "history", "exclude", "channels")
    return {name: many(value) if name in lists else value for name, value in given.items() if value is not None}


def many(values: Any) -> list[Any]:
    """The values as a list. A single id becomes a list of one, and not of its characters."""
    return [values] if isinstance(values, str | int) else list(values)


def _parts(records: Iterable[Mapping[str, Any]]) -> Iterator[list[bytes]]:
    part: list[bytes] = []
    size, stem = 0, uuid.uuid4().hex
    for n, record in enumerate(records):
        needs_id = isinstance(record, Mapping) and record.get("id") is None and record.get("type") not in CHANGES
        part.append(to_json({**record, "id": f"{stem}-{n}"} if needs_id else record))
        size += len(part[-1])
        if size >= BODY_BYTES:
            yield part
            part, size = [], 0
    if part:
        yield part


def _failure(status: int, content: bytes) -> ClientError:
    try:
        problem = msgspec.json.decode(content, type=dict[str, _Problem])["error"]
    except (msgspec.DecodeError, KeyError):
        problem = _Problem("bad_answer", f"the answer, with status {status}, is not from a freshrecall worker")
    return ClientError(problem.message, status, problem.code)
