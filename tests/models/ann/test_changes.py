from freshrecall.models.records import ItemRecord
from freshrecall.ops.testing.engines import engine_with


def stocked(**expires):
    engine = engine_with("content")
    engine.change([ItemRecord(name, {"name": name}, expires=ms) for name, ms in expires.items()])
    return engine


def taken(engine, now, limit=10):
    changes = engine.changed_vectors("content", limit, now)
    return changes.items, changes.removed


def test_each_expiry_is_noticed_once_and_follows_the_newest_record():
    engine = stocked(early=100, late=200, extended=100, lasting=None)
    assert taken(engine, 99) == (["early", "late", "extended", "lasting"], [])
    engine.change([ItemRecord("extended", expires=300)])
    assert taken(engine, 99) == (["extended"], [])
    assert taken(engine, 100) == ([], ["early"])
    assert taken(engine, 199) == ([], [])
    assert taken(engine, 300) == ([], ["late", "extended"])
    engine.change([ItemRecord("early", expires=400)])
    assert taken(engine, 301) == (["early"], [])


def test_an_item_that_keeps_changing_does_not_keep_others_waiting():
    engine, turns = stocked(a=None, b=None, c=None), []
    for _ in range(4):
        turns += taken(engine, 0, limit=1)[0]
        engine.change([ItemRecord("a")] * 2)
    assert turns == ["a", "b", "c", "a"]
