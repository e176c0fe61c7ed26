"""Logs on standard error: JSON Lines for machines, plain lines on a terminal."""

from __future__ import annotations

import json
import logging
import re
import sys
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct

REPEAT_SECONDS = 60
_RECORD_ATTRIBUTES = {*vars(logging.makeLogRecord({})), "message", "asctime"}


class LogSettings(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    level: Annotated[
        Literal["debug", "info", "warning", "error"], Meta(description="The least severe level that is logged")
    ] = "info"
    format: Annotated[
        Literal["auto", "json", "text"], Meta(description="`auto` means text on a terminal and JSON Lines elsewhere")
    ] = "auto"


def redact(text: str, secrets: Iterable[str]) -> str:
    for secret in secrets:
        text = text.replace(secret, "***")
    return text


def printable(text: str) -> str:
    """Escapes control characters, so that users' text cannot forge a line or drive the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


class _LineFormatter(logging.Formatter):
    """One line a record. What a call passes in `extra` becomes fields."""

    def __init__(self, as_json: bool, secrets: list[str]) -> None:
        super().__init__()
        self._as_json = as_json
        self._secrets = secrets

    def _field(self, value: object) -> object:
        if isinstance(value, list | tuple):
            return list(map(self._field, value))
        return value if isinstance(value, int | float | None) else redact(str(value), self._secrets)

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        message = redact(record.getMessage(), self._secrets)
        trace = redact(self.formatException(record.exc_info), self._secrets) if record.exc_info else None
        fields = {name: self._field(value) for name, value in vars(record).items() if name not in _RECORD_ATTRIBUTES}
        if self._as_json:
            entry = {"time": time, "level": record.levelname.lower(), "logger": record.name, "message": message}
            return json.dumps(entry | fields | ({"exception": trace} if trace else {}))
        line = " ".join([time, record.levelname.ljust(7), message, *(f"{n}={v}" for n, v in fields.items())])
        return f"{printable(line)}\n{trace}" if trace else printable(line)


class _RepeatFilter(logging.Filter):
    """Lets a library repeat a message only every REPEAT_SECONDS. In an outage, Kafka clients log every retry."""

    def __init__(self) -> None:
        super().__init__()
        self._period = 0
        self._seen: set[str] = set()

    def filter(self, record: logging.LogRecord) -> bool:
        if record.name.startswith("freshrecall"):
            return True
        if (period := int(record.relativeCreated / 1000 // REPEAT_SECONDS)) != self._period:
            self._period, self._seen = period, set()
        pattern = record.name + re.sub(r"\d+", "", f"{record.msg} {record.args}")
        is_new = pattern not in self._seen
        self._seen.add(pattern)
        return is_new


def configure_logging(settings: LogSettings, secrets: Iterable[str | None] = ()) -> None:
    """Replaces the root handler. Any of `secrets` is masked wherever it appears, in libraries' messages too."""
    as_json = settings.format == "json" or (settings.format == "auto" and not sys.stderr.isatty())
    handler = logging.StreamHandler()
    handler.setFormatter(_LineFormatter(as_json, sorted(filter(None, secrets), key=len, reverse=True)))
    handler.addFilter(_RepeatFilter())
    level = logging.getLevelNamesMapping()[settings.level.upper()]
    # Libraries stay at warnings even when we debug: numba alone would log every instruction that it compiles.
    logging.basicConfig(level=max(level, logging.WARNING), handlers=[handler], force=True)
    logging.getLogger("freshrecall").setLevel(level)
    logging.captureWarnings(True)
