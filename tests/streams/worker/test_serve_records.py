"""What one running worker does with each kind of record. The tests share it, and each has its own users."""

import json

import pytest

from freshrecall.streams.clock import now_ms
from tests.support.clicks import EPOCH_MS, clicks
from tests.support.workers import Deployment, wait_for

CODECS = ["gzip", "snappy", "lz4", "zstd"]
BAD = [
    (b"not json", "not_json"),
    (b"\xff\xfe\x00", "not_json"),
    (None, "empty"),
    (b'{"user": ["u1"], "item": "i1"}', "wrong_type"),
    (b'{"item": "i1"}', "missing_id"),
    (b'{"user": "", "item": "i1"}', "missing_id"),
    (b'{"user": "u1", "item": "i1", "ts": NaN}', "not_json"),
    (b'{"user": "u1", "item": "i1", "ts": "2999-01-01"}', "future_time"),
    (b'{"user": "u1", "item": "i1", "note": "%s"}' % (b"x" * 900_000), "too_large"),
    (b'{"type": "item", "item": "i1", "features": %s1%s}' % (b'{"a":' * 5000, b"}" * 5000), "too_deep"),
    (b'{"type": "request", "user": "u1"}', "unknown_type"),
]


@pytest.fixture(scope="module")
def site(brokers, tmp_path_factory):
    with Deployment(brokers, tmp_path_factory.mktemp("records")) as site:
        site.main = site.serve(
            "--channels", "itemcf,two_tower", "--set", "profiles.short.k=5", "--set", "worker.max_owed_lists=50"
        )
        site.send(clicks(5000))
        site.main.wait(events=5000, lag=0)
        yield site


def learned(site):
    return site.main.wait(lag=0)["events"]


def replies(site, *ids):
    def found():
        answers = {reply["request"]: reply for reply in (json.loads(m.value()) for m in site.read("replies"))}
        return answers if answers.keys() >= set(ids) else None

    return wait_for(found, f"replies to {ids}")


def dead_letters(site, *arguments):
    return site.command("dead-letters", *arguments).stdout


def test_each_user_gets_a_list_on_each_profiles_topic_and_the_group_lag_is_zero(site):
    seen = {}
    for click in clicks(5000):
        seen.setdefault(click["user"], set()).add(click["item"])
    for role, k in [("candidates", 50), ("candidates.short", 5)]:
        lists = site.lists(role)
        for user, items in seen.items():
            assert len(lists[user]["items"]) == len(lists[user]["scores"]) == k
            assert items.isdisjoint(lists[user]["items"])
    assert site.group_lag(site.prefix, "events") == 0
    assert "not compacted" not in site.main.log()


def test_bad_records_become_dead_letters_with_their_bytes_and_their_neighbours_go_on(site):
    before = learned(site)
    good = b'{"user": "neighbour", "item": "i1"}'
    site.send([record for value, _ in BAD for record in (value, good)], partition=3)
    assert learned(site) == before + len(BAD)
    originals = {message.offset(): message.value() for message in site.read("events") if message.partition() == 3}
    letters = [(m.value(), dict(m.headers())) for m in site.read("dead-letters")]
    letters = [(value, headers) for value, headers in letters if headers["topic"].decode() == site.topic("events")]
    assert [(value, headers["cause"].decode()) for value, headers in letters] == BAD
    assert all(
        originals[int(headers["offset"])] == value and headers["partition"] == b"3" for value, headers in letters
    )
    assert site.main.status()["dead_letters"]["not_json"] == 3
    assert "1 too_deep" in dead_letters(site)
    (listed,) = map(json.loads, dead_letters(site, "--json", "--cause", "future_time").splitlines())
    assert (listed["value"].encode(), listed["resent"]) == (BAD[7][0], False)


def test_a_late_event_is_learned_and_a_retry_counts_once(site):
    before = learned(site)
    retried = {"user": "retrier", "item": "i5", "id": "once"}
    site.send([retried, {"user": "latecomer", "item": "i6", "ts": EPOCH_MS - 10**10}])
    assert learned(site) == before + 2
    site.send([retried], key=None)
    assert learned(site) == before + 2
    assert "i6" not in site.lists()["latecomer"]["items"]


def test_a_bots_clicks_share_few_lists_and_count_for_less_than_twenty_people(site):
    before = site.main.wait(lag=0)
    burst = [{"user": "bot", "item": "spam"}] * 30_000 + [{"user": f"fan {n}", "item": "liked"} for n in range(20)]
    site.send(burst, producer=site.producer(linger_ms=60_000))  # in full batches, however slowly this process runs
    after = site.main.wait(events=before["events"] + 30_020, lag=0)
    assert after["lists"] - before["lists"] < 3000
    assert site.main.get("/candidates/stranger?channels=trending")["items"][0] == "liked"


