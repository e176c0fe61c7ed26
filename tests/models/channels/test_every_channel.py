"""The suite that every channel passes."""

import numpy as np
import pytest

from freshrecall.models.records import ItemRecord, Request, RequestError, UserRecord
from freshrecall.models.settings import CHANNEL_NAMES
from tests.support.engines import ask, engine_with, events, shop_engine

RESCORERS = ("nfm", "ncf")


@pytest.fixture(scope="module", params=CHANNEL_NAMES)
def trained(request):
    return request.param, *shop_engine(request.param)


def test_an_empty_engine_gives_an_empty_list(trained):
    name = trained[0]
    assert ask(engine_with(name), "anybody", channels=[name]).items == []


def test_an_unknown_user_or_basket_gets_trending(trained):
    name, engine, _ = trained
    trending = ask(engine, "stranger", channels=["trending"])
    assert len(trending.items) == 50
    assert ask(engine, "stranger", channels=[name]) == ask(engine, "stranger") == trending
    assert ask(engine, items=["no such item"], channels=[name]).items == trending.items


def test_a_user_with_no_history_gets_a_full_list(trained):
    name, engine, shop = trained
    engine.change([UserRecord("profile only", {"country": "A"})])
    engine.learn(events(("shown only", next(shop.catalogue()).item, "impression")))
    for user in ("profile only", "shown only"):
        assert len(ask(engine, user, channels=[name]).items) == 50


def test_a_list_is_unseen_distinct_ordered_and_from_the_channel(trained):
    name, engine, _ = trained
    answer = ask(engine, "shopper-7", channels=[name], k=30)
    assert len(set(answer.items)) == len(answer.sources) == len(answer.because) == 30
    assert not {entry.item for entry in engine.history("shopper-7", 5000) if entry.kind == "positive"} & {*answer.items}
    assert answer.scores == sorted(answer.scores, reverse=True)
    assert answer.scores[0] > answer.scores[-1]
    assert answer.sources[0] == ("trending" if name in RESCORERS else name,)


def test_a_first_click_changes_the_list(trained):
    name, engine, _ = trained
    before = ask(engine, "newcomer", channels=[name], k=200).items
    engine.learn(events(("newcomer", before[-1])))
    assert (ask(engine, "newcomer", channels=[name]).items != before[:50]) or name == "trending"


def test_reads_create_no_state(trained):
    name, engine, _ = trained
    digest = engine.digest()
    engine.lists(["shopper-1", "never seen"])
    ask(engine, "never seen", items=["nor this"], exclude=["nor that"], filter={"no such": "value"}, channels=[name])
    engine.similar("nor this")
    if name in engine.vector_channels:
        engine.search(name, engine.query_vector(name, Request(user="never seen")), 5)
    assert engine.digest() == digest


def test_a_reloaded_engine_goes_on_identically(trained):
    name, engine, shop = trained
    copy, more = engine_with(name, saved=engine.arrays()), shop.events(1500)
    for one in (engine, copy):
        one.learn(more)
    assert copy.digest() == engine.digest()
    assert ask(copy, "shopper-2", channels=[name]) == ask(engine, "shopper-2", channels=[name])


def test_two_runs_agree_and_another_seed_differs(trained):
    first, second, other = (shop_engine(trained[0], count=1200, seed=seed)[0].digest() for seed in (0, 0, 1))
    assert first == second != other


def test_no_feature_value_produces_a_nan(trained):
    name = trained[0]
    engine, values = (
        engine_with(name),
        [0, -0.0, 1e308, -1e308, 5e-324, 2**63 - 1, "", "x" * 5000, [], [1e308] * 9, [0.0] * 9, True],
    )
    engine.change([ItemRecord(f"i{n}", {"f": value, f"new {n}": value}) for n, value in enumerate(values)])
    engine.change([UserRecord(f"u{n}", {"f": value}) for n, value in enumerate(values)])
    engine.learn(events(*((f"u{n % 50}", f"i{n * n % 31}") for n in range(1500))))
    floats = [array for array in engine.arrays().values() if array.dtype.kind == "f"]
    assert all(np.isfinite(array).all() for array in floats)
    assert np.isfinite([*ask(engine, "u1", channels=[name]).scores, *ask(engine, "u1").scores]).all()


def test_a_channel_can_be_added_and_removed_without_losing_the_rest(trained):
    name = trained[0]
    engine, shop = shop_engine("itemcf", "content", count=2000)
    before = ask(engine, "shopper-1", channels=["itemcf"])
    grown = engine_with("itemcf", "content", name, saved=engine.arrays())
    assert ask(grown, "shopper-1", channels=["itemcf"]) == before
    assert len({*ask(grown, "shopper-1").items} & {*ask(engine, "shopper-1").items}) >= 40
    grown.learn(shop.events(1500))
    assert len(ask(grown, "shopper-1", channels=[name]).items) == 50
    assert len(ask(engine_with(name, saved=grown.arrays()), "shopper-1").items) == 50


def test_content_turned_on_later_finds_the_items_catalogued_before():
    engine, shop = shop_engine("itemcf", count=100)
    later = engine_with("itemcf", "content", saved=engine.arrays())
    assert len(later.changed_vectors("content", 1000).items) == len(list(shop.catalogue()))


def test_asking_for_a_channel_that_is_off_names_the_remedy():
    with pytest.raises(RequestError, match=r"'ffm' is not on.*--channels"):
        ask(engine_with("itemcf"), "u", channels=["ffm"])
