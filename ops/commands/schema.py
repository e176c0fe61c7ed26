"""`freshrecall schema`: prints a record's JSON Schema, or the OpenAPI document."""

from __future__ import annotations

import argparse
import json

NAMES = ("event", "item", "user", "merge", "forget", "request", "list", "reply")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "name", nargs="?", choices=(*NAMES, "openapi"), help="which one; without it, all the records' schemas by name"
    )


def run(args: argparse.Namespace) -> None:
    from freshrecall.ops.web.schemas import RECORD_TYPES, openapi_document, record_schema

    if args.name == "openapi":
        document = openapi_document()
    elif args.name:
        document = record_schema(args.name)
    else:
        document = {name: record_schema(name) for name in RECORD_TYPES}
    print(json.dumps(document, indent=2))
