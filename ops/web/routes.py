"""Puts the routes on the server that Faust hosts, behind the guard."""

from __future__ import annotations

import asyncio
import logging
import re
from collections.abc import AsyncIterator
from time import perf_counter
from typing import TYPE_CHECKING

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from freshrecall.models.records import RequestError
from freshrecall.ops.config.http_settings import SCOPES
from freshrecall.ops.config.settings import Settings
from freshrecall.ops.monitoring.deployment import DeploymentView
from freshrecall.ops.monitoring.metrics import Metrics
from freshrecall.ops.monitoring.monitor import Monitor
from freshrecall.ops.web.answers import SAFETY_HEADERS, HttpError, bad_request
from freshrecall.ops.web.documents import DocumentRoutes
from freshrecall.ops.web.explorers import ExplorerRoutes
from freshrecall.ops.web.guard import Guard
from freshrecall.ops.web.operations import OPEN, OPERATIONS
from freshrecall.ops.web.operators import OperatorRoutes
from freshrecall.ops.web.producers import ProducerRoutes
from freshrecall.ops.web.rankers import RankerRoutes
from freshrecall.state.errors import FreshrecallError
from freshrecall.streams.wire.types import BadRecord
from freshrecall.streams.worker.status import NotReadyError, OverloadedError

if TYPE_CHECKING:
    from freshrecall.streams.worker.worker import Worker

log = logging.getLogger(__name__)

# aiohttp's default stops at braces and slashes, which an id may hold.
ID_IN_PATH = r"{\1:[\\s\\S]+}"
DOCUMENTS = {"page": "/", "reference": "/api", "asset": "/static/{name}"}  # for browsers, by the handler's name
# Any token may learn that a route is unknown.
ROUTE_SCOPES = {**dict.fromkeys(DOCUMENTS, OPEN), "unknown": SCOPES} | {
    route.name: route.scopes for route in OPERATIONS
}


def install_routes(app: web.Application, worker: Worker, settings: Settings) -> None:
    monitor = Monitor(worker, settings)
    metrics = Metrics(monitor, settings)
    guard = Guard(settings.http)
    producers, documents = ProducerRoutes(worker, settings, guard), DocumentRoutes()
    operators = OperatorRoutes(worker, monitor, metrics, DeploymentView(settings))
    owners = (producers, RankerRoutes(worker, settings, guard), ExplorerRoutes(worker, settings), operators, documents)
    for operation in OPERATIONS:
        (handler,) = (getattr(owner, operation.name) for owner in owners if hasattr(owner, operation.name))
        resource = app.router.add_resource(re.sub(r"{(user|item)}", ID_IN_PATH, operation.path), name=operation.name)
        resource.add_route(operation.method, handler)
        if operation.scopes == OPEN:  # some load balancers probe with HEAD
            resource.add_route("HEAD", handler)
    for name, path in DOCUMENTS.items():
        app.router.add_get(path, getattr(documents, name), name=name)
    app.middlewares.append(_middleware(guard, monitor, metrics))

    async def background(_: web.Application) -> AsyncIterator[None]:
        producers.connect()
        sampling = asyncio.create_task(monitor.run())
        yield
        sampling.cancel()
        producers.close()

    app.cleanup_ctx.append(background)


def _middleware(guard: Guard, monitor: Monitor, metrics: Metrics) -> Middleware:
    """Admits a request, times it, and turns whatever goes wrong into a JSON error."""

    @web.middleware
    async def middleware(request: web.Request, handler: Handler) -> web.StreamResponse:
        started, route = perf_counter(), request.match_info.route.name or "unknown"
        try:
            if scopes := ROUTE_SCOPES[route]:
                guard.admit(request, scopes)
            response = await handler(request)
        except Exception as error:
            response = _http_error(error, request, monitor).response()
            if isinstance(error, web.HTTPMethodNotAllowed):
                response.headers["Allow"] = error.headers["Allow"]
        response.headers.update(SAFETY_HEADERS)
        metrics.observe(route, response.status, perf_counter() - started)
        return response

    return middleware


def _http_error(error: Exception, request: web.Request, monitor: Monitor) -> HttpError:
    match error:
        case HttpError():
            return error
        case BadRecord():
            return HttpError(400, error.cause, error.detail)
        case RequestError() | ConnectionError():
            return bad_request(str(error))
        case OverloadedError():
            return HttpError(429, "overloaded", f"the worker is overloaded: {error}. Nothing was done; try again")
        case NotReadyError():
            return HttpError(503, "not_ready", str(error))
        case FreshrecallError():
            return HttpError(503, "unavailable", monitor.without_secrets(str(error)) or "")
        case web.HTTPNotFound():
            return HttpError(404, "not_found", "there is no such route; /openapi.json lists them")
        case web.HTTPMethodNotAllowed():
            return HttpError(405, "method_not_allowed", f"this route takes {error.headers['Allow']}")
    # The route's name and not its path: a path can hold a user's id, and logs outlive a `forget`.
    log.error("a request failed", exc_info=error, extra={"route": request.match_info.route.name})
    return HttpError(500, "internal_error", "the worker failed to answer; its log has the cause")
