"""Test-then-train evaluation of an engine on a log in time order.

Events that share a user and a time form a *visit*. In the second half of the log, just before a visit is
learned, the blend and each channel are asked for a list. The targets are the visit's positive items that
are new to the user. Scores are means over visits.
"""

from __future__ import annotations

import math
import random
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from freshrecall.models.channel_names import BLEND, REPEAT
from freshrecall.models.kinds import IMPRESSION, NOT_POSITIVE, meaning_of
from freshrecall.models.records import NO_TIME, Change, Events, Request
from freshrecall.models.settings import Profile
from freshrecall.state.errors import FreshrecallError

if TYPE_CHECKING:
    from freshrecall.models.engine import Engine

PERIODS = 20  # points in the curve of recall over time
WHOLE_HISTORY = 1 << 20


class Protocol(Struct, frozen=True, kw_only=True):
    k: int = 20  # the rank at which the metrics cut a list
    max_visits: int = 25_000  # a longer log is sampled. This many give a standard error of about 0.003
    new_below: int = 5  # an item with fewer clicks than this is new
    hurried: bool = False  # whether to learn as from a backlog
    alone: tuple[str, ...] | None = None  # the channels to test beside the blend; all if None


class Scores(Struct):
    recall: float
    recall_error: float  # the standard error, taking visits as independent
    deep_recall: float  # in the whole list
    ndcg: float
    mrr: float


class SystemReport(Struct):
    """A segment with no visit is None."""

    returning_users: Scores | None  # the headline
    new_users: Scores | None  # first visits
    new_items: Scores | None  # returning users, with only their new items as targets
    coverage: float  # the share of all items that were in some returning user's top k
    recall_over_time: list[float]


class Period(Struct):
    ts: int | None  # of its first visit; None if the log has no times
    visits: int


class Report(Struct):
    k: int
    depth: int
    new_below: int
    events: int
    users: int
    items: int
    sampled: float  # the share of visits that were tested
    visits: dict[str, int]  # by segment
    periods: list[Period]
    systems: dict[str, SystemReport]


class RankingMetrics:
    def __init__(self, k: int) -> None:
        self._k = k
        self.visits = 0
        self._recall = self._squares = self._deep = self._ndcg = self._mrr = 0.0

    def add(self, items: Sequence[str], targets: set[str]) -> float:
        """Gives this visit's recall."""
        self.visits += 1
        found = targets.intersection(items)
        self._deep += len(found) / len(targets)
        ranks = sorted(rank for rank in (items.index(item) + 1 for item in found) if rank <= self._k)
        if not ranks:
            return 0.0
        recall = len(ranks) / len(targets)
        self._recall += recall
        self._squares += recall * recall
        self._ndcg += _gain(ranks) / _gain(range(1, min(len(targets), self._k) + 1))
        self._mrr += 1 / ranks[0]
        return recall

    def scores(self) -> Scores | None:
        if not (n := self.visits):
            return None
        recall = self._recall / n
        error = math.sqrt(max(self._squares / n - recall**2, 0) / max(n - 1, 1))
        return Scores(*(round(mean, 5) for mean in (recall, error, self._deep / n, self._ndcg / n, self._mrr / n)))


def _gain(ranks: Iterable[int]) -> float:
    return sum(1 / math.log2(rank + 1) for rank in ranks)


class System:
    """The blend, or one channel."""

    def __init__(self, channels: list[str] | None, k: int) -> None:
        self.channels = channels
        self.returning_users, self.new_users, self.new_items = RankingMetrics(k), RankingMetrics(k), RankingMetrics(k)
        self.offered: set[str] = set()
        self.recalls = [0.0] * PERIODS  # sums


