"""The routes that read the model."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Callable
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any, cast

import msgspec
from aiohttp import web

from freshrecall.models.records import CandidateList, Request, RequestError
from freshrecall.ops.config.settings import Settings
from freshrecall.ops.web import messages as m
from freshrecall.ops.web.answers import HttpError, bad_request, json_response, streamed
from freshrecall.ops.web.guard import Guard, forbidden
from freshrecall.ops.web.json_arrays import members
from freshrecall.ops.web.limits import Allowance, Bodies
from freshrecall.ops.web.parameters import id_of, query_of, request_of, split_commas
from freshrecall.ops.web.reader import Reader
from freshrecall.streams.clock import now_ms
from freshrecall.streams.wire.decoder import JSON_ERRORS, check_record
from freshrecall.streams.wire.types import BadRecord
from freshrecall.streams.wire.values import id_text
from freshrecall.streams.worker.turns import in_runs, one_turn

if TYPE_CHECKING:
    from freshrecall.models.engine import Engine
    from freshrecall.streams.worker.worker import Worker

ListMaker = Callable[[list[Request], "Engine"], list[CandidateList]]  # for one of `in_runs`

LIST_COST = 100  # of a list besides its candidates, counted in candidates
WORK_IN_FLIGHT = 2_500_000  # candidates, in calls for several lists: two of the largest, or many of the usual size
CHUNK_BYTES = 1 << 20  # a larger answer is streamed
MAX_VALUES = 200_000  # in one request: several times its longest lists together


class RankerRoutes:
    def __init__(self, worker: Worker, settings: Settings, guard: Guard) -> None:
        self._guard = guard
        self._worker = worker
        self._settings = settings
        self._read = Reader(worker).read
        self._bodies, self._work = Bodies(settings.http.max_body_bytes), Allowance(WORK_IN_FLIGHT, "lists to make")

    async def get_candidates(self, request: web.Request) -> web.Response:
        _, asked = _from_url(request, "user")
        make = self._list_maker(request, [asked])
        return json_response(await self._read(lambda engine: make([split_commas(asked, engine)], engine)[0]))

    async def similar(self, request: web.Request) -> web.Response:
        item, asked = _from_url(request, "item")
        profile = self._settings.profile(asked.profile)

        def read(engine: Engine) -> CandidateList:
            return self._worker.numbered([engine.similar(item, split_commas(asked, engine), profile, now_ms())])[0]

        return json_response(await self._read(read))

    async def post_candidates(self, request: web.Request) -> web.StreamResponse:
        if request.query_string:
            raise bad_request("this route takes no query parameters; put them in the JSON body")
        async with self._bodies.read(request) as body:
            with self._work.share() as take:

                def admit(asked: Request, lists: int) -> Request:
                    take(lists * (LIST_COST + (asked.k or self._settings.profile(asked.profile).k)))
                    return asked

                if isinstance(asked := await _from_body(body, admit), Request):
                    return json_response((await self._read(partial(self._list_maker(request, [asked]), [asked])))[0])
                chunks = self._encoded_lists(self._list_maker(request, asked), asked)
                if (first := await anext(chunks)).endswith(b"]"):
                    return web.Response(body=first, content_type="application/json")
                response = web.StreamResponse(headers={"Content-Type": "application/json"})
                return await streamed(request, response, _after(first, chunks))

    def _list_maker(self, request: web.Request, requests: list[Request]) -> ListMaker:
        """`only_seen` and `because` both spell out a stored history, so they take the scope that its route does."""
        if "history" in self._guard.scopes_of(request):
            return self._lists
        if any(asked.only_seen and asked.user is not None for asked in requests):
            raise forbidden("`only_seen` shows a user's history, so it", ["history"])
        return self._lists_without_history

    def _lists_without_history(self, run: list[Request], engine: Engine) -> list[CandidateList]:
        lists, given = self._lists(run, engine), {*(run[0].history or ()), *(run[0].items or ())}
        for found in lists:
            found.because = [seed if seed in given else None for seed in found.because]
        return lists

    def _lists(self, run: list[Request], engine: Engine) -> list[CandidateList]:
        return self._worker.numbered(engine.answer(run, self._settings.profile(run[0].profile), now_ms()))

    async def _encoded_lists(self, make: ListMaker, requests: list[Request]) -> AsyncIterator[bytes]:
        """A JSON array in chunks, so that a large one is never whole in memory. Only the last ends with a bracket."""
        waiting = in_runs(requests, self._settings.all_profiles().values())
        runs, chunk, checked = len(waiting), bytearray(b"["), False
        while waiting:
            made = await self._read(partial(one_turn, make, waiting), begun=len(waiting) < runs)
            chunk += msgspec.json.encode(list(chain.from_iterable(made)))[1:-1] + b"," * bool(waiting)
            if waiting and len(chunk) > CHUNK_BYTES:
                if not checked:  # once a chunk has gone, no error can be told
                    await self._check(deque(run[0] for run in waiting))
                    checked = True
                yield bytes(chunk)
                chunk.clear()
        yield bytes(chunk + b"]")

    async def _check(self, waiting: deque[Request]) -> None:
        def check(asked: Request, engine: Engine) -> None:
            engine.check(asked, self._settings.profile(asked.profile))

        while waiting:
            await self._read(partial(one_turn, check, waiting), begun=True)

    async def item(self, request: web.Request) -> web.Response:
        item = id_of(request, "item", query_of(request, m.ItemQuery).id)
        if (found := await self._read(lambda engine: engine.item(item, now_ms()))) is None:
            raise HttpError(404, "not_found", "no record or event has named this item, or it was evicted")
        return json_response(msgspec.convert(found, m.Item, from_attributes=True))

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
            channel: str = query.channel or max(engine.vector_channels, key=m.USUAL_VECTORS.__eq__, default="")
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


async def _after(first: bytes, rest: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    yield first
    async for chunk in rest:
        yield chunk


def _checked(fields: Any) -> Request:
    if not isinstance(fields, dict):
        raise BadRecord("wrong_type", "a request must be a JSON object")
    return cast(Request, check_record(fields, "request"))


def _from_url(request: web.Request, name: str) -> tuple[str, Request]:
    """The id that the URL names, which is a `user` or an `item`, and what it asks for."""
    if not request.query_string and name == "user":  # the common case has nothing more to check
        user = id_of(request, name, None)
        return user, Request(user=user)
    query = query_of(request, m.ListQuery if name == "user" else m.SimilarQuery)
    subject = id_of(request, name, query.id)
    asked = request_of(request, query, user=subject, relation=getattr(query, "relation", None))
    return subject, asked if name == "user" else msgspec.structs.replace(asked, user=None)


async def _from_body(body: bytes, admit: Callable[[Request, int], Request]) -> Request | list[Request]:
    """A call for several lists passes `admit` as early as it can, so that refusing it is cheap."""
    if body.lstrip().startswith(b"["):
        try:
            parts = await members(body, m.MAX_REQUESTS)
        except JSON_ERRORS as error:
            raise _not_json(error) from None
        return await _each(parts, "request", lambda part: admit(_checked(_decoded(bytes(part))), 1))
    fields = _decoded(body)
    if not isinstance(fields, dict) or "users" not in fields:
        return _checked(fields)
    if (
        not isinstance(users := fields.pop("users"), list)
        or fields.get("user") is not None
        or fields.get("items") is not None
    ):
        raise bad_request("`users` must be an array, and cannot go with `user` or `items`")
    shared = admit(_checked(fields | {"user": "-"}), min(len(users), m.MAX_REQUESTS))
    return await _each(users, "user", lambda user: msgspec.structs.replace(shared, user=id_text(user, "user")))


def _decoded(request: bytes) -> Any:
    if len(request) > MAX_VALUES and sum(map(request.count, (b",", b"[", b"{"))) > MAX_VALUES:
        raise HttpError(413, "too_large", f"a request has more values than the limit of {MAX_VALUES:,}")
    try:
        return msgspec.json.decode(request)
    except JSON_ERRORS as error:
        raise _not_json(error) from None


def _not_json(error: Exception) -> HttpError:
    return bad_request(f"the body must be a JSON request, or an array of them ({error})")


async def _each(values: list[Any] | None, name: str, check: Callable[[Any], Request]) -> list[Request]:
    """`values` is None if they were too many to split."""
    if values is None or len(values) > m.MAX_REQUESTS:
        raise HttpError(413, "too_large", f"more lists are asked for than the limit of {m.MAX_REQUESTS:,} a call")
    requests: list[Request] = []
    waiting = deque(values)
    try:
        while waiting:
            requests += one_turn(check, waiting)
            if waiting:
                await asyncio.sleep(0)
    except BadRecord as fault:
        raise BadRecord(fault.cause, f"{name} {len(values) - len(waiting) - 1}: {fault.detail}") from None
    return requests
