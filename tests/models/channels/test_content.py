from collections import Counter

import numpy as np
import pytest

from freshrecall.models.records import ItemRecord, Request
from freshrecall.ops.testing.engines import ask, differing_arrays, engine_with, events

WORDS = [f"word{n}" for n in range(400)]


def titled(count):
    random = np.random.default_rng(0)
    return {f"i{n}": set(random.choice(WORDS, 4, replace=False).tolist()) for n in range(count)}


@pytest.mark.parametrize("clicks", [0, 300])
def test_similar_items_share_words_before_any_click_and_while_the_blend_is_young(clicks):
    engine, titles, random = engine_with(), titled(3000), np.random.default_rng(1)
    engine.change([ItemRecord(item, {"title": " ".join(sorted(words))}) for item, words in titles.items()])
    for n in range(clicks):
        engine.learn(events((f"u{n // 5}", f"i{int(3000 * random.random() ** 3)}"), start=n * 1000))
    for item in list(titles)[100:130]:
        shared = {other: len(titles[item] & words) for other, words in titles.items() if other != item}
        answer = engine.similar(item, Request(k=10))
        assert [shared[other] for other in answer.items] == sorted(shared.values(), reverse=True)[:10]
        assert set(answer.because) == {item}


def test_an_item_is_found_by_its_new_features_and_not_by_its_old():
    engine = engine_with()
    engine.change([ItemRecord(item, {"colour": "red"}) for item in "ab"] + [ItemRecord("c", {"colour": "blue"})])
    engine.change([ItemRecord("b", {"colour": "blue"})])
    assert engine.similar("c", Request(k=1, channels=["content"])).sources == [("content",)]
    assert engine.similar("a", Request(k=1, channels=["content"])).sources == [("trending",)]


@pytest.mark.parametrize("width", [12, 384])
def test_supplied_vectors_keep_their_true_neighbours_and_cosines(width):
    random = np.random.default_rng(0)
    vectors = random.normal(size=(40, width))[random.integers(40, size=2000)] + random.normal(size=(2000, width))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    engine, overlaps = engine_with(), []
    engine.change([ItemRecord(str(n), {"embedding": vector.tolist()}) for n, vector in enumerate(vectors)])
    for n in range(40):
        answer = engine.similar(str(n), Request(k=10, channels=["content"]))
        found, cosines = list(map(int, answer.items)), vectors @ vectors[n]
        assert answer.scores == pytest.approx(cosines[found], abs=0.01)
        overlaps.append(len({*found} & {*np.argsort(-cosines)[1:11]}) / 10)
    assert np.mean(overlaps) > 0.95


@pytest.mark.parametrize("k", [5, 10, 50, 500])
def test_new_items_get_their_share_at_any_k(k):
    engine, random = engine_with(), np.random.default_rng(0)
    engine.change([ItemRecord(f"{kind}{n}", {"category": kind}) for kind in ("pot", "rug") for n in range(600)])
    rows = [(f"u{n // 12}", f"{('pot', 'rug')[n // 12 % 2]}{random.integers(600)}") for n in range(9600)]
    engine.learn(events(*rows))
    engine.change([ItemRecord(f"new{n}", {"category": "pot"}) for n in range(30)])
    users = range(0, 800, 2 if k < 50 else 40)
    shown = Counter(item[:3] for user in users for item in ask(engine, f"u{user}", k=k).items)
    assert shown["new"] >= 0.8 * 0.04 * k * len(users)
    assert ask(engine, "u0", k=k) == ask(engine, "u0", k=k)


def test_models_ignore_a_filter_only_feature_and_filters_use_it():
    engines = []
    for sellers in (("x", "y"), ("y", "x")):
        engines.append(engine := engine_with(filter_only=("seller", "stock")))
        features = [{"colour": f"c{n % 5}", "seller": sellers[n % 2], "stock": [0.5 + n] * 9} for n in range(40)]
        engine.change([ItemRecord(f"i{n}", one) for n, one in enumerate(features)])
        engine.learn(events(*((f"u{n // 4}", f"i{n * 7 % 40}") for n in range(200))))
    assert differing_arrays(*engines) == ["facets.cells", "items.described.cells"]
    assert sorted(ask(engines[0], "new", filter={"seller": "x"}).items) == sorted(f"i{n}" for n in range(0, 40, 2))
