"""The releases' files hold all that an upgrade could lose, and the comparison notices when a part is lost."""

from collections import Counter

import pytest

from freshrecall.ops.notebook import Recommender
from tests.upgrade.shop import CATEGORIES, DELETED, EXPIRED, EXPIRING, GROWN, HIDDEN, RETRIES
from tests.upgrade.survey import TOP, WHOLE_SHELF, below_their_bounds, newcomers, survey_recommender

pytestmark = pytest.mark.slow


def test_the_grown_shop_is_past_the_youth_of_the_engine():
    records = GROWN.records(range(GROWN.rounds))
    positive = (record for record in records if record.get("kind") not in (None, "impression", "dislike"))
    assert len({(event["user"], event["item"]) for event in positive}) > 800_000  # a repeat does not age the engine


def test_the_release_dropped_retries_and_holds_every_kind_of_history(stored):
    shop, counts, histories = stored.shop, stored.survey["counts"], stored.survey["histories"]
    sent = Counter(record.get("type", "event") for record in shop.records(range(shop.rounds)))
    assert counts["seq"] == sent.total()
    assert counts["events"] == sent["event"] - RETRIES * shop.rounds == shop.events * shop.rounds
    kinds = Counter(kind for entries in histories.values() for _, kind, _ in entries or ())
    assert min(kinds["positive"], kinds["dislike"], kinds["impression"]) > 50
    assert all(histories[user] == [] for user in newcomers(shop.rounds))


def test_the_release_evicted_users_and_forgot_others(stored):
    shop, histories = stored.shop, stored.survey["histories"]
    first = {record["user"] for record in shop.traffic(0) if record["user"].startswith("u")}
    assert sum(histories[user] is None for user in first & histories.keys()) > 10
    assert sum(map(bool, histories.values())) > 200
    assert all(histories[f"guest{round}"] is None for round in range(shop.rounds))
    assert any(record.get("kind") for record in shop.traffic(shop.rounds - 1) if record["user"].startswith("guest"))


def test_the_release_evicted_items_and_withholds_withdrawn_ones(stored):
    shop, shelves = stored.shop, stored.survey["shelves"]
    assert all(0 < len(shelf) < WHOLE_SHELF for shelf in shelves.values())
    assert all(len(items) == TOP for lists in stored.survey["lists"].values() for items in lists)

    def offered(when):
        return {int(item[1:]) for n in range(CATEGORIES) for item in shelves[f'{{"category": "c{n}"}}{when}']}

    now, later = offered(""), offered(" after expiry")
    withdrawn = {number for fate in (HIDDEN, DELETED, EXPIRED) for number in shop.items_with(fate, shop.rounds)}
    busy = set(shop.busy_items(shop.rounds - 1))
    assert len(busy & withdrawn) > 30
    assert busy - now == busy & withdrawn
    assert now - later == now & set(shop.items_with(EXPIRING, shop.rounds)) != set()
    assert len(set(range(min(busy))) - withdrawn - now) > 400  # evicted


def groups_that_fail(stored, recommender):
    return below_their_bounds(stored.survey, survey_recommender(recommender, stored.shop, stored.shop.rounds))


def test_the_bound_fails_for_every_channel_that_lost_its_state_though_histories_and_features_stay(stored, tmp_path):
    Recommender.load(stored.snapshot, stored.shop.settings, channels=["trending"]).save(tmp_path / "snapshot")
    emptied = Recommender.load(tmp_path / "snapshot", stored.shop.settings)
    # Trending cannot be turned off, and content makes its vectors again from the features.
    assert groups_that_fail(stored, emptied) >= stored.survey["lists"].keys() - {"trending", "content"}


def test_the_bound_fails_for_a_model_that_kept_only_the_catalogue(stored):
    shop, recommender = stored.shop, Recommender(stored.shop.settings)
    recommender.learn(record for round in range(shop.rounds) for record in shop.catalogue(round))
    assert groups_that_fail(stored, recommender) >= stored.survey["lists"].keys() - {"supplied vectors"}


def test_the_bound_fails_for_a_model_that_lost_the_features_of_users(stored):
    recommender = Recommender.load(stored.snapshot)
    recommender.learn({"type": "user", "user": user, "features": {}} for user in newcomers(stored.shop.rounds))
    assert groups_that_fail(stored, recommender) == {"user features"}
