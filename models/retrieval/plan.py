"""Decides, from a request and a profile, which channels propose how many items, and whose score orders the list."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from freshrecall.models.channel_names import FALLBACK
from freshrecall.models.channels.base import Channel
from freshrecall.models.pool.candidates import NEW_ITEM, POOL_SIZE
from freshrecall.models.records import MAX_K, Request, RequestError
from freshrecall.models.settings import Profile
from freshrecall.state.tables.arrays import Array, record

ALONE = 2  # proposals for each place when one channel makes the list, as no other makes up for what its index misses
_ALONE_WITH_CATEGORIES = 4  # likewise, when a limit per category turns some away
_BLENDED = 2.2  # at least this many proposals for each place in a blended list, before duplicates are merged
_TRAINING_K = 100
_PLANS_KEPT = 4096

QUOTA = record(source="i8", places="i8")  # `source` is a channel's number, or NEW_ITEM


class Plan(NamedTuple):
    k: int
    proposals: tuple[tuple[int, int], ...]  # a channel's number, and how many items it proposes
    alone: int | None  # the number of the channel whose own score orders the list; None for the blend's
    quotas: Array


class Plans(NamedTuple):
    known: Plan
    unknown: Plan  # for somebody of whom nothing is known


class Planner:
    def __init__(self, channels: Sequence[Channel]) -> None:
        self._channels, self._numbers = channels, {channel.name: n for n, channel in enumerate(channels)}
        self._cached: dict[tuple[object, ...], Plans] = {}
        self.for_training = self._plan((), _TRAINING_K, Profile())

    def plans(self, request: Request, profile: Profile) -> Plans:
        k, wanted = profile.k if request.k is None else request.k, tuple(request.channels or profile.channels)
        key = wanted, k, profile.new_items, profile.max_per_category, *profile.quotas.items()
        if (plans := self._cached.get(key)) is None:
            self._check(wanted, k, profile)
            if len(self._cached) > _PLANS_KEPT:
                self._cached.clear()
            plans = self._cached[key] = Plans(self._plan(wanted, k, profile), self._plan((FALLBACK,), k, profile))
        return plans

    def _check(self, wanted: tuple[str, ...], k: int, profile: Profile) -> None:
        if not 1 <= k <= MAX_K:
            raise RequestError(f"k must be from 1 to {MAX_K}, not {k}")
        for name in (*wanted, *profile.quotas):
            if name not in self._numbers:
                raise RequestError(
                    f"the channel {name!r} is not on; these are: {', '.join(self._numbers)}. "
                    "Turn channels on with --channels or model.channels"
                )

    def _plan(self, wanted: tuple[str, ...], k: int, profile: Profile) -> Plan:
        asked = [channel for channel in self._channels if channel.name in wanted]
        alone = self._numbers[asked[0].name] if len(asked) == 1 else None
        if alone is not None and asked[0].proposals:
            count = max(ALONE * k, asked[0].proposals)
            if profile.max_per_category:
                count = min(_ALONE_WITH_CATEGORIES * k, POOL_SIZE)
            return Plan(k, ((alone, count),), alone, np.empty(0, QUOTA))
        # A rescorer that is asked alone orders the pool of all the others.
        proposers = [channel for channel in asked if channel.proposals] or self._channels
        scale = max(1, _BLENDED * k / sum(channel.proposals for channel in proposers))
        places = [min(profile.quotas.get(channel.name, 0), k) for channel in self._channels]
        counts = [
            max(round(channel.proposals * scale), least) if channel in proposers else 0
            for channel, least in zip(self._channels, places, strict=True)
        ]
        quotas = [*enumerate(places), (NEW_ITEM, int(k * profile.new_items) if alone is None else 0)]
        return Plan(k, tuple(enumerate(counts)), alone, np.array([quota for quota in quotas if quota[1]], QUOTA))
