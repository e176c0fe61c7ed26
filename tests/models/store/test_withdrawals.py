from freshrecall.models.records import ItemRecord
from freshrecall.models.store.shared import TICK
from freshrecall.models.store.withdrawals import Moment, withdrawn
from freshrecall.ops.testing.engines import engine_with


def test_only_what_was_withdrawn_since_a_moment_is_found_in_any_steps():
    engine = engine_with("repeat")
    old = [ItemRecord("old", hidden=True), ItemRecord("again", deleted=True), ItemRecord("long expired", expires=5)]
    engine.change([*old, ItemRecord("expires", expires=15), ItemRecord("later", expires=99)])
    engine.change([ItemRecord(f"live{n}") for n in range(TICK)])
    since = Moment(engine.store.tick, 10)
    engine.change(
        [ItemRecord("again", deleted=False), ItemRecord("again", hidden=True), ItemRecord("new", hidden=True)]
    )
    steps = [withdrawn(engine.store, 20, since, slice(start, start + 3)) for start in range(0, 2 * TICK, 3)]
    assert set().union(*steps) == {"again", "expires", "new"}
    assert engine.withdrawn(20) == {"again", "expires", "new", "old", "long expired"}
