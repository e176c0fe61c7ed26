"""A quick pass over a log before it is evaluated. It counts what the sample and the warnings depend on."""

from __future__ import annotations

import math
from collections import Counter

from msgspec.structs import replace

from freshrecall.models.evaluation.protocol import Task
from freshrecall.models.evaluation.visits import runs, visits_of
from freshrecall.models.records import NO_TIME, Events, UserRecord
from freshrecall.streams.files.id_order import IdOrder
from freshrecall.streams.files.log import Log

BURST_MS = 1000  # nobody is shown a list and chooses from it as quickly as this
_MAX_FEATURE_NAMES = 10_000


class Survey:
    def __init__(self, log: Log) -> None:
        self.events, self.shuffled = log.events, log.needs_sorting and log.sorted_by_id
        self.kinds: Counter[str] = Counter()
        self.user_features: set[str] = set()
        self.untimed = 0  # events
        self.late = 0  # visits that are older than one before them
        self.time_step = 0  # the greatest common divisor of the gaps between times, in milliseconds
        self.visits = 0
        self.returns = 0  # visits that are not their user's first
        self.bursts = 0  # returns within BURST_MS of the user's last visit
        self.adjacent = 0  # returns with no other user's visit since the user's last
        self.id_order = IdOrder()  # of the steps from visit to visit
        self._second_half = Counter[bool]()  # visits, by whether they are returns
        self._last_ts: dict[str, int] = {}
        self._last_user, self._newest, self._walked = "", NO_TIME, 0
        for run in runs(log.batches()):
            if isinstance(run, Events):
                self._count(run)
            elif isinstance(run, UserRecord) and len(self.user_features) < _MAX_FEATURE_NAMES:
                self.user_features.update(run.features or (), run.patch or ())
        self._last_ts.clear()

    def testable(self, task: Task | None) -> int:
        """The most visits that could be tested. With no task the events are counted, which keeps a plain run short."""
        return self._second_half[task != "first"] if task else self.events - self.events // 2

    def _count(self, events: Events) -> None:
        self.kinds.update(events.kinds)
        self.untimed += events.ts.count(NO_TIME)
        starts, half = [], self.events // 2 - self._walked
        for end, (start, *_) in visits_of(events):
            starts.append(start)
            returns = self._count_visit(events.users[start], events.ts[start])
            self._second_half[returns] += end > half
        self.id_order.add(replace(events.take(starts), ts=[]))
        self.visits += len(starts)
        self._walked += len(events)

    def _count_visit(self, user: str, ts: int) -> bool:
        """Tells whether it is a return."""
        if ts != NO_TIME:
            if self._newest != NO_TIME:
                self.time_step = math.gcd(self.time_step, ts - self._newest)
            if ts < self._newest:
                self.late += 1
            else:
                self._newest = ts
        last = self._last_ts.get(user)
        if last is not None:
            self.returns += 1
            self.adjacent += user == self._last_user
            self.bursts += last != NO_TIME and 0 < ts - last <= BURST_MS
        self._last_ts[user], self._last_user = ts, user
        return last is not None
