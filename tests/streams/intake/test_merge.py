from confluent_kafka import Message
from hypothesis import given, settings
from hypothesis import strategies as st

from freshrecall.streams.intake import merge as module
from freshrecall.streams.intake.merge import Lane, release


def lane_of(partition):
    lane = Lane("events", partition, f"t:{partition}")
    lane.restart(0, 0)
    return lane


def messages(lane, times, first=0, value=b"{}"):
    return [
        Message(topic=lane.topic, partition=lane.partition, offset=offset, value=value, timestamp=(1, time))
        for offset, time in enumerate(times, first)
    ]


def released(lanes):
    return [message for batch in release(lanes) for message in batch.messages]


@settings(max_examples=200, derandomize=True, deadline=None)
@given(
    st.lists(st.lists(st.integers(1, 40), min_size=1, max_size=30), min_size=1, max_size=4), st.randoms(), st.booleans()
)
def test_a_backlog_comes_out_in_time_order_however_it_is_fetched(partitions, random, ordered):
    lanes = [lane_of(n) for n in range(len(partitions))]
    stored = {lane: messages(lane, sorted(t) if ordered else t) for lane, t in zip(lanes, partitions, strict=True)}
    for lane in lanes:
        lane.behind = True
    out, reached = [], dict.fromkeys((lane.source for lane in lanes), 0)
    while waiting := [lane for lane in lanes if lane.behind]:
        lane = random.choice(waiting)
        lane.add(stored[lane][random.randint(0, lane.next) : lane.next + random.randint(1, 9)])  # with repeats
        lane.behind = lane.next < len(stored[lane])
        for batch in release(lanes):
            out += batch.messages
            for span in batch.spans:
                assert span.after == reached[span.source]
                reached[span.source] = span.end
            assert [batch.lanes[n].partition for n in batch.lane_numbers] == [m.partition() for m in batch.messages]
    for lane in lanes:
        assert [m.offset() for m in out if m.partition() == lane.partition] == list(range(len(stored[lane])))
        assert reached[lane.source] == len(stored[lane])
    times = [message.timestamp()[1] for message in out]
    assert not ordered or times == sorted(times)


def test_a_partition_that_stays_silent_stops_holding_back_the_others():
    silent, busy = lane_of(0), lane_of(1)
    silent.behind = True
    busy.add(messages(busy, [5, 6]))
    assert released([silent, busy]) == []
    silent.waited = module.PATIENCE
    assert len(released([silent, busy])) == 2


def test_blocks_are_bounded_in_records_and_in_bytes():
    lane = lane_of(0)
    lane.add(messages(lane, [1] * (module.BLOCK_RECORDS + 1)))
    assert [len(batch.messages) for batch in release([lane])] == [module.BLOCK_RECORDS, 1]
    lane.add(messages(lane, [1] * 5, lane.next, b"x" * (module.BLOCK_BYTES // 2 + 1)))
    assert [len(batch.messages) for batch in release([lane])] == [2, 2, 1]
