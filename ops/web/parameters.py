"""Reads ids and query parameters off a request."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeVar, cast
from urllib.parse import unquote

import msgspec
from aiohttp import web

from freshrecall.models.channel_names import CHANNEL_NAMES
from freshrecall.models.filter_language import is_operator
from freshrecall.models.records import Request
from freshrecall.ops.web.answers import bad_request
from freshrecall.ops.web.messages import NoQuery, RequestQuery
from freshrecall.streams.wire.decoder import JSON_ERRORS, check_record
from freshrecall.streams.wire.requests import unknown_name
from freshrecall.streams.wire.values import id_text

if TYPE_CHECKING:
    from freshrecall.models.engine import Engine

Query = TypeVar("Query", bound=NoQuery)

SHORT_FORMS = ("filter.", "context.")


def query_of(request: web.Request, kind: type[Query]) -> Query:
    """Refuses unknown names: a misspelt `exclude` must not pass in silence."""
    given: dict[str, Any] = {}
    for name, value in request.query.items():
        if name == "channels":
            given.setdefault(name, []).extend(filter(None, value.replace(",", " ").split()))
        elif name in ("exclude", "basket"):
            given.setdefault(name, []).extend(filter(None, [value]))
        elif name in given:
            raise bad_request(f"the parameter `{name}` is given twice")
        elif not (issubclass(kind, RequestQuery) and name.startswith(SHORT_FORMS)):
            given[name] = value
    for name in given.keys() - kind.__struct_fields__:
        raise bad_request(unknown_name("parameter", name, kind.__struct_fields__))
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


def request_of(request: web.Request, query: RequestQuery, **more: Any) -> Request:
    """What the URL asks for, with `more` fields of a request. `exclude` is left for `split_commas`."""
    fields = {name: getattr(query, name) for name in RequestQuery.__struct_fields__ if name != "exclude"}
    fields |= {"filter": _filter_of(request, query), "context": _context_of(request, query)}
    return msgspec.structs.replace(cast(Request, check_record(fields | more, "request")), exclude=query.exclude)


def split_commas(asked: Request, engine: Engine) -> Request:
    """`exclude=a,b` names two items, unless there is an item "a,b"."""
    if not asked.exclude:
        return asked
    parts = (part for text in asked.exclude for part in ([text] if engine.knows_item(text) else text.split(",")))
    return msgspec.structs.replace(asked, exclude=[id_text(part, "exclude") for part in parts if part])


def _filter_of(request: web.Request, query: RequestQuery) -> dict[str, Any]:
    """In the short form, `NAME=VALUE` is `NAME.$in=VALUE`. Both 42 and "42" match, as a URL cannot tell them apart."""
    parts = [_whole("filter", query.filter)]
    for key, texts in _short(request, "filter").items():
        name, _, operator = key.rpartition(".")
        name, operator = (name, operator) if name and is_operator(operator) else (key, "$in")
        if operator in ("$in", "$eq", "$nin", "$ne"):
            parts.append({name: {operator: [*texts, *map(_scalar, texts)]}})
        else:
            parts += ({name: {operator: _scalar(text)}} for text in texts)
    return {"$and": parts} if len(parts) > 1 else parts[0]


def _context_of(request: web.Request, query: RequestQuery) -> dict[str, Any]:
    whole, short = _whole("context", query.context), _short(request, "context")
    for name in whole.keys() & short.keys():
        raise bad_request(f"the feature {name!r:.80} is in both forms of the context")
    return whole | {name: list(map(_scalar, texts)) for name, texts in short.items()}


def _short(request: web.Request, field: str) -> dict[str, list[str]]:
    """The values of each `FIELD.NAME`."""
    keys = (key for key in request.query if key.startswith(f"{field}."))
    return {key.removeprefix(f"{field}."): request.query.getall(key) for key in keys}


def _whole(field: str, text: str | None) -> dict[str, Any]:
    try:
        return {} if text is None else msgspec.json.decode(text, type=dict[str, Any])
    except JSON_ERRORS:
        raise bad_request(
            f'`{field}` must be a JSON object, as in {{"category":"shoes"}}; or use {field}.category=shoes'
        ) from None


def _scalar(text: str) -> Any:
    """The number or truth value that the text spells, or else the text."""
    try:
        return msgspec.json.decode(text, type=bool | int | float)
    except JSON_ERRORS:
        return text
