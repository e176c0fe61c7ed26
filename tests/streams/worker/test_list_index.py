import json
import random

from confluent_kafka import Message

from freshrecall.streams.kafka.new_topics import COMPACTION_LAG_MS
from freshrecall.streams.worker.list_index import ListIndex


def write(index, user, items, seq=1, time=1):
    value = None if items is None else json.dumps({"user": user, "seq": seq, "items": items}).encode()
    index.add(Message(key=user.encode(), value=value, offset=index.next, timestamp=(1, time)))


def test_it_finds_what_a_dict_of_last_lists_would_and_keeps_few_segments(tmp_path):
    draw, last, names = random.Random(0), {}, [f"i{n}" for n in range(200)]
    for round in range(80):
        index = ListIndex(tmp_path, "t", 0, 10**9)
        for _ in range(draw.choice([1, 5, 60])):
            user, items = f"é{draw.randrange(400)}", draw.sample(names, draw.randrange(5))
            last[user] = round, None if draw.random() < 0.1 else items
            write(index, user, last[user][1], round)
        index.seal(whole=round == 40)
        index.save()
        assert len(list(tmp_path.iterdir())) <= (2 if round == 40 else 7)
        lists = {user: one for user, one in last.items() if one[1] is not None}
        asked, below = {item: draw.randrange(120) for item in draw.sample(names, 10)}, draw.choice([0, round // 2])
        assert index.outdated(asked, below) == {
            user for user, (seq, items) in lists.items() if seq < max([below, *(asked.get(one, 0) for one in items)])
        }
        assert set(index.users()) == lists.keys()


def test_a_quiet_partition_gets_a_write_that_lets_kafka_compact_a_forgotten_users_lists(tmp_path):
    index, late = ListIndex(tmp_path, "t", 0, 0), 10 + COMPACTION_LAG_MS + 1
    write(index, "ann", ["a"]), write(index, "bob", ["a"]), index.seal()
    write(index, "ann", None, time=10), index.seal()
    assert (index.segment_closer(11), index.segment_closer(late)) == (set(), {"bob"})
    write(index, "bob", ["a"], time=late)
    assert index.segment_closer(2 * late) == set()
