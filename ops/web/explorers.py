"""The routes for a person who explores the model. What they read does not count as traffic."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from heapq import nlargest
from operator import itemgetter
from typing import TYPE_CHECKING

import msgspec
from aiohttp import web

from freshrecall.models.records import Request
from freshrecall.ops.config.settings import Settings
from freshrecall.ops.web import messages as m
from freshrecall.ops.web.answers import json_response
from freshrecall.ops.web.limits import Allowance
from freshrecall.ops.web.parameters import query_of, request_of, split_commas
from freshrecall.ops.web.reader import Reader
from freshrecall.streams.clock import now_ms
from freshrecall.streams.wire.values import id_text

if TYPE_CHECKING:
    from freshrecall.models.engine import Engine
    from freshrecall.models.store.titles import Matches
    from freshrecall.streams.worker.worker import Worker

SEARCHES = 4  # at once, since each reads the whole catalogue
SHOWN_VALUES = 8  # of a feature that is a list, such as an embedding


class ExplorerRoutes:
    def __init__(self, worker: Worker, settings: Settings) -> None:
        self._worker = worker
        self._settings = settings
        self._read = Reader(worker).read
        self._searches = Allowance(SEARCHES, "searches")

    async def preview(self, request: web.Request) -> web.Response:
        query = query_of(request, m.PreviewQuery)
        item = None if query.item is None else id_text(query.item, "item")
        user = query.user if item is None else None
        asked = request_of(request, query, user=user, items=query.basket, relation=query.relation)
        return json_response(await self._read(partial(self._preview, asked, item, query.rows)))

    def _preview(self, asked: Request, item: str | None, rows: int, engine: Engine) -> m.Preview:
        asked, profile = split_commas(asked, engine), self._settings.profile(asked.profile)
        if item is None:
            lists = engine.answer([asked], profile, now_ms(), counted=False)
        else:
            lists = [engine.similar(item, asked, profile, now_ms(), counted=False)]
        (candidates,) = self._worker.numbered(lists)
        entries = [] if asked.user is None else engine.history(asked.user, rows + 1)
        history = msgspec.convert(entries[:rows], list[m.PastEvent], from_attributes=True)
        named = [item, *(asked.items or ()), *candidates.items[:rows], *candidates.because[:rows]]
        return m.Preview(
            candidates=candidates,
            known=asked.user is not None and engine.knows_user(asked.user),
            history=history,
            more_history=len(entries) > rows,
            items=_described([*filter(None, named), *(event.item for event in history)], engine),
        )

    async def search(self, request: web.Request) -> web.Response:
        query = query_of(request, m.SearchQuery)

        def step(start: int, engine: Engine) -> Matches:
            return engine.find_items(query.q, start, query.limit)

        best: list[tuple[int, str]] = []
        start: int | None = 0
        total = 0
        with self._searches.share(1):
            while start is not None:  # learning and other requests go on between steps
                found = await self._read(partial(step, start), begun=start > 0)
                best = nlargest(query.limit, best + found.best, key=itemgetter(0))
                total, start = total + found.total, found.resume
            items = await self._read(partial(_described, [item for _, item in best]), begun=True)
        return json_response(m.Found(total, items))


def _described(names: Iterable[str], engine: Engine) -> list[m.Item]:
    """Those that are known, each once, with long lists of values cut short."""
    views = filter(None, (engine.item(name, now_ms()) for name in dict.fromkeys(names)))
    items = msgspec.convert(list(views), list[m.Item], from_attributes=True)
    for item in items:
        for name, values in item.features.items():
            if isinstance(values, list) and len(values) > SHOWN_VALUES:
                item.features[name] = [*values[:SHOWN_VALUES], f"and {len(values) - SHOWN_VALUES} more"]
    return items
