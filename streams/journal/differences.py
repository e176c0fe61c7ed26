"""How two sets of model settings differ, in words."""

from __future__ import annotations

import msgspec

from freshrecall.models.settings import ModelSettings

_OLD_DEFAULTS = ModelSettings(
    channels=("itemcf", "two_tower", "content", "trending"), subsample=1e-3, hard_negatives=0.1
)


def differences(old: ModelSettings, new: ModelSettings) -> str:
    """Each key of `[model]` that differs, with both values. Empty if there is none."""
    before, after = _shown_by_key(old), _shown_by_key(new)
    changed = [key for key in before | after if before.get(key) != after.get(key)]
    return "; ".join(f"{key}: {before.get(key, 'default')} -> {after.get(key, 'default')}" for key in changed)


def only_defaults_moved(old: ModelSettings, new: ModelSettings) -> bool:
    """Whether all that differs is a default of release 0.1.0 on one side, and today's on the other."""
    before, after = _shown_by_key(old), _shown_by_key(new)
    then, now = _shown_by_key(_OLD_DEFAULTS), _shown_by_key(ModelSettings())
    changed = (key for key in before | after if before.get(key) != after.get(key))
    return old.inherited and all((before.get(key), after.get(key)) == (then.get(key), now.get(key)) for key in changed)


def _shown_by_key(settings: ModelSettings) -> dict[str, str]:
    values = msgspec.to_builtins(settings) | {"channels": sorted(set(settings.channels))}
    del values["channel_versions"]  # the engine refuses any but those installed
    del values["inherited"]
    for channel, config in values.pop("channel_configs").items():
        values |= {f"{channel}.{key}": value for key, value in config.items()}
    return {key: msgspec.json.encode(value, order="sorted").decode() for key, value in values.items()}
