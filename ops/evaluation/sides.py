"""The settings on each side of a comparison, and how they differ."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec

from freshrecall.models.records import RequestError
from freshrecall.models.settings import ModelSettings, Profile
from freshrecall.ops.config.settings import Settings, settings_from
from freshrecall.state.errors import FreshrecallError
from freshrecall.streams.journal.differences import differences
from freshrecall.streams.wire.types import WireSettings

SECTIONS = ("model", "profiles", "fields")  # all that an evaluation reads


class Setup(NamedTuple):
    """One side's settings."""

    model: ModelSettings
    profile: Profile
    name: str = "current"


def overlaid(settings: Settings, table: Mapping[str, Any], source: str) -> Settings:
    """`table` is shaped like the TOML file, and wins over `settings`."""
    base = settings.as_table()
    layers = {section: base[section] for section in SECTIONS}
    for name, value in table.items():
        is_section = name in SECTIONS and isinstance(value, Mapping)
        layers |= {f"{name}.{key}": inner for key, inner in value.items()} if is_section else {name: value}
    return settings_from(layers, source)


def other_setup(current: Settings, other: Settings, profile: str | None, name: str) -> Setup:
    if other.fields not in (current.fields, WireSettings()):
        raise FreshrecallError(f"{name}: `[fields]` must be the same on both sides, as the log is read only once")
    try:
        return Setup(other.model, other.profile(profile), name)
    except RequestError as error:
        raise FreshrecallError(f"{name}: {error}") from None


def changes(current: Setup, other: Setup) -> list[str]:
    """Each setting that differs, with both of its values."""
    found = [f"model.{change}" for change in differences(current.model, other.model).split("; ") if change]
    before, after = map(msgspec.to_builtins, (current.profile, other.profile))
    changed = (key for key in before if before[key] != after[key])
    return found + [f"profile.{key}: {_shown(before[key])} -> {_shown(after[key])}" for key in changed]


def _shown(value: object) -> str:
    return "unset" if value is None else msgspec.json.encode(value).decode()
