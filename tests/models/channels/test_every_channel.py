"""The checks that every channel passes, and what holds for the built-in ones besides."""

import numpy as np
import pytest

from freshrecall.models.channel_names import BUILT_IN
from freshrecall.models.channels.registry import channel_class
from freshrecall.models.records import RequestError
from freshrecall.models.settings import Profile
from freshrecall.ops.config.setting_keys import bare, fields_of
from freshrecall.ops.testing.channel_checks import CHECKS
from freshrecall.ops.testing.engines import (
    ask,
    differing_arrays,
    engine_with,
    events,
    feed,
    mixed_records,
    non_finite,
    shop_engine,
)
from freshrecall.state.tables.arrays import record
from freshrecall.state.tables.inventory import owner_of

AGAIN = Profile(repeat_after=0)
COUNTING = {"itemcf", "usercf", "content", "repeat", "trending"}  # these draw no random numbers


@pytest.fixture(scope="module", params=BUILT_IN)
def name(request):
    return request.param


@pytest.fixture(scope="module")
def engine(name):
    return shop_engine(name)[0]


@pytest.mark.parametrize("check", CHECKS)
def test_the_shared_checks(name, check):
    check(name)


def test_an_unknown_user_or_basket_gets_trending(name, engine):
    trending = ask(engine, "stranger", channels=["trending"])
    assert len(trending.items) == 50
    assert ask(engine, "stranger", channels=[name]) == trending
    assert set(ask(engine, "stranger").sources) == {("trending",)}
    assert ask(engine, items=["no such item"], channels=[name]).items == trending.items


def test_a_first_click_changes_the_list(name, engine):
    before = ask(engine, "newcomer", channels=[name], k=200).items
    engine.learn(events(("newcomer", before[-1])))
    assert (ask(engine, "newcomer", channels=[name]).items != before[:50]) or name in ("repeat", "trending")


def test_another_seed_changes_the_channels_own_arrays_only_if_it_draws_random_numbers(name):
    changed = differing_arrays(*(shop_engine(name, count=1200, seed=seed)[0] for seed in (0, 1)))
    assert (name in map(owner_of, changed)) == (name not in COUNTING)


def test_every_setting_is_documented_and_changes_what_the_channel_does(name):
    def outcome(**config):
        engine, shop = shop_engine("itemcf", name, count=700, items=600, users=15, channel_configs={name: config})
        feed(engine, mixed_records(0, 400))
        engine.learn(events(*((f"shopper-{n % 15}", item) for n, item in enumerate(shop.events(300).items)), gap=10**7))
        users = engine.user_ids()[:20]
        lists = [ask(engine, user, AGAIN, channels=channels, k=20) for user in users for channels in ([name], None)]
        return engine.digest(), lists

    usual = outcome()
    for key, field in fields_of(channel_class(name).config_type()).items():
        assert any(meta.description for meta in field.type.__metadata__), key
        others = [max(field.default // 400, 1)] if bare(field.type) is int else [field.default / 3, 0.1, 0.99]
        assert any(outcome(**{key: other}) != usual for other in others), key


def test_content_turned_on_later_finds_the_items_catalogued_before():
    engine, shop = shop_engine("itemcf", count=100)
    later = engine_with("itemcf", "content", saved=engine.arrays())
    assert len(later.changed_vectors("content", 1000).items) == len(list(shop.catalogue()))


def test_asking_for_a_channel_that_is_off_names_the_remedy():
    with pytest.raises(RequestError, match=r"'ffm' is not on.*--channels"):
        ask(engine_with("itemcf"), "u", channels=["ffm"])


def test_the_finiteness_check_sees_into_records():
    arrays = engine_with().arrays() | {"pairs": np.array([(1, np.inf)], record(item="i4", near="f4"))}
    arrays["trending.rows"]["counts"][0, 3] = np.nan
    assert non_finite(arrays) == ["trending.rows.counts", "pairs.near"]
