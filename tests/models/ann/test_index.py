import numpy as np

from freshrecall.models.ann.updates import remove_vectors, set_vector
from freshrecall.models.nn.embeddings import WIDTH
from freshrecall.models.records import ItemRecord, Request
from freshrecall.ops.testing.engines import ask, engine_with, shop_engine


def test_the_index_stays_whole_and_close_to_exact_through_moves_and_removals():
    engine, random, count = engine_with("mf", max_items=20_000), np.random.default_rng(0), 12_000
    engine.change([ItemRecord(f"i{n}") for n in range(count)])
    channel, centres = engine.channels["mf"], random.normal(size=(80, WIDTH))

    def place(rows):
        for row in rows:
            vector = centres[random.integers(80)] + 0.6 * random.normal(size=WIDTH)
            set_vector(channel.writer, row, vector.astype(np.float32))

    place(range(1, count + 1))
    remove_vectors(channel.writer, np.arange(1, 3001))
    place(range(3001, 6001))
    for _ in range(300):
        channel.tick()
    index, slots = channel.index, channel.index.places["slot"][3001 : count + 1]
    assert list(index.members[slots]) == list(range(3001, count + 1))
    assert index.sizes.sum() == index.meta["members"][0] == count - 3000
    queries = centres[:30] + 0.5 * random.normal(size=(30, WIDTH))
    overlaps = [len({*engine.search("mf", q, 50)[0]} & {*engine.search("mf", q, 50, exact=True)[0]}) for q in queries]
    assert np.mean(overlaps) / 50 >= 0.95


def test_a_vector_that_is_not_finite_never_enters():
    engine = engine_with("mf")
    engine.change([ItemRecord("i")])
    for bad in (np.nan, np.inf):
        set_vector(engine.channels["mf"].writer, 1, np.full(WIDTH, bad, np.float32))
    assert engine.changed_vectors("mf", 10).items == []


def test_only_changes_are_handed_over_and_scores_are_their_inner_products():
    engine, _ = shop_engine("two_tower")
    published = engine.changed_vectors("two_tower", 10_000)
    assert engine.changed_vectors("two_tower", 10_000).items == []
    answer = ask(engine, "shopper-1", channels=["two_tower"])
    vectors = published.vectors[[published.items.index(item) for item in answer.items]]
    assert np.allclose(vectors @ engine.query_vector("two_tower", Request(user="shopper-1")), answer.scores, atol=1e-4)
    engine.change([ItemRecord(answer.items[0], hidden=True)])
    assert engine.changed_vectors("two_tower", 10_000).removed == answer.items[:1]
    engine.change([ItemRecord(answer.items[0], hidden=False)])
    assert engine.changed_vectors("two_tower", 10_000).items == answer.items[:1]
