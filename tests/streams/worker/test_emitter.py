"""Races between lists and the journal, played step by step."""

import time
from itertools import count

import numpy as np
import pytest

from freshrecall.models.records import Events, Forget, ItemRecord
from freshrecall.models.settings import ModelSettings, Profile
from freshrecall.streams.journal.entries import Block, Read, Span
from freshrecall.streams.journal.header import StateHeader
from freshrecall.streams.journal.replica import Replica
from freshrecall.streams.kafka.producer import Producer
from freshrecall.streams.worker.emitter import Emitter
from tests.support.topics import with_topics


class Rig:
    def __init__(self, deployment):
        kafka = with_topics(deployment)
        self.replica, self.producer, self.offsets = (
            Replica(StateHeader(settings=ModelSettings())),
            Producer(kafka),
            count(),
        )
        self.emitter = Emitter(self.replica, self.producer, {deployment.topic("candidates"): Profile()})
        for n in range(5):
            self.apply(click("crowd", f"i{n}"), mine=False)

    def apply(self, record, *, mine):
        offset = next(self.offsets)
        block = Block(
            "w", 1, [Span("t:0", offset, offset + 1)], [record], b"\0\0", np.int64(offset).tobytes(), 1, False
        )
        self.replica.apply([Read(offset, block)])
        self.emitter.note(offset, block, mine)
        return offset

    def deliver(self):
        while self.emitter.can_send:
            self.emitter.send()
        assert self.producer.flush(60)
        self.emitter.collect()

    def settle(self):
        return self.emitter.settle(time.monotonic())


def click(user, item):
    return Events([user], [item], ["click"], [1_700_000_000_000], [""])


@pytest.fixture
def rig(deployment):
    return Rig(deployment)


def test_waiting_clicks_share_one_list_and_nothing_settles_before_it_is_delivered(rig, deployment):
    first, *_, last = [rig.apply(click("ann", f"i{n}"), mine=True) for n in range(3)]
    assert rig.settle() == first
    before_delivery = time.monotonic()
    rig.deliver()
    assert rig.emitter.settle(before_delivery) == first
    assert rig.settle() == last + 1
    assert len(deployment.read("candidates")) == 1
    assert sorted(deployment.lists()["ann"]["items"]) == ["i3", "i4"]


@pytest.mark.parametrize(
    ("meanwhile", "items"),
    [
        (click("ann", "i1"), ["i2", "i3", "i4"]),
        (ItemRecord("i4", hidden=True), ["i1", "i2", "i3"]),
        (Forget("ann"), None),
    ],
)
def test_a_list_that_another_workers_block_outdated_in_flight_is_repaired_before_the_commit(
    rig, deployment, meanwhile, items
):
    mine = rig.apply(click("ann", "i0"), mine=True)
    rig.deliver()
    theirs = rig.apply(meanwhile, mine=False)
    assert rig.settle() == mine
    rig.deliver()
    assert rig.settle() == theirs + 1
    last = deployment.lists()["ann"]
    assert (last and sorted(last["items"])) == items


def test_a_user_who_never_stops_clicking_elsewhere_does_not_stop_commits(rig):
    mine = rig.apply(click("bot", "i0"), mine=True)
    for _ in range(2):
        rig.deliver()
        rig.apply(click("bot", "i1"), mine=False)
        settled = rig.settle()
    assert settled > mine
