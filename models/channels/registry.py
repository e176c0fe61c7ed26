"""Finds the classes of the channels that settings name, and makes the channels."""

from __future__ import annotations

from functools import cache

import msgspec
import numpy as np

from freshrecall.models.channel_names import BUILT_IN, CHANNEL_NAMES, FALLBACK, entry_point
from freshrecall.models.channels.base import Channel
from freshrecall.models.channels.setup import ChannelSetup
from freshrecall.models.pool.candidates import MAX_CHANNELS
from freshrecall.models.settings import ModelSettings
from freshrecall.models.store.shared import Store
from freshrecall.state.errors import FreshrecallError


@cache
def channel_class(name: str) -> type[Channel]:
    point = entry_point(name)
    try:
        found = point.load()
    except Exception as error:  # it is another package's code
        raise FreshrecallError(f"The channel {name} cannot be loaded from {point.value}: {error!r}") from error
    if not (isinstance(found, type) and issubclass(found, Channel) and getattr(found, "inputs", None)):
        raise FreshrecallError(f"The channel {name}, {point.value}, must be a subclass of Channel with some `inputs`")
    return found


def channel_classes(settings: ModelSettings) -> dict[str, type[Channel]]:
    """Those that are on, in an order that does not depend on how they were named."""
    classes = {name: channel_class(name) for name in {*settings.channels, FALLBACK}}
    if len(classes) > MAX_CHANNELS:
        raise FreshrecallError(f"{len(classes)} channels are on, and the limit is {MAX_CHANNELS}")
    return {name: classes[name] for name in CHANNEL_NAMES if name in classes}


def with_versions(settings: ModelSettings) -> ModelSettings:
    """Notes the versions of the channels from other packages. Refuses settings that noted other ones."""
    versions = {name: kind.version for name, kind in channel_classes(settings).items() if name not in BUILT_IN}
    for name, installed in versions.items():
        if (wanted := settings.channel_versions.get(name, installed)) != installed:
            raise FreshrecallError(
                f"This model uses version {wanted} of the channel {name}, and version {installed} is installed. "
                f"Install version {wanted}. To move on from it, turn the channel off, install the other, and turn it on"
            )
    return msgspec.structs.replace(settings, channel_versions=versions)


def make_channels(store: Store) -> dict[str, Channel]:
    """One that the saved state lacks starts empty, and the arrays of one that is now off are left out."""
    classes, inventory = channel_classes(store.settings), store.inventory
    if inventory.is_restored("channels"):
        before = {name.decode() for name in inventory.saved("channels").tolist()}
        inventory.start_empty("channels", *before.symmetric_difference(classes))
    inventory.adopt("channels", np.array(sorted(classes), "S64"))
    channels = {}
    for name, kind in classes.items():
        try:
            config = msgspec.convert(store.settings.channel_configs.get(name, {}), kind.config_type())
        except msgspec.ValidationError as error:
            raise FreshrecallError(f"bad settings under `model.{name}`: {error}") from None
        channels[name] = kind(ChannelSetup(name, config, store))
        if not inventory.is_restored(name):
            channels[name].turned_on()
    return channels
