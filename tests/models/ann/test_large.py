"""An index with enough cells to use its upper level."""

import numpy as np
from numba import njit

from freshrecall.models.ann.index import BLOCK, CELL, FIRST_CELL, FLAT_CELLS, HUBS
from freshrecall.models.ann.updates import remove_vectors, set_vector
from freshrecall.models.ann.upkeep import keep_up
from freshrecall.models.engine import Engine
from freshrecall.models.nn.embeddings import WIDTH
from freshrecall.models.records import ItemRecord, Request
from freshrecall.models.store.shared import OFFERED
from freshrecall.ops.demo.simulator import Shop
from freshrecall.ops.testing.engines import engine_with


@njit(_nrt=False)
def set_vectors(writer, items, vectors):
    for item in items:
        set_vector(writer, item, vectors[item])


def unit(vectors):
    return (vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)).astype(np.float32)


def scattered(random, count):
    return unit(random.standard_normal((count + 1, WIDTH), np.float32))


def once_large(channel):
    """An engine whose index is as one that was large before its items went."""
    engine = engine_with(channel, max_items=400_000)
    index, cells = engine.channels[channel].index, FLAT_CELLS + 1
    index.meta["cells"] = cells
    np.add.at(index.empties, np.arange(FIRST_CELL, cells) // BLOCK, 1)
    return engine


def filled(engine, vectors):
    rows = engine.store.add_items([f"i{n}" for n in range(1, len(vectors))]).astype(np.int32)
    engine.store.tables.status[rows] = OFFERED
    set_vectors(engine.channels["mf"].writer, rows, vectors)
    return engine.channels["mf"].writer, rows


def test_both_levels_stay_whole_and_close_to_exact_through_moves_and_removals():
    engine, random, count = engine_with("mf", max_items=500_000), np.random.default_rng(0), 450_000
    vectors = unit(scattered(random, 500)[random.integers(500, size=count + 1)] + 0.4 * scattered(random, count))
    writer, rows = filled(engine, vectors)
    vectors = vectors[::-1].copy()
    set_vectors(writer, rows[:50_000], vectors)
    remove_vectors(writer, np.arange(1, 20_001))
    keep_up(writer, lambda items: None, 5000)
    assert writer.ivf.meta["cells"][0] > FLAT_CELLS
    for level, held in ((writer.ivf, rows[20_000:]), (writer.groups, np.flatnonzero(writer.ivf.sizes))):
        assert np.array_equal(level.members[level.places["slot"][held]], held)
        assert level.sizes.sum() == level.meta["members"][0] == len(held)
        assert level.empties.sum() == np.count_nonzero(level.sizes[FIRST_CELL : level.meta["cells"][0]] == 0)
    found = [[engine.search("mf", query, 10, exact)[0] for exact in (False, True)] for query in vectors[:20]]
    assert all(len(set(near)) == 10 for near, _ in found)
    assert np.mean([len({*near} & {*exact}) for near, exact in found]) / 10 >= 0.9


def test_cells_whose_members_jump_are_refreshed_long_before_their_turn():
    random = np.random.default_rng(0)
    writer, rows = filled(once_large("mf"), scattered(random, 5000))
    vectors, cell = scattered(random, 5000), np.flatnonzero(writer.ivf.sizes)[-1]
    members = writer.ivf.members[cell * CELL : cell * CELL + writer.ivf.sizes[cell]].copy()
    set_vectors(writer, members[:8], vectors)
    keep_up(writer, lambda items: set_vectors(writer, items, vectors), 1)
    refreshed = rows[(writer.ivf.vectors[rows] == vectors[rows]).all(1)]
    assert np.isin(members, refreshed).all()
    assert len(refreshed) <= 2 * CELL


def test_busy_items_whose_rows_share_a_remainder_are_all_hubs_and_are_found_once():
    engine, random = once_large("mf"), np.random.default_rng(0)
    writer, rows = filled(engine, scattered(random, 5000))
    busy = rows[: 4 * HUBS : HUBS].copy()
    for _ in range(40):
        set_vectors(writer, busy, scattered(random, busy.max()))
    assert set(writer.ivf.hubs["item"].tolist()) == {0, *busy.tolist()}
    for query in scattered(random, 200):
        found = engine.search("mf", query, 10)[0]
        assert len(set(found)) == 10
    remove_vectors(writer, busy.astype(np.int64))
    assert not writer.ivf.hubs["item"].any()


def test_content_finds_a_match_that_the_postings_have_lost():
    engine, features = once_large("content"), {"a": "x", "b": "y"}
    engine.change([ItemRecord("twin", features), ItemRecord("seed", features)])
    engine.change([ItemRecord(f"{name}{n}", {name: features[name], "c": n % 9}) for name in "ab" for n in range(300)])
    assert "twin" in engine.answer([Request(items=["seed"], k=5)])[0].items


def test_a_restart_changes_nothing_that_follows():
    engine, shop = once_large("two_tower"), Shop(3000, 500)
    engine.change(list(shop.catalogue()))
    engine.learn(shop.events(2500))
    reopened, later = Engine(engine.settings, engine.arrays()), shop.events(2500)
    engine.learn(later)
    reopened.learn(later[:700])
    reopened.learn(later[700:])
    assert reopened.digest() == engine.digest()
