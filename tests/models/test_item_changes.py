"""Item records are applied in runs, and the state must be that of applying them one at a time."""

import random
from itertools import pairwise

import pytest

from freshrecall.models.channels.content.channel import Content
from freshrecall.models.channels.trending.channel import Trending
from freshrecall.models.records import ItemRecord
from freshrecall.models.store.descriptions import ITEM_BYTES
from freshrecall.models.store.shared import TICK
from freshrecall.ops.testing.engines import differing_arrays, engine_with
from freshrecall.state.jit.threads import threads

STAND_IN = "v0_01010101"  # text with the token of a supplied vector that begins with four positive numbers


def some_features(draw):
    """Most values have a holder or two, so their rows are released and reused all the time."""
    values = {
        "brand": f"b{draw.randrange(3)}",
        "rare": f"r{draw.randrange(40)}",
        "price": draw.choice([1, 1.0, True, draw.random()]),
        "tags": [f"t{draw.randrange(200)}" for _ in range(draw.choice([0, 2, 60]))],
        "v": draw.choice([STAND_IN, [draw.gauss(0.5, 1) for _ in range(8)]]),
        "text": "kayak " * draw.choice([1] * 30 + [ITEM_BYTES // 5]),
        "stock": draw.randrange(5),
    }
    return {name: value for name, value in values.items() if draw.random() < 0.4}


def some_record(draw, items):
    item, features = f"i{draw.randrange(items)}", some_features(draw)
    patch = {name: draw.choice([value, value, None]) for name, value in features.items()}
    flags = {"hidden": draw.random() < 0.3, "expires": draw.choice([None, 0, 5])}
    return ItemRecord(item, **draw.choice([{"features": features}, {"features": features}, {"patch": patch}, flags]))


@pytest.mark.parametrize("items", [12, 150, 3000])
def test_the_state_does_not_depend_on_cuts_or_threads(items, monkeypatch):
    monkeypatch.setattr(threads, "count", 3)
    draw = random.Random(items)
    records = [some_record(draw, items) for _ in range(TICK + 300)]
    engines = [engine_with(filter_only=("stock",), max_features=300) for _ in range(3)]
    cuts = [range(len(records)), [0], sorted({0, *draw.sample(range(len(records)), 60)})]
    for engine, starts in zip(engines, cuts, strict=True):
        for start, end in pairwise([*starts, len(records)]):
            engine.change(records[start:end])
    assert [differing_arrays(engines[0], other) for other in engines[1:]] == [[], []]


def test_a_token_that_a_later_item_makes_a_stand_in_still_counts_for_an_earlier_one():
    records = [ItemRecord("text", {"v": STAND_IN}), ItemRecord("vector", {"v": [0.123] * 8})]
    whole, cut = engine_with("content"), engine_with("content")
    whole.change(records)
    for record in records:
        cut.change([record])
    assert whole.item_vectors("content", ["text"])[0] == ["text"]
    assert differing_arrays(whole, cut) == []


def test_item_changed_is_called_for_each_record_and_finds_no_later_one(monkeypatch):
    calls = []

    def item_changed(self, item, features):
        calls.append((self.store.item_names[item], features.tokens, list(features.vectors), len(self.store.items)))

    monkeypatch.setattr(Trending, "item_changed", item_changed, raising=False)
    engine_with("trending").change(
        [
            ItemRecord("a", {"x": "y"}),
            ItemRecord("b", hidden=True),
            ItemRecord("c", {}),
            ItemRecord("a", patch={"x": "z"}),
        ]
    )
    assert calls == [("a", ["i:x=y"], [], 1), ("c", [], [], 3), ("a", ["i:x=z"], [], 3)]


def test_items_changed_gets_runs_of_distinct_items(monkeypatch):
    runs = []
    monkeypatch.setattr(Content, "items_changed", lambda _, changed: runs.append(changed.items.tolist()))
    engine_with("content").change([ItemRecord(item, {"x": 1}) for item in "abcad"])
    assert runs == [[1, 2, 3], [1, 4]]
