"""Settings of backups."""

from __future__ import annotations

from typing import Annotated

from msgspec import Meta, Struct


class BackupSettings(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    location: Annotated[
        Annotated[str, Meta(min_length=1)] | None,
        Meta(description="A folder, or an object store's URI such as `s3://bucket/path`; unset means no backups"),
    ] = None
    interval_seconds: Annotated[float, Meta(ge=1, le=1e7, description="Seconds between backups")] = 21_600.0
    keep: Annotated[int, Meta(ge=1, le=10_000, description="How many of the newest backups are kept")] = 4
