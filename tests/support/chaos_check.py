"""The promise that a deployment must have kept, checked against a second reading of its journal."""

import struct
from collections import Counter, defaultdict

from freshrecall.models.engine import Engine
from freshrecall.models.records import Events
from freshrecall.state.storage.snapshots import read_snapshot
from freshrecall.streams.journal import entries as journal
from freshrecall.streams.journal.header import open_state
from tests.support.workers import wait_for


def first_engine(entries, folder):
    """The engine that an upgrade handed over, or else an empty one, and the offset from which it learns."""
    parts = {entry.writer: [] for entry in entries if isinstance(entry, journal.Upgrade)}
    for part in entries:
        if isinstance(part, journal.StatePart) and part.writer in parts:
            parts[part.writer].append(part.data)
            if part.last:
                (folder / "upgraded").write_bytes(b"".join(parts[part.writer]))
                header, arrays = open_state(read_snapshot(folder / "upgraded"))
                return Engine(header.settings, arrays), header.position
    return Engine(entries[0].settings), 0


def replay_journal(deployment, without):
    """An uninterrupted engine that never saw the users in `without`, its events, and how many repeats were left out.

    Each event comes with its number among all records. Repeats are told by remembering every offset, and rewinds are
    not read at all, so this shares no logic with the workers.
    """
    entries = [journal.decode(message.value()) for message in deployment.read("journal")]
    engine, first = first_engine(entries, deployment.folder)
    seen, reached, learned, repeats = set(), defaultdict(int), [], 0
    for position, block in enumerate(entries):
        if isinstance(block, journal.Configure):  # as after an upgrade, to the new defaults
            engine = Engine(block.settings, engine.arrays())
        if not isinstance(block, journal.Block) or any(span.after > reached[span.source] for span in block.spans):
            continue
        reached |= {span.source: max(span.end, reached[span.source]) for span in block.spans}
        places = zip(struct.iter_unpack("<H", block.span_numbers), struct.iter_unpack("<q", block.offsets), strict=True)
        for record in block.records:
            wanted, are_events = [], isinstance(record, Events)
            for event in zip(record.users, record.items, record.ts, strict=True) if are_events else [None]:
                (number,), (offset,) = next(places)
                new = (place := (block.spans[number].source, offset)) not in seen
                seen.add(place)
                repeats += not new
                wanted.append(new and not (event and event[0] in without))
                learned += [(event, len(seen))] * (are_events and wanted[-1])
            if position >= first and any(wanted):
                engine.learn(record.where(wanted)) if are_events else engine.change([record])
    return engine, learned, repeats


def check_promise(deployment, workers, sent, rewound=frozenset()):
    """`sent` is every event that was produced, less those of the `rewound` users. Gives the repeats in the journal."""
    for worker in workers:
        worker.wait(900, lag=0)
        if rewound:
            wait_for(lambda worker=worker: worker.wait()["events"] <= len(sent), "the last rewind to be taken up")
    counts = [worker.status()["events"] for worker in workers]
    assert counts == [len(sent)] * len(workers), f"{len(sent):,} events were sent, and the workers learned {counts}"

    engine, learned, repeats = replay_journal(deployment, rewound)
    expected = Counter((event["user"], event["item"], event["ts"]) for event in sent)
    assert Counter(event for event, _ in learned) == expected
    for worker in workers:
        assert worker.get("/digest") == {"seq": engine.seq, "digest": engine.digest()}

    last_seq = {user: seq for (user, _, _), seq in learned}

    def lists_without_bots():
        lists = {user: last for user, last in deployment.lists().items() if last}
        return lists.keys().isdisjoint(rewound) and lists

    lists = wait_for(lists_without_bots, "the rewound users' lists to go", 240, every=2)
    assert lists.keys() == last_seq.keys()
    stale = {user: (lists[user]["seq"], seq) for user, seq in last_seq.items() if lists[user]["seq"] < seq}
    assert not stale, f"{len(stale)} users' last lists are older than their last events: {[*stale.items()][:5]}"
    return repeats
