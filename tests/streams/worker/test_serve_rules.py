"""Pushed lists follow their profile's filter, and merges."""

from tests.support.workers import START_SECONDS, wait_for

SETTINGS = """
[profiles.default]
filter = { stock = { "$gt" = 0 } }

[profiles.near]
filter = { regions = { "$user" = "region" }, added = { "$gte" = 2026-01-01 } }
"""


def test_a_pushed_list_is_replaced_when_one_of_its_items_stops_passing_and_no_other_is(deployment, tmp_path):
    def patch(item, **features):
        deployment.send([{"item": item, "patch": features}], "catalog", "item")

    def settles(role="candidates", **wanted):
        def held():
            lists = deployment.lists(role)
            return {user: lists.get(user) and "".join(sorted(lists[user]["items"])) for user in wanted}

        wait_for(lambda: held() == wanted, f"{wanted} on {role}", every=0.3)

    (tmp_path / "rules.toml").write_text(SETTINGS)
    worker = deployment.serve("--config", tmp_path / "rules.toml")
    features = {"stock": 5, "regions": ["N", "S"], "added": "2026-02-01"}
    deployment.send([{"item": item, "features": features} for item in "abc"], "catalog", "item")
    worker.wait(items=3, lag=0)
    deployment.send([{"type": "user", "user": user, "features": {"region": "N"}} for user in ("ann", "bob")])
    deployment.send([{"user": "ann", "item": "a"}, {"user": "bob", "item": "b"}])
    settles(ann="bc", bob="ac")
    settles("candidates.near", ann="bc", bob="ac")

    replaced = worker.wait(events=2, lag=0)["replaced_lists"]
    patch("c", stock=4), patch("a", stock=0)
    settles(ann="bc", bob="c")
    assert worker.wait(lag=0)["replaced_lists"] == replaced + 1
    patch("c", regions=["S"])
    settles("candidates.near", ann="b", bob="a")
    deployment.send([{"type": "user", "user": "ann", "patch": {"region": "S"}}])
    settles("candidates.near", ann="bc", bob="a")

    assert worker.stop() == 0
    patch("b", stock=0)
    worker.start().wait(START_SECONDS)
    settles(ann="c", bob="c")

    deployment.send([{"type": "merge", "from": "ann", "user": "bob"}], key="from")
    settles("candidates.near", ann=None, bob="")
    deployment.send([{"user": "ann", "item": "a"}])
    settles(ann="c")
    deployment.send([{"type": "forget", "user": "bob"}])
    settles(ann=None, bob=None)
