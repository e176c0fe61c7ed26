"""The routes whose answers never change: the page, the API reference and the schemas."""

from __future__ import annotations

from functools import cache
from importlib.resources import files

from aiohttp import web

from freshrecall.ops.web.answers import HttpError, json_response
from freshrecall.ops.web.guard import PAGE_HEADERS
from freshrecall.ops.web.schemas import RECORD_TYPES, openapi_document, record_schema

# Not from `mimetypes`, which reads the host's tables: browsers refuse a module script of the wrong type.
MEDIA_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}


@cache
def _assets() -> dict[str, bytes]:
    folder = files("freshrecall.ops.web") / "static"
    return {file.name: file.read_bytes() for file in folder.iterdir() if file.name.rpartition(".")[2] in MEDIA_TYPES}


def _asset(name: str) -> web.Response:
    if name not in _assets():
        raise web.HTTPNotFound
    media_type = MEDIA_TYPES[name.rpartition(".")[2]]
    return web.Response(body=_assets()[name], content_type=media_type, charset="utf-8", headers=PAGE_HEADERS)


class DocumentRoutes:
    async def page(self, _: web.Request) -> web.Response:
        return _asset("index.html")

    async def reference(self, _: web.Request) -> web.Response:
        return _asset("api.html")

    async def asset(self, request: web.Request) -> web.Response:
        return _asset(request.match_info["name"])

    async def openapi(self, _: web.Request) -> web.Response:
        return json_response(openapi_document())

    async def schema(self, request: web.Request) -> web.Response:
        if request.match_info["name"] not in RECORD_TYPES:
            raise HttpError(404, "not_found", f"the schemas are {', '.join(RECORD_TYPES)}")
        return json_response(record_schema(request.match_info["name"]))
