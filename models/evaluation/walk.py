"""Walks a log in time order. In its second half, each system is asked for a list just before a visit is learned.

Every system is scored on the same visits and targets, so their results are paired. The current side's engine says what
a user has had, and its settings say which kinds are positive.
"""

from __future__ import annotations

import random
from collections.abc import Sequence

from msgspec.structs import replace

from freshrecall.models.channel_names import BLEND, REPEAT
from freshrecall.models.engine import Engine
from freshrecall.models.evaluation.baselines import Baselines
from freshrecall.models.evaluation.metrics import score_list
from freshrecall.models.evaluation.protocol import Protocol, allows_repeats
from freshrecall.models.evaluation.results import PERIODS, Results, Side, System, VisitResult
from freshrecall.models.evaluation.splits import UserFeatures
from freshrecall.models.evaluation.visits import Batches, positives, runs, visits_of
from freshrecall.models.kinds import IMPRESSION, meaning_of
from freshrecall.models.records import NO_TIME, CandidateList, Change, Events, ItemRecord, Request
from freshrecall.models.settings import ModelSettings, Profile
from freshrecall.models.store.shared import HOUR_MS
from freshrecall.models.views import HistoryEntry

WHOLE_HISTORY = 1 << 20
RECENT_MS = HOUR_MS  # a repeat within this time is likely to be the next step from a view to a purchase


class Arm:
    """One side of a comparison: an engine that starts empty, and the systems in it."""

    def __init__(self, side: Side, model: ModelSettings, profile: Profile, protocol: Protocol) -> None:
        self.engine, self.profile = Engine(model), protocol.adapted(profile)
        channels = (profile.channels or model.channels) if protocol.alone is None else protocol.alone
        alone = [name for name in dict.fromkeys(channels) if name != REPEAT or allows_repeats(self.profile)]
        self.systems = [System(side, name) for name in (BLEND, *alone)]
        self._channels = [None, *([name] for name in alone)]

    def answers(self, request: Request) -> list[CandidateList]:
        return self.engine.answer([replace(request, channels=channels) for channels in self._channels], self.profile)


class Walk:
    """`arms` has the current side first. The log has this many `events`, and this `share` of its visits is tested."""

    def __init__(self, arms: Sequence[Arm], protocol: Protocol, events: int, share: float) -> None:
        self._arms, self._protocol, self._engine = arms, protocol, arms[0].engine
        self._weighed = self._engine.settings.kind_weights
        self._baselines = Baselines(self._engine, arms[0].profile, protocol)
        self._features = UserFeatures(protocol.by)
        self._random, self._half, self._walked = random.Random(0), events // 2, 0
        systems = [system for arm in arms for system in arm.systems]
        systems += [System("baseline", name) for name in self._baselines.names]
        self._results = Results(
            protocol=protocol,
            k=protocol.cut([arm.profile for arm in arms]),
            depths=[arm.profile.k for arm in arms],
            sampled=share,
            systems=systems,
            offered=[set() for _ in systems],
            events=events,
        )

    def over(self, batches: Batches) -> Results:
        for run in runs(batches):
            if isinstance(run, Events):
                self._test_and_learn(run)
            else:
                self._change(run)
        stats = self._engine.stats()
        return replace(self._results, users=stats.users, items=stats.items, evicted_users=stats.evicted_users)

    def _change(self, record: Change) -> None:
        for arm in self._arms:
            arm.engine.change([record])
        self._features.change(record)
        if isinstance(record, ItemRecord):
            self._baselines.item_changed(record)

    def _test_and_learn(self, events: Events) -> None:
        waiting: list[int] = []  # learned in bulk, when the next test needs them
        for end, visit in visits_of(events):
            if self._walked + end > self._half and self._is_drawn(events.users[visit[0]]):
                self._learn(events, waiting)
                self._test(events.take(visit), self._walked + visit[0])
            waiting += visit
        self._learn(events, waiting)
        self._walked += len(events)

    def _is_drawn(self, user: str) -> bool:
        """First visits may be rare, so the task `first` passes over known users early, at less cost than a test."""
        drawn = self._random.random() < self._results.sampled
        return drawn and not (self._protocol.task == "first" and self._seen(user, 1))

    def _learn(self, events: Events, waiting: list[int]) -> None:
        if waiting:
            taken = replace(events.take(waiting), hurried=self._protocol.hurried)
            for arm in self._arms:
                arm.engine.learn(taken)
            self._baselines.learn(positives(taken, self._weighed))
            waiting.clear()

    def _seen(self, user: str, limit: int = WHOLE_HISTORY) -> list[HistoryEntry]:
        return [entry for entry in self._engine.history(user, limit) if entry.kind != IMPRESSION]

    def _test(self, visit: Events, position: int) -> None:
        if not (liked := positives(visit, self._weighed)):
            return
        user, ts, task = visit.users[0], None if visit.ts[0] == NO_TIME else visit.ts[0], self._protocol.task
        seen = self._seen(user)
        if task and bool(seen) == (task == "first"):
            return
        if not (targets := self._targets(liked, seen)):
            return
        request = Request(user=user, context=visit.each_context()[0], ts=ts)
        answers = [answer for arm in self._arms for answer in arm.answers(request)]
        lists = [answer.items for answer in answers] + self._baselines.lists(user, seen, answers[0].ts)

        results, k = self._results, self._results.k
        if seen or task == "first":
            for offered, items in zip(results.offered, lists, strict=True):
                offered.update(items[:k])
        listed = sorted(targets)
        new_items = self._new_among(listed) if seen else set()
        results.visits.append(
            VisitResult(
                user=user,
                ts=ts,
                period=max(position - self._half, 0) * PERIODS // (results.events - self._half),
                history=len({entry.item for entry in seen}),
                features=self._features.of(user),
                targets=listed,
                metrics=[score_list(items, targets, k) for items in lists],
                new_item_metrics=[score_list(items, new_items, k) for items in lists] if new_items else None,
            )
        )

    def _targets(self, liked: Events, seen: Sequence[HistoryEntry]) -> set[str]:
        """The visit's items, less those that neither side may ever offer again. It counts the repeats too."""
        items = set(liked.items)
        had = [entry for entry in seen if entry.item in items]
        barred = {
            entry.item for entry in had if all(arm.profile.repeat_seconds(entry.kind) is None for arm in self._arms)
        }
        recent = {entry.item for entry in had if 0 <= liked.ts[0] - entry.ts < RECENT_MS} - barred
        repeats = self._results.repeats
        for item, kind in zip(liked.items, liked.kinds, strict=True) if seen else ():
            meaning = meaning_of(kind, self._weighed)
            repeats.events[meaning] += 1
            repeats.left_out[meaning] += item in barred
            repeats.recent[meaning] += item in recent
        return items - barred

    def _new_among(self, items: list[str]) -> set[str]:
        clicks = self._engine.clicks(items)
        return {item for item, count in zip(items, clicks, strict=True) if count < self._protocol.new_below}
