"""The routes for ops: status, lag, metrics, probes, dead letters and snapshots."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Generator
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

from aiohttp import web

from freshrecall.ops.monitoring.deployment import DeploymentView
from freshrecall.ops.monitoring.metrics import Metrics
from freshrecall.ops.monitoring.monitor import Monitor
from freshrecall.ops.monitoring.workers import other_workers
from freshrecall.ops.web import messages as m
from freshrecall.ops.web.answers import HttpError, json_response, streamed
from freshrecall.ops.web.limits import Allowance
from freshrecall.ops.web.parameters import query_of
from freshrecall.state.storage.snapshots import snapshot_chunks

if TYPE_CHECKING:
    from freshrecall.streams.worker.worker import Worker

CHUNK_BYTES = 1 << 20
SLOW_CALLS = 4  # at once, of each route that reads the whole state


class OperatorRoutes:
    def __init__(self, worker: Worker, monitor: Monitor, metrics: Metrics, deployment: DeploymentView) -> None:
        self._worker = worker
        self._deployment = deployment
        self._monitor = monitor
        self._metrics = metrics
        self._digests, self._snapshots = Allowance(SLOW_CALLS, "digests"), Allowance(SLOW_CALLS, "snapshots")

    async def status(self, _: web.Request) -> web.Response:
        return json_response(await self._monitor.status(await self._worker.fresh_status()))

    async def metrics(self, _: web.Request) -> web.Response:
        body = self._metrics.render(await self._monitor.status(self._worker.status()))
        return web.Response(body=body, headers={"Content-Type": "text/plain; version=0.0.4; charset=utf-8"})

    async def timeline(self, request: web.Request) -> web.Response:
        return json_response(self._monitor.timeline(query_of(request, m.TimelineQuery).after))

    async def lag(self, _: web.Request) -> web.Response:
        return json_response(await self._deployment.lag.get())

    async def workers(self, _: web.Request) -> web.Response:
        peers = await self._deployment.peers.get()
        return json_response(other_workers(self._worker.status(), peers))

    async def digest(self, _: web.Request) -> web.Response:
        with self._digests.share(1):
            digest = await self._worker.call(lambda engine: m.Digest(engine.seq, engine.digest()), slow=True)
        return json_response(digest)

    async def healthz(self, _: web.Request) -> web.Response:
        if not self._worker.status().healthy:
            raise HttpError(503, "unhealthy", "the worker has failed; its log has the cause")
        return json_response(m.Probe("ok"))

    async def readyz(self, _: web.Request) -> web.Response:
        if not self._worker.status().ready:  # the reason can name hosts and paths, and this route is open
            raise HttpError(503, "not_ready", "the worker is not ready; /status has the reason")
        return json_response(m.Probe("ok"))

    async def dead_letters(self, request: web.Request) -> web.Response:
        query = query_of(request, m.DeadLettersQuery)
        if query.stored:
            newest, total = await self._deployment.dead_letters.get()
        else:
            newest, total = list(self._worker.dead_letters)[::-1], sum(self._worker.status().dead_letters.values())
        return json_response(m.DeadLetters(newest[: query.limit], total))

    async def snapshot(self, request: web.Request) -> web.StreamResponse:
        chunks, loop = self._snapshot_chunks(), asyncio.get_running_loop()
        thread = ThreadPoolExecutor(1, "snapshot")  # one thread, so that closing waits for a read in progress

        async def read() -> AsyncIterator[bytes]:
            while chunk := await loop.run_in_executor(thread, next, chunks, b""):
                yield chunk

        response = web.StreamResponse(headers={"Content-Disposition": 'attachment; filename="freshrecall.snapshot"'})
        response.content_type = "application/octet-stream"
        try:
            with self._snapshots.share(1):
                return await streamed(request, response, read())
        finally:
            thread.submit(chunks.close)
            thread.shutdown(wait=False)

    def _snapshot_chunks(self) -> Generator[bytes]:
        with self._worker.snapshot() as saved:
            chunk = bytearray()
            for page in snapshot_chunks(saved):
                chunk += page
                if len(chunk) >= CHUNK_BYTES:
                    yield bytes(chunk)
                    chunk.clear()
        yield bytes(chunk)
