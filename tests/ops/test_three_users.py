"""Each kind of user does their job on Apache Kafka, with the very commands and settings that the docs show."""

import json
import signal
from functools import partial
from pathlib import Path

import pytest

from freshrecall.models.kinds import NOT_POSITIVE
from tests.support.examples import code_blocks, run_script, values
from tests.support.http_calls import call
from tests.support.workers import START_SECONDS, wait_for

DOCS = Path(__file__).parents[2] / "docs"


def blocks(page, heading, language):
    """The code blocks in one section of a page."""
    return code_blocks(DOCS / page, language, heading)


@pytest.fixture
def shell(deployment, tmp_path):
    return partial(run_script, deployment, tmp_path)


def history(worker, user):
    return [entry["item"] for entry in worker.get(f"/users/{user}/history")["history"]]


def test_a_producer_sends_by_kafka_http_and_file_and_keeps_their_own_field_names(deployment, shell, tmp_path):
    (tmp_path / "segment.toml").write_text(*blocks("producers.md", "Keep your own field names", "toml"))
    (tmp_path / "history.csv").write_text("user_id,item_id,timestamp\n007,i1,2024-01-02\n007,i2,2024-01-01\n")
    (tmp_path / "catalogue.csv").write_text("item_id,category\ni1,shoes\ni2,hats\ni3,hats\n")
    worker = deployment.serve("--config", tmp_path / "segment.toml")

    shell(*blocks("producers.md", "Producers", "sh"))
    worker.wait(events=4, lag=0)
    assert set(history(worker, "u1")) == {"i4", "i9"}
    assert history(worker, "007") == ["i1", "i2"]
    assert worker.get("/candidates/007?filter.category=hats")["items"] == ["i3"]

    for _ in ("a first try", "a retry"):
        answer = shell(*blocks("http.md", "Sending events", "sh"))
        assert values(answer.replace("properties.sku", "item")) == values(*blocks("http.md", "Sending events", "json"))
    (track,) = blocks("producers.md", "Keep your own field names", "json")
    assert call(worker, "/events", track.encode()).status == 200
    worker.wait(events=6, lag=0)
    assert history(worker, "ann") == ["boot-9"]
    assert deployment.lists()["17"]["items"]

    assert call(worker, "/events", blocks("producers.md", "Records", "json")[0].encode()).status == 200
    worker.wait(events=9, lag=0)
    assert deployment.lists()["u1"] is None
    assert "i9" not in worker.get("/candidates/ann")["items"]


def test_a_ranker_gets_lists_by_topic_http_request_and_profile(deployment, shell, tmp_path):
    (tmp_path / "profiles.toml").write_text(*blocks("rankers.md", "Profiles", "toml"))
    worker = deployment.serve("--config", tmp_path / "profiles.toml")
    shell("freshrecall simulate --events 3000 --rate 100000 --items 1000 --users 100")
    worker.wait(events=3000, lag=0)
    seen = {
        entry["item"]
        for entry in worker.get("/users/shopper-0/history?limit=5000")["history"]
        if entry["kind"] not in NOT_POSITIVE
    }
    features = {
        record["item"]: record["features"] for record in (json.loads(m.value()) for m in deployment.read("catalog"))
    }

    (first,) = values(shell(*blocks("rankers.md", "The candidates topic", "sh")))
    assert first.keys() == values(*blocks("rankers.md", "A list", "json"))[0].keys()
    pushed = deployment.lists()["shopper-0"]
    assert len(pushed["items"]) == 100
    assert seen
    assert not seen & set(pushed["items"])

    plain, red, again, both, basket, similar = values(shell("".join(blocks("rankers.md", "Over HTTP", "sh"))))
    assert [len(answer["items"]) for answer in (plain, red, *both, basket, similar)] == [5] * 6
    assert {features[item]["colour"] for item in red["items"]} == {"red"}
    assert set() < set(again["items"]) <= seen
    assert [answer["user"] for answer in (*both, basket)] == ["shopper-0", "shopper-1", None]
    assert history(worker, "shopper-0")[0] not in basket["items"] + similar["items"]

    (reply,) = values(shell(*blocks("rankers.md", "Requests on Kafka", "sh")))
    assert (reply["request"], len(reply["items"])) == ("r1", 5)
    for answer in (plain, reply):  # scores follow the clock, so each is held to a request for its own moment
        again = call(worker, "/candidates", {"user": "shopper-0", "k": 5, "ts": answer["ts"]}).json
        assert (answer["items"], answer["scores"]) == (again["items"], again["scores"])

    asked, first_pushed = values(shell(*blocks("rankers.md", "Profiles", "sh")))
    assert len(first_pushed["items"]) <= 10  # it may be older than the catalogue, and so know no prices
    deployment.send([{"user": "shopper-0", "item": next(iter(seen))}])
    worker.wait(events=3001, lag=0)
    pushed = deployment.lists()["shopper-0"]
    for groceries in (asked, deployment.lists("candidates.groceries")["shopper-0"]):
        categories = [str(features[item]["category"]) for item in groceries["items"]]
        assert 0 < len(categories) <= 10
        assert max(map(categories.count, categories)) <= 2

    best = pushed["items"][0]
    call(worker, "/events", {"type": "item", "item": best, "hidden": True})
    wait_for(lambda: best not in deployment.lists()["shopper-0"]["items"], "the list on the topic to be replaced")
    assert best not in worker.get("/candidates/shopper-0")["items"]


def test_ops_see_an_outage_in_the_lag_and_a_bad_release_in_dead_letters_and_mend_both(deployment, shell):
    check_lag = blocks("operations.md", "Lag", "sh")[0]
    worker = deployment.serve()
    deployment.send([{"user": f"u{n}", "item": f"i{n % 7}"} for n in range(50)])
    worker.wait(events=50, lag=0)
    assert shell(check_lag).split()[-3:] == ["all", "0", "0.0"]

    worker.stop(signal.SIGTERM)
    deployment.send([{"user": f"u{n}", "item": f"i{n % 9}"} for n in range(150)])
    deployment.send([{"user": "renamed", "sku": "i1"}] * 3)
    table = shell(check_lag, status=3)
    assert table.split()[-3:-1] == ["all", "153"]
    assert table.split("\n")[0].split() == blocks("operations.md", "Lag", "text")[0].split("\n")[0].split()

    worker.start().wait(START_SECONDS, events=200, lag=0, dead_letters={"missing_id": 3})
    assert "`item` is missing" in shell(*blocks("runbook.md", "Runbook", "sh"))
    assert "freshrecall_lag_records 0.0" in shell(*blocks("operations.md", "Metrics", "sh"))

    worker.stop(signal.SIGTERM)
    worker.arguments += ["--set", "fields.item=sku"]
    worker.start().wait(START_SECONDS)
    shell("freshrecall dead-letters --resend")
    worker.wait(events=203, lag=0)
    (status,) = values(shell(*blocks("operations.md", "Status", "sh")))
    assert (status["ready"], status["events"], status["users"], status["items"]) == (True, 203, 151, 9)
