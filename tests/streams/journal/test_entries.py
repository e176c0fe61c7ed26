from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from freshrecall.models.records import Events, Forget, ItemRecord, UserRecord
from freshrecall.state.errors import FreshrecallError
from freshrecall.state.storage.saved import FORMAT_VERSION
from freshrecall.streams.journal import entries as journal
from freshrecall.streams.journal.entries import Block, Configure, Span, Start, take_new
from freshrecall.streams.journal.header import open_state
from tests.support.stored import stored_engine

SAMPLES = Path(__file__).parent / "format-1"
# Two sources, whose missing offsets stand for refused records and transaction markers.
OFFSETS = {"a:0": [0, 1, 2, 5, 6, 7, 8, 11, 12], "a:1": [2, 3, 4, 9, 10, 12]}
END = 14


def block_of(ranges):
    spans = [Span(source, *bounds) for source, bounds in ranges.items()]
    places = sorted((n, number) for number, s in enumerate(spans) for n in OFFSETS[s.source] if s.after <= n < s.end)
    records = []
    for offset, number in places:
        name = f"{spans[number].source}@{offset}"
        if offset % 5 == 0:
            records.append(Forget(name))
        elif records and isinstance(records[-1], Events):
            run = records[-1]
            records[-1] = Events(
                [*run.users, name], [*run.items, name], [*run.kinds, "click"], [*run.ts, 1], [*run.ids, ""]
            )
        else:
            records.append(Events([name], [name], ["click"], [1], [""]))
    numbers, offsets = np.array([number for _, number in places], "<u2"), np.array([n for n, _ in places], "<i8")
    return Block("w", 1, spans, records, numbers.tobytes(), offsets.tobytes(), 0, False)


bounds = st.lists(st.integers(0, END), min_size=2, max_size=2).map(sorted)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(st.dictionaries(st.sampled_from(sorted(OFFSETS)), bounds, min_size=1), max_size=12))
def test_blocks_that_repeat_overlap_or_follow_a_lost_one_apply_each_record_once_in_order(history):
    applied, names = {}, []
    for ranges in [*history, dict.fromkeys(OFFSETS, (0, END))]:
        for record in take_new(journal.decode(journal.encode(block_of(ranges))), applied):
            assert isinstance(record, Forget) or record.users == record.items
            names += [record.user] if isinstance(record, Forget) else record.users
    for source, offsets in OFFSETS.items():
        assert [name for name in names if name.startswith(source)] == [f"{source}@{n}" for n in offsets]
    assert applied == dict.fromkeys(OFFSETS, END)


def test_the_stored_journal_of_format_1_is_still_read():
    start, block, configure = (journal.decode((SAMPLES / f"journal-{n}.bin").read_bytes()) for n in range(3))
    assert isinstance(start, Start)
    assert start.model == 1
    assert (start.settings.channels, start.seq, start.digest, start.offsets) == (("itemcf",), 7, "ab12", {"t:0": 4})
    assert (block.writer, block.number, block.arrived, block.backlog) == ("w1", 3, 1767225600000, True)
    applied = dict(start.offsets)
    assert take_new(block, applied) == [
        Events(["ü2"], ["007"], ["purchase"], [1767225600001], ["e2"]),
        ItemRecord("i9", {"category": ["shoes"], "price": 59.5}, hidden=True, expires=1767225700000),
        UserRecord("u1", {"country": "NL"}),
        Forget("u1"),
    ]
    assert applied == {"t:0": 7, "c:0": 2}
    assert isinstance(configure, Configure)
    assert configure.settings.channels == ("itemcf", "mf")
    for entry in (start, block, configure):
        assert journal.encode(entry)[:4] == b"FRJ" + bytes([FORMAT_VERSION])
        assert journal.decode(journal.encode(entry)) == entry


def test_the_stored_header_of_format_1_is_still_read(tmp_path):
    saved = stored_engine(tmp_path)
    saved.header = (SAMPLES / "header.bin").read_bytes()
    header, _ = open_state(saved)
    assert (header.settings.channels, header.journal, header.position) == (("itemcf",), "j", 12)
    assert (header.model, header.offsets) == (1, {"t:0": 7})


def test_a_later_format_is_refused_by_name():
    with pytest.raises(FreshrecallError, match=f"format {FORMAT_VERSION + 1}"):
        journal.decode(b"FRJ" + bytes([FORMAT_VERSION + 1]) + b"anything")


@pytest.mark.parametrize("value", [None, b"", b"FRJ", b'{"user": "u1", "item": "i1"}'])
def test_a_message_that_no_worker_wrote_is_no_entry(value):
    assert journal.decode(value) is None
