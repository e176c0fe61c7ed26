"""How two sets of model settings differ, in words."""

from __future__ import annotations

import msgspec

from freshrecall.models.settings import ModelSettings


def differences(old: ModelSettings, new: ModelSettings) -> str:
    """Each key of `[model]` that differs, with both values. Empty if there is none."""
    before, after = _shown_by_key(old), _shown_by_key(new)
    changed = [key for key in before | after if before.get(key) != after.get(key)]
    return "; ".join(f"{key}: {before.get(key, 'default')} -> {after.get(key, 'default')}" for key in changed)


def _shown_by_key(settings: ModelSettings) -> dict[str, str]:
    values = msgspec.to_builtins(settings) | {"channels": sorted(set(settings.channels))}
    del values["channel_versions"]  # the engine refuses any but those installed
    for channel, config in values.pop("channel_configs").items():
        values |= {f"{channel}.{key}": value for key, value in config.items()}
    return {key: msgspec.json.encode(value, order="sorted").decode() for key, value in values.items()}
