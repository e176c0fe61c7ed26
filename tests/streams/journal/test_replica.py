"""How a replica meets entries that are not plain blocks."""

import numpy as np
import pytest

from freshrecall.models.records import Events
from freshrecall.models.settings import ModelSettings
from freshrecall.streams.journal.differences import only_defaults_moved
from freshrecall.streams.journal.entries import Block, Configure, Read, Rewind, Skip, Span, Unreadable, Without
from freshrecall.streams.journal.header import Corrections, StateHeader
from freshrecall.streams.journal.replica import BadEntry, Replica


def replica_with(**corrections):
    return Replica(StateHeader(settings=ModelSettings(), corrections=Corrections(**corrections)))


def block(offset):
    click = Events([f"u{offset}"], ["i"], ["click"], [1], [""])
    return Block("w", 1, [Span("t:0", offset, offset + 1)], [click], b"\0\0", np.int64(offset).tobytes(), 1, False)


def journal(*entries):
    return [Read(position, entry, position) for position, entry in enumerate(entries)]


@pytest.mark.parametrize(
    "bad", [Unreadable("it is damaged"), Configure(ModelSettings(channel_configs={"itemcf": {"no_such_key": 1}}))]
)
def test_a_bad_entry_stops_a_replica_in_a_state_that_can_be_saved_unless_it_is_skipped(bad):
    reads, replica = journal(block(0), bad, block(1), Skip([1])), replica_with()
    with pytest.raises(BadEntry, match="`freshrecall skip 1`"):
        replica.apply(reads)
    assert (replica.position, replica.last_entry, replica.engine.seq) == (1, 0, 1)
    assert replica.capture()
    (forewarned := replica_with(skipped={1})).apply(reads)
    assert (forewarned.position, forewarned.engine.seq, forewarned.obstacle) == (4, 2, None)


def test_a_rewind_is_an_obstacle_unless_it_would_undo_an_earlier_one():
    unaware, aware = (Rewind("new", 0, 0, Without(), earlier) for earlier in ([], ["old"]))
    replica = replica_with(rewinds=["old"])
    replica.apply(journal(block(0), unaware, block(1), aware, block(2)))
    assert (replica.position, replica.engine.seq, replica.obstacle) == (3, 2, aware)


@pytest.mark.parametrize(
    ("inherited", "mine", "moves"),
    [
        (True, {}, True),
        (True, {"channels": ("itemcf", "two_tower", "content", "trending")}, True),
        (True, {"channels": ("itemcf",)}, False),
        (True, {"seed": 1}, False),
        (False, {}, False),
    ],
)
def test_only_an_earlier_releases_defaults_move_to_todays_unasked(inherited, mine, moves):
    old = ModelSettings(channels=("trending", "itemcf", "two_tower", "content"), subsample=1e-3, inherited=inherited)
    assert only_defaults_moved(old, ModelSettings(**mine)) == moves