class Evaluation:
    """Give every record to `add`, in order, then call `report`. `events` is how many the log has."""

    def __init__(self, engine: Engine, events: int, profile: Profile, protocol: Protocol) -> None:
        self._engine, self._total, self._profile, self._protocol = engine, events, profile, protocol
        self._depth = max(profile.k, protocol.k)
        self._half = events // 2
        self._share = min(1.0, protocol.max_visits / max(events - self._half, 1))
        self._random = random.Random(0)
        channels = (profile.channels or engine.settings.channels) if protocol.alone is None else protocol.alone
        repeats = profile.repeat_after is not None or profile.repeat_after_kind
        channels = tuple(name for name in channels if name != REPEAT or repeats)
        self._weighed = engine.settings.kind_weights
        self._systems = {BLEND: System(None, protocol.k)} | {name: System([name], protocol.k) for name in channels}
        self._periods = [Period(None, 0) for _ in range(PERIODS)]
        self._held = Events([], [], [], [], [])  # the newest time's events: their visits may go on
        self._walked = 0

    def add(self, records: Iterable[Events | Change | Request]) -> None:
        changes: list[Change] = []
        for record in (*records, None):
            if not (record is None or isinstance(record, Events | Request)):
                changes.append(record)
                continue
            if changes:
                self._walk(len(self._held))
                self._engine.change(changes)
                changes = []
            if isinstance(record, Events):
                self._hold(record)

    def report(self) -> Report:
        self._walk(len(self._held))
        blend, stats = self._systems[BLEND], self._engine.stats()
        if not blend.returning_users.visits:
            raise FreshrecallError(
                "there is nothing to score: in the log's second half, no user comes back for an item new to them"
            )
        used = [n for n, period in enumerate(self._periods) if period.visits]
        systems = {
            name: SystemReport(
                system.returning_users.scores(),
                system.new_users.scores(),
                system.new_items.scores(),
                round(min(len(system.offered) / stats.items, 1.0), 5),
                [round(system.recalls[n] / self._periods[n].visits, 5) for n in used],
            )
            for name, system in self._systems.items()
        }
        visits = {name: getattr(blend, name).visits for name in ("returning_users", "new_users", "new_items")}
        k, new_below, periods = self._protocol.k, self._protocol.new_below, [self._periods[n] for n in used]
        return Report(
            k, self._depth, new_below, self._total, stats.users, stats.items, self._share, visits, periods, systems
        )

    def _hold(self, events: Events) -> None:
        self._held = Events.joined([self._held, events])
        times = self._held.ts
        for end in range(len(times), max(len(times) - len(events) - 1, 0), -1):
            if times[end - 1] != times[-1] or times[-1] == NO_TIME:
                return self._walk(end)

    def _walk(self, count: int) -> None:
        """Tests and learns the first `count` held events, which end with a whole visit."""
        events, self._held = self._held[:count], self._held[count:]
        waiting: list[int] = []  # learned in bulk, when the next test needs them
        for end, visit in _visits(events):
            if self._walked + end > self._half and self._random.random() < self._share:
                self._learn(events, waiting)
                self._test(events.take(visit), self._walked + visit[0])
            waiting += visit
        self._learn(events, waiting)
        self._walked += count

    def _learn(self, events: Events, waiting: list[int]) -> None:
        if waiting:
            self._engine.learn(replace(events.take(waiting), hurried=self._protocol.hurried))
            waiting.clear()

    def _test(self, visit: Events, position: int) -> None:
        user, ts = visit.users[0], None if visit.ts[0] == NO_TIME else visit.ts[0]
        events = zip(visit.items, visit.kinds, visit.each_value(), strict=True)
        targets = {item for item, kind, n in events if n >= 0 and meaning_of(kind, self._weighed) not in NOT_POSITIVE}
        history = self._engine.history(user, WHOLE_HISTORY) if targets else []
        seen = [entry for entry in history if entry.kind != IMPRESSION]
        targets -= {entry.item for entry in seen if self._profile.repeat_seconds(entry.kind) is None}
        if not targets:
            return
        systems = self._systems.values()
        context = visit.each_context()[0]
        asks = [
            Request(user=user, k=self._depth, channels=system.channels, context=context, ts=ts) for system in systems
        ]
        answers = zip(systems, self._engine.answer(asks, self._profile), strict=True)
        if not seen:
            for system, answer in answers:
                system.new_users.add(answer.items, targets)
            return
        listed = list(targets)
        clicks = self._engine.clicks(listed)
        new_items = {item for item, count in zip(listed, clicks, strict=True) if count < self._protocol.new_below}
        n = max(position - self._half, 0) * PERIODS // (self._total - self._half)
        period = self._periods[n]
        period.ts, period.visits = period.ts if period.visits else ts, period.visits + 1
        for system, answer in answers:
            system.recalls[n] += system.returning_users.add(answer.items, targets)
            system.offered.update(answer.items[: self._protocol.k])
            if new_items:
                system.new_items.add(answer.items, new_items)


def _visits(events: Events) -> Iterator[tuple[int, list[int]]]:
    """Each visit's rows, after the row at which its time's events end. An event with no time is a visit."""
    visits: dict[str, list[int]] = {}
    following = [*events.ts[1:], None]
    for row, (user, ts, next_ts) in enumerate(zip(events.users, events.ts, following, strict=False)):
        visits.setdefault(user, []).append(row)
        if ts != next_ts or ts == NO_TIME:
            for visit in visits.values():
                yield row + 1, visit
            visits = {}