@pytest.mark.parametrize("codec", CODECS)
def test_every_codec_is_read_on_every_input_topic(site, codec):
    before = site.main.wait(lag=0)
    producer, padding = site.producer(compression_type=codec), "a" * 2000  # or the batch is sent uncompressed
    site.send([{"user": codec, "item": "i1", "pad": padding}], producer=producer)
    site.send([{"item": "i1", "features": {"codec": codec, "pad": padding}}], "catalog", producer=producer)
    site.send([{"id": codec, "user": "u1", "k": 3, "exclude": [padding[:500]] * 4}], "requests", producer=producer)
    site.main.wait(events=before["events"] + 1, seq=before["seq"] + 2, lag=0)
    assert len(replies(site, codec)[codec]["items"]) == 3


def test_aborted_transactions_are_not_learned_and_leave_no_lag(site):
    before = site.main.wait(lag=0)
    producer = site.producer(transactional_id=site.prefix)
    producer.init_transactions(60)
    for name in ["aborted-1", "committed", "aborted-2"]:
        producer.begin_transaction()
        site.send([{"user": name, "item": "i1"}] * 3, producer=producer, partition=0)
        site.send([{"item": name, "features": {"a": 1}}], "catalog", producer=producer)
        site.send([{"id": name, "user": "u1"}], "requests", producer=producer, partition=0)
        (producer.commit_transaction if name == "committed" else producer.abort_transaction)(60)
    site.send([{"id": "after", "user": "u1"}], "requests", partition=0)
    site.main.wait(events=before["events"] + 3, seq=before["seq"] + 4, lag=0)
    assert site.group_lag(site.prefix, "events") == site.group_lag(site.prefix, "catalog") == 0
    answered = replies(site, "committed", "after")
    assert not {"aborted-1", "aborted-2"} & (answered.keys() | site.lists().keys())
    wait_for(lambda: site.group_lag(f"{site.prefix}-requests", "requests") == 0, "requests to be committed")


def test_requests_get_replies_and_bad_ones_get_the_cause(site):
    first = site.lists()["u1"]["items"][0]
    requests = [
        {"type": "request", "id": "plain", "user": "u1", "k": 7, "exclude": [first]},
        None,
        {"id": "basket", "items": ["i1", "i2"], "profile": "short"},
        {"id": "no channel", "user": "u1", "channels": ["ffm"]},
        {"id": "no profile", "user": "u1", "profile": "absent"},
        {"id": "no k", "user": "u1", "k": 0},
        {"id": "stranger", "user": "never seen"},
    ]
    site.send(requests, "requests", partition=1)
    answers = replies(site, *(request["id"] for request in requests if request))
    assert (answers["plain"]["user"], len(answers["plain"]["items"])) == ("u1", 7)
    assert first not in answers["plain"]["items"]
    assert (answers["basket"]["user"], len(answers["basket"]["items"])) == (None, 5)
    assert len(answers["stranger"]["items"]) == 50
    for name, word in [("no channel", "ffm"), ("no profile", "absent"), ("no k", "`k`")]:
        assert answers[name]["items"] == []
        assert word in answers[name]["error"]["message"]
    assert site.main.status()["dead_letters"]["bad_request"] == 3


def test_forget_leaves_a_tombstone_on_every_list_topic_and_a_later_click_a_new_list(site):
    site.send([{"user": "shy", "item": "i1"}, {"user": "shy", "item": "i2"}, {"type": "forget", "user": "shy"}])
    site.main.wait(lag=0)
    assert site.lists()["shy"] is site.lists("candidates.short")["shy"] is None
    assert site.main.get("/users/shy/history")["history"] == []
    site.send([{"user": "shy", "item": "i3", "kind": "impression"}])
    site.main.wait(lag=0)
    assert len(site.lists()["shy"]["items"]) == 50


@pytest.mark.parametrize("way", ["hidden", "deleted", "expires"])
def test_lists_that_hold_a_withdrawn_item_are_replaced_and_refilled(site, way):
    item = site.lists("candidates.short")["u150"]["items"][0]
    before = site.lists()
    site.send([{"item": item, way: now_ms() + 1500 if way == "expires" else True}], "catalog")

    def holders(role):
        return [user for user, candidates in site.lists(role).items() if candidates and item in candidates["items"]]

    wait_for(lambda: not holders("candidates") and not holders("candidates.short"), "the lists to be replaced")
    after = site.lists()
    assert len(after["u150"]["items"]) == 50
    assert after["u150"]["seq"] > before["u150"]["seq"]


def test_records_behind_an_open_transaction_show_their_age_and_the_cause(site):
    before = learned(site)
    producer = site.producer(transactional_id=f"{site.prefix}-open")
    producer.init_transactions(60)
    producer.begin_transaction()
    site.send([{"user": "undecided", "item": "i1"}], producer=producer, partition=2)
    site.send(clicks(1000, first=10_000), partition=2)
    assert wait_for(lambda: (lags := site.main.status()["lags"])["seconds"] > 1 and lags)["stage"] == "transaction"
    shown = site.command("lag", "--max-seconds", 1)
    assert (shown.returncode, "holds back 1,001 records" in shown.stdout) == (3, True)
    producer.commit_transaction(60)
    assert site.main.wait(events=before + 1001, lag=0)["lags"]["stalled"] is False
