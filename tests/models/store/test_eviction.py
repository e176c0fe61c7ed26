"""Which items go at the cap."""

from freshrecall.models.records import ItemRecord
from freshrecall.models.store.shared import TICK
from freshrecall.ops.testing.engines import START, ask, engine_with, events


def flood(engine, kind):
    engine.learn(events(*((f"crawler{n % 7}", f"junk{n}", kind) for n in range(6 * TICK)), start=START + 1000))


def test_barely_seen_ids_go_first_and_push_out_neither_the_catalogue_nor_what_people_clicked():
    engine = engine_with(max_items=400)
    engine.change([ItemRecord(f"listed{n}", {"category": "shoes"}) for n in range(200)])
    engine.change([ItemRecord("expired", expires=START), ItemRecord("bare")])
    engine.learn(
        events(*((f"u{n}", "liked") for n in range(3)), ("me", "listed0"), ("me", "listed1", "dislike"), gap=1)
    )
    for kind in ("impression", "click"):
        flood(engine, kind)
        assert all(map(engine.knows_item, ("expired", "bare", "liked")))
        offered = ask(engine, "me", k=1000, filter={"category": "shoes"}).items
        assert sorted(offered) == sorted(f"listed{n}" for n in range(2, 200))
    assert engine.stats().evicted_items > 10 * TICK


def test_expired_items_push_out_neither_a_hidden_flag_nor_the_live_catalogue():
    engine = engine_with(max_items=400)
    engine.learn(events(("u", "clicked")))
    engine.change([ItemRecord("banned", hidden=True), *(ItemRecord(f"live{n}", {"a": "b"}) for n in range(100))])
    engine.change([ItemRecord(f"old{n}", expires=START - 1) for n in range(3 * TICK)])
    engine.learn(events(("u", "banned")))
    assert sorted(ask(engine, "v", k=1000).items) == sorted(f"live{n}" for n in range(100))
