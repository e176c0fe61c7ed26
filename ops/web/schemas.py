"""JSON Schemas of the records, and the OpenAPI document, generated from the types that the code itself uses."""

from __future__ import annotations

import re
from functools import cache
from importlib.metadata import version
from typing import Any

import msgspec

from freshrecall.models.records import CandidateList
from freshrecall.ops.web.guard import token_needed
from freshrecall.ops.web.messages import Failure, Reply
from freshrecall.ops.web.operations import OPERATIONS, Body, Operation
from freshrecall.streams.wire.requests import WireRequest
from freshrecall.streams.wire.types import WireEvent, WireForget, WireItem, WireMerge, WireUser

Schema = dict[str, Any]

RECORD_TYPES = {
    "event": WireEvent,
    "item": WireItem,
    "user": WireUser,
    "merge": WireMerge,
    "forget": WireForget,
    "request": WireRequest,
    "list": CandidateList,
    "reply": Reply,
}
ABOUT_TOKENS = (
    "Needed if `http.token` is set. That token has every scope, and one in `http.SCOPE_tokens` has that scope. "
    "Posting needs `events` for events and `user` records, `catalog` for `item`, and `identity` for `merge` and "
    "`forget`. Without `history`, `only_seen` is refused for a user, and `because` names only the request's own items"
)


def record_schema(name: str) -> Schema:
    _, definitions = _generate([RECORD_TYPES[name]], "#/$defs/{name}")
    schema = definitions.pop(RECORD_TYPES[name].__name__) | {"title": f"freshrecall {name}"}
    inner = {"$defs": definitions} if definitions else {}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema"} | schema | inner


@cache
def openapi_document() -> Schema:
    components: Schema = {}
    paths: dict[str, Schema] = {}
    for operation in OPERATIONS:
        paths.setdefault(operation.path, {})[operation.method.lower()] = _operation(operation, components)
    return {
        "openapi": "3.1.0",
        "info": {"title": "freshrecall", "version": version("freshrecall")},
        "paths": paths,
        "security": [{"token": []}, {}],
        "components": {
            "schemas": dict(sorted(components.items())),
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer", "description": ABOUT_TOKENS}},
        },
    }


def _generate(types: Body | list[Any], reference: str) -> tuple[list[Schema], dict[str, Schema]]:
    schemas, definitions = msgspec.json.schema_components(types, ref_template=reference)
    for definition in definitions.values():
        # Where requests are sent, nothing else is, so they need no `type`.
        if definition.get("properties", {}).get("type") == {"enum": ["request"]}:
            definition["required"].remove("type")
    return list(schemas), definitions


def _content(body: Body | str, components: Schema) -> Schema:
    if isinstance(body, str):
        return {body: {}}
    schemas, definitions = _generate(body, "#/components/schemas/{name}")
    components.update(definitions)
    return {"application/json": {"schema": schemas[0] if len(schemas) == 1 else {"anyOf": schemas}}}


def _operation(operation: Operation, components: Schema) -> Schema:
    answers = {str(status): ("The answer", body) for status, body in operation.answers.items()}
    described: Schema = {
        "operationId": operation.name,
        "summary": operation.summary,
        "parameters": _parameters(operation),
        "responses": {
            status: {"description": description, "content": _content(body, components)}
            for status, (description, body) in (answers | {"default": ("An error", (Failure,))}).items()
        },
    }
    if operation.body:
        described["requestBody"] = {"required": True, "content": _content(operation.body, components)}
    if operation.name == "post_events":
        described["requestBody"]["content"]["application/x-ndjson"] = {}
    return described | _access(operation)


def _access(operation: Operation) -> Schema:
    if not operation.scopes:
        return {"description": "Needs no token.", "security": []}
    scopes = dict.fromkeys([*operation.scopes, "admin"])
    return {
        "description": f"Needs {token_needed(operation.scopes)}.",
        "security": [*({"token": [scope]} for scope in scopes), {}],  # the last is for a worker with no token
    }


def _parameters(operation: Operation) -> list[Schema]:
    parameters: list[Schema] = [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string", "minLength": 1}}
        for name in re.findall(r"{(\w+)}", operation.path)
    ]
    _, definitions = _generate([operation.query], "{name}")
    for name, schema in definitions[operation.query.__name__]["properties"].items():
        # A URL has no null: a parameter is left out instead.
        (given,) = (choice for choice in schema.get("anyOf", [schema]) if choice.get("type") != "null")
        parameters.append({"name": name, "in": "query", "description": given.pop("description"), "schema": given})
    return parameters
