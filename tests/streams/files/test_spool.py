import random

from freshrecall.models.records import Forget, ItemRecord, Request
from freshrecall.streams.files import spool
from freshrecall.streams.files.tables import CHUNK_ROWS
from tests.streams.files.samples import FIRST, lines


def test_records_with_no_time_stay_behind_the_events_above_them_and_nothing_crosses_a_request(read):
    def click(item, ts):
        return {"user": "u", "item": item, "ts": ts}

    stream = [
        {"type": "item", "item": "a", "hidden": False},
        *(click("c", 3), click("a", 1), {"type": "forget", "user": "u"}, click("d", 3), click("e", None)),
        {"type": "request", "id": "r", "user": "u", "ts": 99},
        *(click("g", 2), click("f", 1)),
    ]
    order = [record[1] if isinstance(record, tuple) else type(record) for record in read(lines(stream))[0]]
    assert order == [ItemRecord, "a", "c", Forget, "d", "e", Request, "f", "g"]
    kept = [record[1] for record in read(lines(stream), keep_order=True)[0] if isinstance(record, tuple)]
    assert kept == ["c", "a", "d", "e", "g", "f"]


def test_a_shuffled_log_that_spills_to_disk_is_sorted_stably(read, monkeypatch):
    monkeypatch.setattr(spool, "IN_MEMORY_BYTES", 1000)
    draw = random.Random(0)
    events = [(f"u{n % 7}", str(n), "click", FIRST + draw.randrange(500)) for n in range(3 * CHUNK_ROWS)]
    records, _ = read("user,item,kind,ts\n" + "".join(",".join(map(str, event)) + "\n" for event in events))
    assert records == sorted(events, key=lambda event: event[3])
