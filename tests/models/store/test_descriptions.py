import numpy as np
import pytest

from freshrecall.models.records import ItemRecord, UserRecord
from freshrecall.models.store.descriptions import ITEM_BYTES
from freshrecall.ops.testing.engines import ask, engine_with


def test_a_patch_leaves_what_a_whole_record_would():
    patched, whole = engine_with(), engine_with()
    before = {"brand": "x", "price": 5, "sale": True, "size.eu": 42, "size.us": 9, "sizes": "all"}
    patched.change([ItemRecord("a", before), ItemRecord("a", patch={"price": 9, "sale": None, "size": None})])
    whole.change([ItemRecord("a", before), ItemRecord("a", after := {"brand": "x", "price": 9, "sizes": "all"})])
    assert patched.item("a").features == after
    assert patched.digest() == whole.digest()


def test_a_patch_keeps_an_embedding_and_a_users_other_features():
    engine, vectors = engine_with(), np.random.default_rng(0).normal(size=(40, 384))
    engine.change([ItemRecord(str(n), {"v": vector.tolist(), "region": n % 2}) for n, vector in enumerate(vectors)])
    before = engine.similar("0").items
    engine.change([ItemRecord(str(n), patch={"region": n % 2}) for n in range(40)])
    assert engine.similar("0").items[:10] == before[:10]
    assert engine.item("0").features["v"] == pytest.approx(vectors[0].tolist(), abs=0.01)
    engine.change([UserRecord("me", {"region": 1}), UserRecord("me", patch={"age": 30})])
    assert len(ask(engine, "me", filter={"region": {"$user": "region"}}).items) == 20


def test_a_feature_that_is_too_long_to_keep_outlives_a_patch_for_filters_and_models():
    engine, text = engine_with(), "kayak " * ITEM_BYTES
    engine.change([ItemRecord("a", {"text": text, "price": 5}), ItemRecord("b", {"text": "kayak paddle"})])
    engine.change([ItemRecord("a", patch={"price": 9}), ItemRecord("c", {"price": 5})])
    assert (engine.item("a").features, engine.item("a").whole) == ({"price": 9}, False)
    assert ask(engine, "u", filter={"text": text, "price": {"$gt": 6}}).items == ["a"]
    assert ask(engine, "u", filter={"price": 5}).items == ["c"]
    assert engine.similar("b").items[0] == "a"
