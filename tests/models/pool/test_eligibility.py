"""One rule for every channel and every path, checked against a plain model of it."""

from collections import Counter, defaultdict

import numpy as np
import pytest

from freshrecall.models.channel_names import CHANNEL_NAMES
from freshrecall.models.records import Forget, ItemRecord, Request
from freshrecall.models.settings import Profile
from freshrecall.ops.testing.engines import START, ask, engine_with, events, feed, mixed_records, shop_engine


class Rulebook:
    def __init__(self):
        self.items, self.users, self.ids = defaultdict(dict), defaultdict(lambda: defaultdict(dict)), set()

    def apply(self, record):
        if isinstance(record, ItemRecord):
            named = {name: getattr(record, name) for name in ("features", "hidden", "deleted", "expires")}
            self.items[record.item] |= {name: value for name, value in named.items() if value is not None}
        elif isinstance(record, Forget):
            self.users.pop(record.user, None)
        elif isinstance(record, tuple) and record[4] not in self.ids:
            user, item, kind, ts, key, _ = record
            self.ids |= {key} - {""}
            self.items[item] |= {}
            past, seconds = self.users[user], ts // 1000
            if kind == "dislike" and past["bought"].get(item, -1) > seconds:
                return
            if kind == "purchase" and seconds >= past["dislike"].get(item, (0, 0))[1]:
                past["dislike"].pop(item, None)
                past["bought"][item] = seconds
            log = past[kind if kind in ("impression", "dislike") else "positive"]
            times, last = log.get(item, (0, 0))
            log[item] = times + 1, max(last, seconds)
            if kind not in ("impression", "dislike"):
                past["impression"].pop(item, None)

    def category(self, item):
        return self.items[item].get("features", {}).get("category")

    def eligible(self, request, profile, now):
        past, barred = self.users[request.user], {*(request.exclude or ()), *(request.items or ())}
        barred |= {*past["dislike"]}
        wait = float("inf") if profile.repeat_after is None else profile.repeat_after
        had = {item: at for item, (_, at) in past["positive"].items()} | dict.fromkeys(
            request.history or (), now // 1000
        )
        if request.only_seen:
            barred |= self.items.keys() - had.keys()
        else:
            barred |= {item for item, at in had.items() if max(now // 1000 - at, 0) < wait}
        for item, (times, at) in past["impression"].items():
            if profile.rest_after and times >= profile.rest_after and now // 1000 - at < profile.rest_for:
                barred.add(item)
        return {
            item
            for item, row in self.items.items()
            if not (item in barred or row.get("hidden") or row.get("deleted") or 0 < row.get("expires", 0) <= now)
            and (not request.filter or self.category(item) in request.filter["category"])
        }


@pytest.mark.parametrize("seed", range(3))
def test_no_ineligible_item_is_offered_and_lists_are_as_full_as_they_can_be(seed):
    engine, rules, random = engine_with(*CHANNEL_NAMES), Rulebook(), np.random.default_rng(seed)
    records = mixed_records(seed, 2400, users=15, items=100)
    for start in range(0, len(records), 30):
        feed(engine, records[start : start + 30])
        for record in records[start : start + 30]:
            rules.apply(record)
        for channels in ([], *([name] for name in CHANNEL_NAMES), ["mf", "nfm", "content"]):
            profile = Profile(
                k=int(random.choice([1, 10, 60, 1000])),
                channels=tuple(channels),
                quotas={"fm": 4} if random.random() < 0.3 else {},
                repeat_after=random.choice([None, None, 0, 7200]),
                rest_after=random.choice([None, 1, 2]),
                rest_for=20_000,
                max_per_category=random.choice([None, None, 2]),
            )
            now, user = engine.stats().clock + int(random.integers(10**6)), f"u{random.integers(15) + start // 60}"
            some = [f"i{n}" for n in random.integers(0, 120, 4)]
            narrowed = {"exclude": some[2:], "filter": {"category": ["c1", "c4"]} if random.random() < 0.5 else None}
            asked = [Request(user=user, only_seen=only_seen, **narrowed) for only_seen in (False, True)]
            asked += [Request(items=some[:2], **narrowed), Request(history=some[:1], **narrowed)]
            paths = [
                (Request(user=user), engine.lists([user], profile, now)[0]),
                *zip(asked, engine.answer(asked, profile, now), strict=True),
                (Request(items=some[:1], **narrowed), engine.similar(some[0], Request(**narrowed), profile, now)),
            ]
            for request, answer in paths:
                eligible, most = rules.eligible(request, profile, now), profile.max_per_category or 10**6
                assert {*answer.items} <= eligible
                possible = sum(
                    n if c is None else min(n, most) for c, n in Counter(map(rules.category, eligible)).items()
                )
                assert len({*answer.items}) == len(answer.items) == min(profile.k, possible)
                assert all(n <= most for c, n in Counter(map(rules.category, answer.items)).items() if c)
                assert answer.scores == sorted(answer.scores, reverse=True)
        now = engine.stats().clock
        assert engine.withdrawn(now) == {*rules.items} - rules.eligible(Request(), Profile(), now)


def test_the_last_five_thousand_seen_items_are_left_out():
    engine = engine_with(max_items=20_000)
    engine.learn(events(*(("u", f"i{n}") for n in range(12_000)), gap=600_000))
    offered = ask(engine, "u", k=1000).items
    assert len(offered) == 1000
    assert max(int(item[1:]) for item in offered) < 7000


def test_a_filter_matches_any_member_all_names_and_numbers_however_written():
    engine, _ = shop_engine(items=3000, count=3000)
    engine.change(
        [ItemRecord("rare", {"tags": ["x", "y"], "size": 42.0, "sale": True}), ItemRecord("near", {"tags": "y"})]
    )
    assert ask(engine, "shopper-1", filter={"tags": "y", "size": "42", "sale": True}).items == ["rare"]
    assert {*ask(engine, "shopper-1", filter={"tags": ["y", "z"]}).items} == {"rare", "near"}
    by_vector = ask(engine, "shopper-1", filter={"tags": "y"}, exclude=["near"], channels=["two_tower"])
    assert (by_vector.items, by_vector.sources) == (["rare"], [("two_tower",)])
    engine.change([ItemRecord("near", {"tags": "w"}), ItemRecord("later", {"tags": "z"})])
    assert {*ask(engine, "shopper-1", filter={"tags": ["y", "z"]}).items} == {"rare", "later"}


def test_clicks_and_new_features_do_not_bring_a_withdrawn_item_back():
    engine = engine_with()
    engine.change([ItemRecord("a", hidden=True), ItemRecord("b", deleted=True), ItemRecord("c", expires=START)])
    engine.learn(events(*(("u", item) for item in "abc")))
    engine.change([ItemRecord(item, {"price": 1}) for item in "abc"])
    assert ask(engine, "v").items == []
    engine.change([ItemRecord("a", hidden=False), ItemRecord("b", deleted=False), ItemRecord("c", expires=0)])
    assert sorted(ask(engine, "v").items) == ["a", "b", "c"]


def test_a_limit_per_category_that_cannot_be_met_does_not_read_the_whole_catalogue():
    engine = engine_with("itemcf", max_items=50_000)
    engine.change([ItemRecord(f"i{n}", {"category": "rare" if n in (5000, 20_000) else "all"}) for n in range(20_001)])
    offered = ask(engine, "u", Profile(max_per_category=2)).items
    assert (len(offered), offered[-1]) == (3, "i5000")


def test_a_quota_gives_a_weak_channel_its_places():
    engine, _ = shop_engine(items=3000)
    counts = [
        sum("content" in sources for sources in ask(engine, "shopper-1", Profile(k=20, quotas=quotas)).sources)
        for quotas in ({}, {"content": 15})
    ]
    assert counts[0] < 15 <= counts[1]


def test_an_item_with_no_clicks_is_offered_to_users_who_like_similar_ones():
    engine, _ = shop_engine()
    kayak = {"category": "kayaks", "brand": "Otter", "title": "Touring sea kayak"}
    engine.change([ItemRecord(name, kayak) for name in ("old kayak", "new kayak")])
    engine.learn(events(("paddler", "old kayak"), start=engine.stats().clock))
    answer = ask(engine, "paddler")
    at = answer.items.index("new kayak")
    assert "content" in answer.sources[at]
    assert answer.because[at] == "old kayak"
    assert "new kayak" not in ask(engine, "stranger").items
