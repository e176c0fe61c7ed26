from collections import Counter, defaultdict

import pytest

from freshrecall.ops.demo.simulator import Shop
from freshrecall.state.errors import FreshrecallError


def test_the_stream_depends_on_the_seed_and_not_on_how_it_is_cut():
    whole, shop = Shop(seed=1).events(20_000), Shop(seed=1)
    parts = [shop.events(count) for count in (1, 0, 8191, 5, 11_803)]
    for column in ("users", "items", "kinds", "ts"):
        assert [value for part in parts for value in getattr(part, column)] == getattr(whole, column)
    assert whole.ts == sorted(whole.ts)
    assert Shop(seed=2).events(100).items != whole.items[:100]


def test_every_clicked_item_was_announced_and_newcomers_keep_arriving():
    shop = Shop(601, 500, new_items=0.01, new_users=0.02)
    first = {record.item for record in shop.catalogue()}
    events = shop.events(50_000)
    new = {record.item for record in shop.arrivals()}
    assert len(first) == 601
    assert not first & new
    assert set(events.items) <= first | new
    assert len(set(events.items) & new) > 300
    assert len(set(events.users)) > 1000
    assert shop.arrivals() == []


def test_traffic_is_skewed_and_a_shoppers_clicks_belong_together():
    shop = Shop(10_000, 20_000, new_items=0)
    category = {record.item: record.features["category"] for record in shop.catalogue()}
    events = shop.events(100_000)
    assert sum(count for _, count in Counter(events.items).most_common(100)) > 10_000  # 1% of the items
    last, same = defaultdict(str), 0
    for user, item in zip(events.users, events.items, strict=True):
        same += last[user] == category[item]
        last[user] = category[item]
    assert same > 50_000  # by chance it would be a twelfth


def test_a_shop_too_small_for_one_shelf_is_refused():
    with pytest.raises(FreshrecallError, match="60 to 100,000,000 items"):
        Shop(items=5)
