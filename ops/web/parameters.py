"""Reads ids and query parameters off a request."""

from __future__ import annotations

from contextlib import suppress
from typing import Any, TypeVar
from urllib.parse import unquote

import msgspec
from aiohttp import web

from freshrecall.models.channel_names import CHANNEL_NAMES
from freshrecall.ops.web.answers import bad_request
from freshrecall.ops.web.messages import ListQuery, NoQuery
from freshrecall.streams.wire.decoder import JSON_ERRORS
from freshrecall.streams.wire.values import id_text

Query = TypeVar("Query", bound=NoQuery)

FILTER_PREFIX = "filter."


def query_of(request: web.Request, kind: type[Query]) -> Query:
    """Refuses unknown names: a misspelt `exclude` must not pass in silence."""
    given: dict[str, Any] = {}
    for name, value in request.query.items():
        if name == "channels":
            given.setdefault(name, []).extend(filter(None, value.replace(",", " ").split()))
        elif name == "exclude":
            given.setdefault(name, []).extend(filter(None, [value]))
        elif name in given:
            raise bad_request(f"the parameter `{name}` is given twice")
        elif not (kind is ListQuery and name.startswith(FILTER_PREFIX)):
            given[name] = value
    for name in given.keys() - kind.__struct_fields__:
        raise bad_request(f"there is no parameter {name!r:.80}; this route takes {', '.join(kind.__struct_fields__)}")
    try:
        return msgspec.convert(given, kind, strict=False)
    except msgspec.ValidationError as error:
        choices = f". The channels are {', '.join(CHANNEL_NAMES)}" if "$.channel" in str(error) else ""
        raise bad_request(str(error).replace("$.", "") + choices) from None


def id_of(request: web.Request, name: str, override: str | None) -> str:
    try:  # otherwise such bytes would quietly name some other, unknown id
        unquote(request.raw_path, errors="strict")
    except UnicodeError:
        raise bad_request("the URL's percent escapes are not UTF-8") from None
    return id_text(request.match_info[name] if override is None else override, name)


def filter_of(request: web.Request, query: ListQuery) -> dict[str, Any]:
    """Joins `filter={...}` with the short form, `filter.NAME=VALUE`."""
    short: dict[str, Any] = {}
    for name, value in request.query.items():
        if name.startswith(FILTER_PREFIX):
            values = short.setdefault(name.removeprefix(FILTER_PREFIX), [])
            values.append(value)
            with suppress(*JSON_ERRORS):  # a URL cannot tell 42 from "42", or true from "true", so both match
                values.append(msgspec.json.decode(value, type=bool | int | float))
    try:
        full = {} if query.filter is None else msgspec.json.decode(query.filter, type=dict[str, Any])
    except JSON_ERRORS:
        raise bad_request(
            '`filter` must be a JSON object, as in {"category":"shoes"}; or use filter.category=shoes'
        ) from None
    for name in full.keys() & short.keys():
        raise bad_request(f"the feature {name!r:.80} is in both forms of the filter")
    return full | short
