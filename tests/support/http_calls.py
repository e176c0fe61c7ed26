"""Plain HTTP calls to a worker, each held to the worker's OpenAPI document."""

import http.client
import json
import re
from typing import NamedTuple
from urllib.parse import quote

import jsonschema

from freshrecall.ops.web.schemas import openapi_document

AWKWARD_IDS = [
    "<img src=x onerror=alert(1)>",
    "</td><script>alert(2)</script>",
    "\"double\" and 'single' quotes",
    "пользователь-靴-مستخدم-👟",
    "a/b/../c",
    ".",
    "..",
    "100%25 + 5%?x=1&y=#z",
    "{braces}\\,comma",
    " two\nlines ",
]


class Answer(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def error(self):
        return self.status, self.json["error"]["code"]

    @property
    def message(self):
        return self.json["error"]["message"]


def in_path(name):
    return quote(name, safe="")


def call(worker, path, body=None, headers=None, method=None):
    """GET, or POST if there is a body. A dict or a list is sent as JSON."""
    method = method or ("GET" if body is None else "POST")
    connection = http.client.HTTPConnection(worker.url.removeprefix("http://"), timeout=60)
    try:
        connection.request(method, path, json.dumps(body) if isinstance(body, dict | list) else body, headers or {})
        response = connection.getresponse()
        answer = Answer(response.status, response.headers, response.read())
    finally:
        connection.close()
    _hold_to_the_document(method, path.partition("?")[0], answer)
    return answer


def _hold_to_the_document(method, path, answer):
    document = openapi_document()
    for template, operations in document["paths"].items():
        if re.fullmatch(re.sub(r"{\w+}", "[^/]+", template), path) and method.lower() in operations:
            responses = operations[method.lower()]["responses"]
            content = responses.get(str(answer.status), responses["default"])["content"]
            if schema := content[answer.headers.get_content_type()].get("schema"):
                jsonschema.Draft202012Validator(schema | {"components": document["components"]}).validate(answer.json)
