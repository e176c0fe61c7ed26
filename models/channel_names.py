"""Which channels are installed, and where each one's class is. It imports none of them, so settings load quickly."""

from __future__ import annotations

import re
from importlib.metadata import EntryPoint, entry_points
from typing import TYPE_CHECKING, Literal

from freshrecall.state.errors import FreshrecallError

ENTRY_POINT_GROUP = "freshrecall.channels"
BLEND = "blend"  # stands beside the channels' names wherever they are scored
FIRST_BLEND = "first_blend"  # the blend for users with no history
CONTENT, REPEAT = "content", "repeat"
FALLBACK = "trending"  # always on: it serves unknown users and fills short lists

BUILT_IN = {
    "itemcf": "itemcf.channel:ItemCF",
    "usercf": "usercf:UserCF",
    "mf": "factorisation.mf:MF",
    "fm": "factorisation.fm:FM",
    "ffm": "factorisation.ffm:FFM",
    "nfm": "factorisation.nfm:NFM",
    "ncf": "factorisation.ncf:NCF",
    "youtube": "towers.youtube:YouTube",
    "two_tower": "towers.two_tower:TwoTower",
    CONTENT: "content.channel:Content",
    REPEAT: "repeat:Repeat",
    FALLBACK: "trending.channel:Trending",
}

# A channel's name begins those of its arrays, blend inputs and settings, and ends that of its Milvus collection.
_NAME = re.compile(r"[a-z][a-z0-9_]{0,39}")
RESERVED = frozenset(
    {BLEND, FIRST_BLEND, "channels", "clock", "disliked", "facets", "features", "frequency", "habits", "item_tokens"}
    | {"idle", "inherited", "user_retention_days"}
    | {"items", "repeats", "filter_only", "retries", "sampler", "seen", "shown", "user", "user_tokens", "users"}
    | {"weights", "max_users", "max_items", "max_features", "max_history", "max_pairs", "retry_window", "subsample"}
    | {"hard_negative_feature", "hard_negatives", "logq", "seed", "channel_configs", "channel_versions"}
)


def _installed() -> dict[str, list[EntryPoint]]:
    """In the order of a candidate's `sources`, where the fallback comes last because it says the least."""
    ours = [EntryPoint(name, f"freshrecall.models.channels.{at}", ENTRY_POINT_GROUP) for name, at in BUILT_IN.items()]
    theirs = sorted(entry_points(group=ENTRY_POINT_GROUP), key=lambda point: point.name)
    found: dict[str, list[EntryPoint]] = {}
    for point in sorted([*ours, *theirs], key=lambda point: point.name == FALLBACK):
        found.setdefault(point.name, []).append(point)
    return found


_INSTALLED = _installed()
CHANNEL_NAMES = tuple(_INSTALLED)

if TYPE_CHECKING:
    ChannelName = str
else:
    ChannelName = Literal[CHANNEL_NAMES]


def entry_point(name: str) -> EntryPoint:
    """Where the channel's class is. A fault in one package's names shows only when that channel is asked for."""
    if name not in _INSTALLED:
        raise FreshrecallError(f"No installed package has the channel {name!r}; these are: {', '.join(CHANNEL_NAMES)}")
    first, *others = _INSTALLED[name]
    if others:
        raise FreshrecallError(f"Both {first.value} and {others[0].value} are installed as the channel {name!r}")
    if not _NAME.fullmatch(name) or name in RESERVED:
        raise FreshrecallError(
            f"{first.value} cannot be the channel {name!r}: a name is up to 40 lower-case letters, digits and "
            "underscores, begins with a letter, and is not one that freshrecall uses for something else"
        )
    return first
