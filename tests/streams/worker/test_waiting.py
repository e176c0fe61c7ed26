from types import SimpleNamespace

import pytest

from freshrecall.streams.kafka.cluster import GroupOffsets, Topic
from freshrecall.streams.kafka.settings import KafkaSettings
from freshrecall.streams.kafka.topics import topic_names
from freshrecall.streams.worker import waiting
from freshrecall.streams.worker.status import Lag
from freshrecall.streams.worker.waiting import InputLag, StallAlarm

TOPICS = topic_names(KafkaSettings())
MINE, ANOTHER = [(TOPICS.events, 0)], [(TOPICS.events, 1)]


def test_records_age_from_when_they_were_first_seen_and_stall_only_while_nothing_moves(monkeypatch, caplog):
    clock, lag, alarm = SimpleNamespace(), InputLag(TOPICS), StallAlarm()
    monkeypatch.setattr(waiting, "time", clock)

    def oldest(now, *, high, committed, learned, stable=None, owned=MINE):
        clock.monotonic = lambda: now
        offsets = GroupOffsets(TOPICS.events, 0, 0, high, high if stable is None else stable, committed)
        lag.note(now, {TOPICS.events: Topic("id", 1, 1)}, [offsets])
        wait = max(lag.waits({"id:0": learned}, owned), default=None)
        return wait and (wait.seconds, wait.stage), alarm.stalled(wait)

    assert oldest(100, high=10, committed=10, learned=10) == (None, False)
    assert oldest(101, high=20, committed=10, learned=10) == ((0, "intake"), False)
    assert oldest(105, high=30, committed=10, learned=10, stable=10) == ((4, "transaction"), False)
    assert oldest(120, high=30, committed=10, learned=10, owned=[]) == ((19, "unassigned"), True)
    assert "waited 19 s" in caplog.text
    assert oldest(121, high=30, committed=20, learned=20, owned=ANOTHER) == ((16, "other_worker"), False)
    assert oldest(140, high=30, committed=20, learned=30) == ((35, "commit"), True)
    assert oldest(141, high=30, committed=30, learned=30) == (None, False)


@pytest.mark.parametrize(
    ("given", "stages"),
    [
        ({}, {"intake": 30, "commit": 60}),
        ({"unsettled": 45}, {"intake": 30, "lists": 45, "commit": 15}),
        ({"unsettled": 45, "learned": 120}, {"lists": 25, "commit": 65}),  # 20 were learned after the measurement
        ({"stable": 70}, {"transaction": 30, "commit": 60}),
        ({"trailing": True}, {"learning": 30, "commit": 60}),
        ({"owned": ANOTHER}, {"other_worker": 90}),
        ({"owned": ANOTHER, "learned": 4}, {"learning": 6, "other_worker": 90}),
        ({"owned": []}, {"unassigned": 90}),
    ],
    ids=str,
)
def test_each_record_that_is_not_done_counts_at_one_stage(given, stages):
    given = {"learned": 70, "stable": 100, "owned": MINE, "unsettled": 0, "trailing": False} | given
    inputs, lag = InputLag(TOPICS), Lag()
    offsets = GroupOffsets(TOPICS.events, 0, low=0, high=100, stable=given.pop("stable"), committed=10)
    inputs.note(0, {TOPICS.events: Topic("id", 1, 1)}, [offsets])
    inputs.count(lag, {"id:0": given.pop("learned")}, **given)
    assert (lag.stages, lag.total) == (stages, sum(stages.values()))
