"""The routes that read the model."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from functools import partial
from itertools import groupby
from typing import TYPE_CHECKING, Any, TypeVar, cast

import msgspec
from aiohttp import web

from freshrecall.models.records import CandidateList, Request, RequestError
from freshrecall.models.settings import Profile
from freshrecall.ops.config.settings import Settings
from freshrecall.ops.web import messages as m
from freshrecall.ops.web.answers import HttpError, bad_request, json_response, read_body
from freshrecall.ops.web.parameters import filter_of, id_of, query_of
from freshrecall.streams.clock import now_ms
from freshrecall.streams.wire.decoder import JSON_ERRORS, check_record
from freshrecall.streams.wire.types import BadRecord
from freshrecall.streams.wire.values import id_text

if TYPE_CHECKING:
    from freshrecall.models.engine import Engine
    from freshrecall.streams.worker.worker import Worker

T = TypeVar("T")

LISTS_AT_ONCE = 32  # a few milliseconds of the engine, after which learning and other requests get their turn


class RankerRoutes:
    def __init__(self, worker: Worker, settings: Settings) -> None:
        self._worker = worker
        self._settings = settings
        self._caught_up = False

    async def get_candidates(self, request: web.Request) -> web.Response:
        _, asked = _from_url(request, "user")
        profile = self._settings.profile(asked.profile)
        return json_response(await self._read(lambda e: e.answer([_split_commas(asked, e)], profile, now_ms())[0]))

    async def similar(self, request: web.Request) -> web.Response:
        item, asked = _from_url(request, "item")
        profile = self._settings.profile(asked.profile)
        return json_response(await self._read(lambda e: e.similar(item, _split_commas(asked, e), profile, now_ms())))

    async def post_candidates(self, request: web.Request) -> web.Response:
        if request.query_string:
            raise bad_request("this route takes no query parameters; put them in the JSON body")
        try:
            body = msgspec.json.decode(await read_body(request, self._settings.http.max_body_bytes))
        except JSON_ERRORS as error:
            raise bad_request(f"the body must be a JSON request, or an array of them ({error})") from None
        many = isinstance(body, list) or (isinstance(body, dict) and "users" in body)
        lists: list[CandidateList] = []
        for name, group in groupby(_from_body(body), lambda asked: asked.profile):
            profile, requests = self._settings.profile(name), list(group)
            for start in range(0, len(requests), LISTS_AT_ONCE):
                if lists:
                    await asyncio.sleep(0)
                lists += await self._read(partial(_answer, requests[start : start + LISTS_AT_ONCE], profile))
        return json_response(lists if many else lists[0])

    async def history(self, request: web.Request) -> web.Response:
        query = query_of(request, m.HistoryQuery)
        user = id_of(request, "user", query.id)
        known, entries = await self._read(lambda engine: (engine.knows_user(user), engine.history(user, query.limit)))
        return json_response(m.History(user, known, msgspec.convert(entries, list[m.PastEvent], from_attributes=True)))

    async def vector(self, request: web.Request) -> web.Response:
        query = query_of(request, m.VectorQuery)
        user = id_of(request, "user", query.id)
        milvus = self._worker.milvus_status()

        def read(engine: Engine) -> m.QueryVector:
            channel: str = query.channel or next(iter(engine.vector_channels), "")
            if channel not in engine.vector_channels:
                raise RequestError(
                    f"the channels that are on and have vectors: {', '.join(engine.vector_channels) or 'none'}"
                )
            collection, uri = (milvus.collections.get(channel), milvus.uri) if milvus else (None, None)
            vector = engine.query_vector(channel, Request(user=user), now_ms()).tolist()
            return m.QueryVector(user, engine.knows_user(user), channel, collection, uri, "IP", engine.seq, vector)

        return json_response(await self._read(read))

    async def recent_users(self, _: web.Request) -> web.Response:
        recent = list(dict.fromkeys(self._worker.recent_users))
        return json_response(m.RecentUsers(await self._read(lambda engine: engine.known_users(recent))))

    async def _read(self, function: Callable[[Engine], T]) -> T:
        # A model that is still loading would give wrong lists. One that has lost Kafka is only getting older,
        # and rankers are better off with it than with errors.
        if not self._caught_up:
            if not self._worker.status().ready:
                raise HttpError(503, "not_ready", "the worker is still catching up; /status says how far it is")
            self._caught_up = True
        return await self._worker.call(function)


def _answer(requests: list[Request], profile: Profile, engine: Engine) -> list[CandidateList]:
    return engine.answer(requests, profile, now_ms())


def _checked(fields: Any) -> Request:
    if not isinstance(fields, dict):
        raise BadRecord("wrong_type", "a request must be a JSON object")
    return cast(Request, check_record(fields, "request"))


def _from_url(request: web.Request, name: str) -> tuple[str, Request]:
    """The id that the URL names, which is a `user` or an `item`, and what it asks for."""
    if not request.query_string and name == "user":  # the common case has nothing more to check
        user = id_of(request, name, None)
        return user, Request(user=user)
    query = query_of(request, m.ListQuery)
    subject = id_of(request, name, query.id)
    fields = {"k": query.k, "profile": query.profile, "channels": query.channels, "filter": filter_of(request, query)}
    asked = _checked(fields | {"user": subject})
    return subject, msgspec.structs.replace(asked, user=subject if name == "user" else None, exclude=query.exclude)


def _split_commas(asked: Request, engine: Engine) -> Request:
    """`exclude=a,b` names two items, unless there is an item "a,b"."""
    if not asked.exclude:
        return asked
    parts = (part for text in asked.exclude for part in ([text] if engine.knows_item(text) else text.split(",")))
    return msgspec.structs.replace(asked, exclude=[id_text(part, "exclude") for part in parts if part])


def _from_body(body: Any) -> list[Request]:
    if isinstance(body, list):
        return _each(body, "request", _checked)
    if not isinstance(body, dict) or "users" not in body:
        return [_checked(body)]
    if not isinstance(body["users"], list) or body.get("user") is not None or body.get("items") is not None:
        raise bad_request("`users` must be an array, and cannot go with `user` or `items`")
    shared = _checked(body | {"user": "-"})
    return _each(body["users"], "user", lambda user: msgspec.structs.replace(shared, user=id_text(user, "user")))


def _each(values: list[Any], name: str, check: Callable[[Any], Request]) -> list[Request]:
    if len(values) > m.MAX_REQUESTS:
        raise HttpError(
            413, "too_large", f"{len(values):,} lists are asked for; the limit is {m.MAX_REQUESTS:,} a call"
        )
    requests: list[Request] = []
    try:
        requests.extend(map(check, values))
    except BadRecord as fault:
        raise BadRecord(fault.cause, f"{name} {len(requests)}: {fault.detail}") from None
    return requests
