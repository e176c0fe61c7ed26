from confluent_kafka import Message
from hypothesis import given, settings
from hypothesis import strategies as st

from freshrecall.streams.intake import merge
from freshrecall.streams.intake.merge import PartitionBuffer, release


def buffer_of(partition):
    buffer = PartitionBuffer("events", partition, f"t:{partition}")
    buffer.restart(0, 0)
    return buffer


def messages(buffer, times, first=0, value=b"{}"):
    return [
        Message(topic=buffer.topic, partition=buffer.partition, offset=offset, value=value, timestamp=(1, time))
        for offset, time in enumerate(times, first)
    ]


def released(buffers):
    return [message for batch in release(buffers) for message in batch.messages]


@settings(max_examples=200, derandomize=True, deadline=None)
@given(
    st.lists(st.lists(st.integers(1, 40), min_size=1, max_size=30), min_size=1, max_size=4), st.randoms(), st.booleans()
)
def test_a_backlog_comes_out_in_time_order_however_it_is_fetched(partitions, random, ordered):
    buffers = [buffer_of(n) for n in range(len(partitions))]
    stored = {
        buffer: messages(buffer, sorted(t) if ordered else t) for buffer, t in zip(buffers, partitions, strict=True)
    }
    for buffer in buffers:
        buffer.behind = True
    out, reached = [], dict.fromkeys((buffer.source for buffer in buffers), 0)
    while waiting := [buffer for buffer in buffers if buffer.behind]:
        buffer = random.choice(waiting)
        buffer.add(stored[buffer][random.randint(0, buffer.next) : buffer.next + random.randint(1, 9)])  # with repeats
        buffer.behind = buffer.next < len(stored[buffer])
        for batch in release(buffers):
            out += batch.messages
            for span in batch.spans:
                assert span.after == reached[span.source]
                reached[span.source] = span.end
            assert [batch.buffers[n].partition for n in batch.buffer_numbers] == [m.partition() for m in batch.messages]
    for buffer in buffers:
        assert [m.offset() for m in out if m.partition() == buffer.partition] == list(range(len(stored[buffer])))
        assert reached[buffer.source] == len(stored[buffer])
    times = [message.timestamp()[1] for message in out]
    assert not ordered or times == sorted(times)


def test_a_partition_that_stays_silent_stops_holding_back_the_others():
    silent, busy = buffer_of(0), buffer_of(1)
    silent.behind = True
    busy.add(messages(busy, [5, 6]))
    assert released([silent, busy]) == []
    silent.waited = merge.MAX_WAIT_SECONDS
    assert len(released([silent, busy])) == 2


def test_blocks_are_bounded_in_records_and_in_bytes():
    buffer = buffer_of(0)
    buffer.add(messages(buffer, [1] * (merge.BLOCK_RECORDS + 1)))
    assert [len(batch.messages) for batch in release([buffer])] == [merge.BLOCK_RECORDS, 1]
    buffer.add(messages(buffer, [1] * 5, buffer.next, b"x" * (merge.BLOCK_BYTES // 2 + 1)))
    assert [len(batch.messages) for batch in release([buffer])] == [2, 2, 1]
