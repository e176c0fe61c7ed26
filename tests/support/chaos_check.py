"""The promise that a deployment must have kept, checked against a second reading of its journal."""

import struct
from collections import Counter
from itertools import islice

from freshrecall.models.engine import Engine
from freshrecall.streams.journal import entries as journal


def replay_journal(values):
    """An uninterrupted engine, the events that it learned, and how many repeats were left out.

    It tells repeats by remembering every offset, so it shares no logic with the workers' rule.
    """
    start, *entries = map(journal.decode, values)
    engine, seen, reached, learned, repeats = Engine(start.settings), set(), {}, [], 0
    for block in entries:
        if not isinstance(block, journal.Block) or any(s.after > reached.get(s.source, 0) for s in block.spans):
            continue
        reached |= {span.source: max(span.end, reached.get(span.source, 0)) for span in block.spans}
        places = zip(struct.iter_unpack("<H", block.span_numbers), struct.iter_unpack("<q", block.offsets), strict=True)
        for run in block.records:
            new = []
            for (number,), (offset,) in islice(places, len(run)):
                new.append((place := (block.spans[number].source, offset)) not in seen)
                seen.add(place)
            repeats += new.count(False)
            run = run.where(new)
            engine.learn(run)
            learned += zip(run.users, run.items, run.kinds, run.ts, run.ids, strict=True)
    return engine, learned, repeats


def check_promise(deployment, workers, sent):
    """`sent` is every event that was produced. Gives the number of repeats in the journal."""
    for worker in workers:
        worker.wait(900, lag=0)
    counts = [worker.status()["events"] for worker in workers]
    assert counts == [len(sent)] * len(workers), f"{len(sent):,} events were sent, and the workers learned {counts}"

    engine, learned, repeats = replay_journal(message.value() for message in deployment.read("journal"))
    expected = Counter((event["user"], event["item"], event["ts"]) for event in sent)
    assert Counter((user, item, ts) for user, item, _, ts, _ in learned) == expected
    for worker in workers:
        assert worker.get("/digest") == {"seq": engine.seq, "digest": engine.digest()}

    lists = deployment.lists()
    last_seq = {event[0]: seq for seq, event in enumerate(learned, 1)}
    assert lists.keys() == last_seq.keys()
    stale = {user: (lists[user]["seq"], seq) for user, seq in last_seq.items() if lists[user]["seq"] < seq}
    assert not stale, f"{len(stale)} users' last lists are older than their last events: {[*stale.items()][:5]}"
    return repeats
