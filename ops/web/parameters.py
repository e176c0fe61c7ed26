"""Reads ids and query parameters off a request."""

from __future__ import annotations

from collections.abc import Callable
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

SHORT_FORMS = ("filter.", "context.")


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
        elif not (kind is ListQuery and name.startswith(SHORT_FORMS)):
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
    """A URL cannot tell 42 from "42", or true from "true", so in the short form both match."""
    return _features(request, "filter", query.filter, lambda text: [text, _scalar(text)])


def context_of(request: web.Request, query: ListQuery) -> dict[str, Any]:
    return _features(request, "context", query.context, lambda text: [_scalar(text)])


def _features(request: web.Request, field: str, whole: str | None, read: Callable[[str], list[Any]]) -> dict[str, Any]:
    """Joins `FIELD={...}` with the short form, `FIELD.NAME=VALUE`."""
    short: dict[str, Any] = {}
    for name, value in request.query.items():
        if name.startswith(f"{field}."):
            short.setdefault(name.removeprefix(f"{field}."), []).extend(read(value))
    try:
        full = {} if whole is None else msgspec.json.decode(whole, type=dict[str, Any])
    except JSON_ERRORS:
        raise bad_request(
            f'`{field}` must be a JSON object, as in {{"category":"shoes"}}; or use {field}.category=shoes'
        ) from None
    for name in full.keys() & short.keys():
        raise bad_request(f"the feature {name!r:.80} is in both forms of the {field}")
    return full | short


def _scalar(text: str) -> Any:
    """The number or truth value that the text spells, or else the text."""
    try:
        return msgspec.json.decode(text, type=bool | int | float)
    except JSON_ERRORS:
        return text
