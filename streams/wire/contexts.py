"""Reads the contexts of events. Most streams have none, so they are looked for in a pass of their own."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from freshrecall.models.records import Features
from freshrecall.streams.wire.types import WireSettings
from freshrecall.streams.wire.values import Faults, each, flat_features

CONTEXT = "context"


def context_paths(settings: WireSettings) -> tuple[str, ...]:
    """A tracker's own `context` holds addresses and URLs, so with `event_types` it is read only if it is named."""
    if settings.context is None:
        return () if settings.event_types else (CONTEXT,)
    return tuple(filter(None, [settings.context] if isinstance(settings.context, str) else settings.context))


def value_at(row: Any, path: str) -> Any:
    """A dot goes into an object, unless the key itself has it."""
    if not isinstance(row, dict):
        return None
    outer, dot, inner = path.partition(".")
    return row.get(path) if path in row or not dot else value_at(row.get(outer), inner)


def add_to_context(context: dict[str, Any], name: str, value: Any) -> None:
    """An object gives its fields as features. Any other value is one feature."""
    context.update(value if isinstance(value, dict) else {name: value})


def context_column(column: list[Any], faults: Faults) -> list[Features | None]:
    """Checks decoded objects. The result is empty if none has a feature."""
    contexts = each(column, lambda given: (flat_features(given) or None) if given else None, None, faults)
    return contexts if any(contexts) else []


class ContextReader:
    def __init__(self, settings: WireSettings, parse: Callable[[bytes], dict[str, Any]]) -> None:
        self._paths, self._parse = context_paths(settings), parse
        self._keys = [msgspec.json.encode(path.partition(".")[0])[:-1] for path in self._paths]

    def read(self, values: Sequence[Any], faults: Faults) -> list[Features | None]:
        """Takes records as JSON. Those in `faults` are passed over."""
        readable = [b"{}" if n in faults else value for n, value in enumerate(values)] if faults else values
        joined = b"".join(readable) if self._paths else b""
        if not any(key in joined for key in self._keys):
            return []
        return context_column(each(list(readable), self._gather, None, faults), faults)

    def _gather(self, value: bytes) -> dict[str, Any]:
        row, context = self._parse(value), dict[str, Any]()
        for path in self._paths:
            add_to_context(context, path.removeprefix(f"{CONTEXT}."), value_at(row, path))
        return context
