"""Decides, from a request and a profile, which channels propose how many items, and whose score orders the list."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from freshrecall.models.channel_names import CONTENT, FALLBACK, REPEAT
from freshrecall.models.channels.base import Channel
from freshrecall.models.nn.draws import uniform
from freshrecall.models.pool.candidates import POOL_SIZE
from freshrecall.models.records import MAX_K, Relation, Request, RequestError
from freshrecall.models.retrieval.listing import QUOTA
from freshrecall.models.retrieval.relations import TOGETHER_BY
from freshrecall.models.settings import Profile
from freshrecall.state.jit.kernel import kernel
from freshrecall.state.tables.arrays import Array, record

ALONE = 2  # proposals for each place when one channel makes the list, as no other makes up for what its index misses
_ALONE_WITH_CATEGORIES = 4  # likewise, when a limit per category turns some away
_BLENDED = 4.0  # proposals for each place in a blended list, before duplicates are merged
_FALLBACK_ONLY = 8.0  # likewise for a first visit, whose candidates are cheap, and alike in popularity
_USUAL_K = Profile().k  # a shorter list has the pool of one this long, on which the blend trains
_MIN_SHARE = 0.03  # of the pool, for any channel, so that it can show what it finds
_PLANS_KEPT = 4096
_NEW_PLACES_STREAM = 41

NO_CHANNEL = -1
_PART = record(shared="?", least="i8")  # of a channel: whether it has a share of the depth, and its fewest proposals
_RULES = record(
    k="i8",
    alone="i8",  # the number of the channel whose own score orders the list, or NO_CHANNEL for the blend's
    only_seen="?",
    depth="f8",  # proposals to be shared out
    new_places="f8",  # on average
    seen_last="?",  # the user's own items come from the `repeat` channel alone
    thorough="?",
)


class Recipe(NamedTuple):
    """The part of a plan that kernels follow."""

    rules: Array
    order: Array  # the numbers of the channels that are called, in turn
    parts: Array  # by channel
    quotas: Array


class Plan(NamedTuple):
    k: int
    recipe: Recipe
    lean_to: int | None = None  # for similar items: the number of `content`
    relation: Relation | None = None


class Plans(NamedTuple):
    known: Plan
    unknown: Plan  # for somebody of whom nothing is known


class _Asked(NamedTuple):
    channels: tuple[str, ...]
    k: int
    only_seen: bool
    similar: bool
    relation: Relation | None


@kernel
def allot(recipe: Recipe, shares: Array, queries: Array, eligibility: Array, counts: Array) -> None:
    """Applies a plan to the current query, and writes how many items each channel is to propose."""
    plan, parts, query, total = recipe.rules[0], recipe.parts, queries[0], 0.0
    for n in range(len(parts)):
        total += shares[n] * parts[n].shared
    for n in range(len(parts)):
        share = max(shares[n] / total, _MIN_SHARE) if parts[n].shared else 0.0
        counts[n] = max(round(share * plan.depth), parts[n].least)
    # A fraction of a place is a whole one for that share of lists. Asking again gives the same list,
    # whichever row the user is in.
    draw = uniform((query.last_ms << 16) + (query.newest << 7) + query.length, _NEW_PLACES_STREAM)
    query.new_places, query.thorough, eligibility[0].seen_too = (
        int(plan.new_places + draw),
        plan.thorough,
        not plan.seen_last,
    )


class Planner:
    def __init__(self, channels: Sequence[Channel]) -> None:
        self._channels, self._numbers = channels, {channel.name: n for n, channel in enumerate(channels)}
        self._cached: dict[tuple[object, ...], Plans] = {}

    def plans(self, request: Request, profile: Profile, similar: bool = False) -> Plans:
        if request.relation and not request.items:
            raise RequestError("`relation` needs `items`, which the list is to be related to")
        k = profile.k if request.k is None else request.k
        wanted = tuple(request.channels or (() if request.relation else profile.channels))
        key = (
            wanted,
            k,
            request.only_seen,
            similar,
            request.relation,
            profile.new_items,
            profile.max_per_category,
            *profile.quotas.items(),
        )
        if (plans := self._cached.get(key)) is None:
            asked = _Asked(wanted, k, request.only_seen, similar or bool(request.relation), request.relation)
            self._check(asked, profile)
            if len(self._cached) > _PLANS_KEPT:
                self._cached.clear()
            plans = self._cached[key] = Plans(self._plan(asked, profile), self._plan_for_unknown(asked, profile))
        return plans

    def _check(self, asked: _Asked, profile: Profile) -> None:
        if not 1 <= asked.k <= MAX_K:
            raise RequestError(f"k must be from 1 to {MAX_K}, not {asked.k}")
        if asked.relation and (asked.channels or asked.only_seen):
            raise RequestError("`relation` chooses its own channels, and cannot go with `channels` or `only_seen`")
        for name in (*asked.channels, *profile.quotas, *[REPEAT] * asked.only_seen):
            if name not in self._numbers:
                need = ", which `only_seen` needs," if name == REPEAT and asked.only_seen else ""
                raise RequestError(
                    f"the channel {name!r}{need} is not on; these are: {', '.join(self._numbers)}. "
                    "Turn channels on with --channels or model.channels"
                )

    def _plan_for_unknown(self, asked: _Asked, profile: Profile) -> Plan:
        if asked.only_seen:
            return self._plan(asked, profile)
        if len(set(asked.channels)) == 1:
            return self._alone(self._channels[self._numbers[FALLBACK]], asked, profile)
        return self._blended([FALLBACK], None, asked._replace(similar=False, relation=None), Profile(new_items=0))

    def _plan(self, asked: _Asked, profile: Profile) -> Plan:
        named = [channel for channel in self._channels if channel.name in asked.channels]
        alone = self._numbers[named[0].name] if len(named) == 1 else None
        if asked.only_seen:
            return self._blended([REPEAT], alone, asked, profile)
        if alone is not None and named[0].proposals:
            return self._alone(named[0], asked, profile)
        # A rescorer that is asked alone orders the pool of all the others.
        proposers = [channel.name for channel in named if channel.proposals] or [
            channel.name for channel in self._channels if channel.proposals
        ]
        if asked.similar and not named:
            proposers = [name for name in proposers if name not in (FALLBACK, REPEAT)] or [FALLBACK]
        return self._blended(proposers, alone, asked, profile)

    def _alone(self, channel: Channel, asked: _Asked, profile: Profile) -> Plan:
        number, parts = self._numbers[channel.name], np.zeros(len(self._channels), _PART)
        parts["least"][number] = max(self._enough_alone(asked.k, profile), channel.proposals)
        rules = np.array([(asked.k, number, False, 0, 0, False, True)], _RULES)
        return Plan(asked.k, Recipe(rules, np.array([number]), parts, np.empty(0, QUOTA)))

    def _blended(self, proposers: list[str], alone: int | None, asked: _Asked, profile: Profile) -> Plan:
        k, scale, parts = asked.k, max(asked.k / _USUAL_K, 1), np.zeros(len(self._channels), _PART)
        places = {self._numbers[name]: min(count, k) for name, count in profile.quotas.items()}
        for name in proposers:
            number = self._numbers[name]
            parts[number] = name != REPEAT, places.get(number, 0)
            if name == REPEAT:
                own = max(self._channels[number].proposals * scale, self._enough_alone(k, profile) * asked.only_seen)
                parts["least"][number] = min(own, POOL_SIZE)
        lean_to = self._numbers.get(CONTENT) if asked.similar and not asked.channels else None
        if lean_to is not None:
            parts["least"][lean_to] = k
        if asked.relation == "together" and TOGETHER_BY in self._numbers:
            parts["least"][self._numbers[TOGETHER_BY]] = min(2 * scale * _USUAL_K, MAX_K)
        # The pool may fill up at the longest lists. `repeat` comes last, and so needs room left for it.
        depth = min((_FALLBACK_ONLY if proposers == [FALLBACK] else _BLENDED) * scale * _USUAL_K, POOL_SIZE - k)
        new_places = k * profile.new_items if alone is None and CONTENT in proposers and not asked.relation else 0
        ordered_by = NO_CHANNEL if alone is None else alone
        rules = np.array(
            [(k, ordered_by, asked.only_seen, depth, new_places, REPEAT in proposers, lean_to is not None)], _RULES
        )
        order = sorted(range(len(parts)), key=lambda number: self._channels[number].name == REPEAT)
        quotas = np.array(sorted(places.items()), QUOTA)
        return Plan(k, Recipe(rules, np.array(order), parts, quotas), lean_to, asked.relation)

    @staticmethod
    def _enough_alone(k: int, profile: Profile) -> int:
        return min((_ALONE_WITH_CATEGORIES if profile.max_per_category else ALONE) * k, POOL_SIZE)
