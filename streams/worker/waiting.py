"""How long records have waited and at which stage, and whether they have stopped moving."""

from __future__ import annotations

import logging
import time
from bisect import bisect_right
from collections import Counter
from collections.abc import Collection, Iterator
from operator import itemgetter
from typing import NamedTuple

from freshrecall.streams.journal.entries import Offsets
from freshrecall.streams.journal.sources import source_name
from freshrecall.streams.kafka.cluster import GroupOffsets, Topic
from freshrecall.streams.kafka.topics import Topics
from freshrecall.streams.worker.status import Lag, Stage

log = logging.getLogger(__name__)

Owned = Collection[tuple[str, int]]  # this worker's input partitions

STALL_SECONDS = 10.0  # without progress; longer than a rebalance after a worker's death takes
REMIND_SECONDS = 60.0
CAUSES: dict[Stage, str] = {
    "kafka": "Kafka, or a partition's leader, does not answer",
    "transaction": "a producer's open transaction holds them back",
    "unassigned": "the consumer group has given this worker no partition",
    "other_worker": "they are in a partition that this worker does not own",
    "intake": "this worker's intake has not put them in the journal",
    "learning": "the engine has not applied them",
    "lists": "their lists are not delivered",
    "commit": "their offsets are not committed",
}


class Wait(NamedTuple):
    """The oldest record at one place."""

    seconds: float
    stage: Stage
    place: str
    progress: object  # changes whenever something moves there


class _Partition(NamedTuple):
    topic_id: str
    offsets: GroupOffsets
    ends: list[tuple[int, float]]  # each end beyond the commit, and the monotonic time at which it was first seen

    def first_seen(self, offset: int) -> float:
        return self.ends[bisect_right(self.ends, offset, key=itemgetter(0))][1]


def _elsewhere(owned: Owned) -> Stage:
    return "other_worker" if owned else "unassigned"


def _unlearned_stage(offsets: GroupOffsets, first: int, owned: Owned) -> Stage:
    """Of a partition's records from the offset `first`, which are not in the journal."""
    if offsets.stable <= first:
        return "transaction"
    return "intake" if (offsets.topic, offsets.partition) in owned else _elsewhere(owned)


class InputLag:
    """Ages come from when this worker first saw an offset, so they need no reading and no producer's clock."""

    def __init__(self, topics: Topics) -> None:
        self.measured = 0.0  # the monotonic time at which the last measurement began
        self._own_events = topics.events
        self._partitions: dict[tuple[str, int], _Partition] = {}  # replaced whole, as other threads read it

    def note(self, asked: float, found: dict[str, Topic], measurement: list[GroupOffsets]) -> None:
        partitions = {}
        for offsets in measurement:
            key, topic_id, done = (
                (offsets.topic, offsets.partition),
                found[offsets.topic].id,
                offsets.high - offsets.lag,
            )
            before = self._partitions.get(key)
            earlier = before.ends if before and before.topic_id == topic_id else []
            ends = [(end, seen) for end, seen in earlier if done < end <= offsets.high]
            if offsets.lag and not (ends and ends[-1][0] == offsets.high):
                ends.append((offsets.high, time.monotonic()))
            partitions[key] = _Partition(topic_id, offsets, ends)
        self._partitions, self.measured = partitions, asked

    def _with_learned(self, applied: Offsets) -> Iterator[tuple[_Partition, int]]:
        """Each partition, with the offset that the engine will apply next."""
        for (topic, number), partition in self._partitions.items():
            source = source_name(topic, partition.topic_id, number, applied, topic == self._own_events)
            yield partition, max(partition.offsets.low, applied.get(source, 0))

    def count(self, lag: Lag, applied: Offsets, unsettled: int, owned: Owned, trailing: bool) -> None:
        """Puts each record that is not done at one stage.

        `unsettled` is how many of those that this worker has learned lack their lists. While its engine is `trailing`
        the journal, all that it has not learned waits for that.
        """
        stages: Counter[Stage] = Counter()
        for (_, offsets, _), learned in self._with_learned(applied):
            done, mine = offsets.high - offsets.lag, (offsets.topic, offsets.partition) in owned
            lag.intake += max(0, offsets.high - learned)
            stages["learning"] += max(0, done - learned)  # which other workers have finished
            first = min(max(learned, done), offsets.high)
            stages["learning" if trailing else _unlearned_stage(offsets, first, owned)] += offsets.high - first
            stages["commit" if mine else _elsewhere(owned)] += first - done
            unsettled -= mine * max(0, learned - offsets.high)  # these came after the measurement
        stages["lists"] = min(max(0, unsettled), stages["commit"])
        stages["commit"] -= stages["lists"]
        lag.total, lag.stages = stages.total(), dict(+stages)

    def waits(self, applied: Offsets, owned: Owned) -> Iterator[Wait]:
        for partition, learned in self._with_learned(applied):
            offsets = partition.offsets
            mine, done = (offsets.topic, offsets.partition) in owned, offsets.high - offsets.lag
            place = f"{offsets.topic} partition {offsets.partition}"
            if (first := max(learned, done)) < offsets.high:
                stage = _unlearned_stage(offsets, first, owned)
                yield Wait(time.monotonic() - partition.first_seen(first), stage, f"{place} offset {first}", first)
            if mine and done < min(learned, offsets.high):  # it may have been committed since it was measured
                yield Wait(self.measured - partition.first_seen(done), "commit", f"{place} offset {done}", done)


class StallAlarm:
    """Is told of the oldest waiting record every second or so, and logs when that has stopped moving."""

    def __init__(self) -> None:
        self._progress: object = None
        self._moved_at = self._logged_at = 0.0

    def stalled(self, oldest: Wait | None) -> bool:
        now, progress = time.monotonic(), oldest and (oldest.place, oldest.progress)
        if oldest is None or progress != self._progress:
            if self._logged_at:
                log.info("records are moving again")
            self._progress, self._moved_at, self._logged_at = progress, now, 0.0
        if oldest is None or now - self._moved_at < STALL_SECONDS:
            return False
        if not self._logged_at or now - self._logged_at > REMIND_SECONDS:
            self._logged_at, where = now, {"stage": oldest.stage, "place": oldest.place}
            log.warning("records have waited %.0f s: %s", oldest.seconds, CAUSES[oldest.stage], extra=where)
        return True
