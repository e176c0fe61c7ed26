"""`send` is run again on Apache Kafka. An event counts once if it is on the topic under one id."""

import json
import signal
from collections import Counter

import pytest
from confluent_kafka.admin import AdminClient

from freshrecall.ops.cli import INTERRUPTED, main
from freshrecall.state.errors import FreshrecallError
from freshrecall.streams.kafka.bookmark import Bookmark
from freshrecall.streams.kafka.sender import Sender
from tests.support.workers import wait_for

START = 1_700_000_000_000
WINDOW, STRETCH = 40, 10


def rows(count, timed=True):
    """Each row is there twice."""
    return [
        {"user": "u", "item": f"i{n // 2 * 7 % 101}"} | ({"ts": START + n // 2} if timed else {}) for n in range(count)
    ]


@pytest.fixture
def send(deployment, tmp_path, capfd):
    """Gives all that is then on the events topic. `send.notes` is standard error."""

    def send(records, *flags, status=0, window=WINDOW):
        (path := tmp_path / "log.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
        where = "--brokers", deployment.brokers, "--prefix", deployment.prefix
        code = main(["send", str(path), *where, "--set", f"model.retry_window={window}", *map(str, flags)])
        send.notes = capfd.readouterr().err
        assert code == status, send.notes
        return [json.loads(message.value()) for message in deployment.read("events")]

    return send


@pytest.fixture
def fail(monkeypatch):
    """Has `action` happen once, just before the given call of a method."""

    def fail(owner, method, call, action):
        original, calls = getattr(owner, method), Counter()

        def counted(*arguments):
            calls[method] += 1
            if calls[method] == call:
                action()
            return original(*arguments)

        monkeypatch.setattr(owner, method, counted)

    return fail


def crash():
    raise FreshrecallError("Kafka denies access")


def counted(sent):
    return len({event["id"] for event in sent if "id" in event})


@pytest.mark.parametrize("timed", [True, False])
def test_a_send_that_died_repeats_at_most_one_stretch_and_under_the_same_ids(send, fail, timed):
    fail(Bookmark, "write", 8, crash)
    assert len(send(rows(100, timed), status=1)) == 70 > WINDOW
    sent = send(rows(100, timed))
    assert (len(sent), counted(sent)) == (100 + STRETCH, 100)
    assert send(rows(100, timed)) == sent
    assert "nothing new to send" in send.notes


def test_ctrl_c_leaves_nothing_to_repeat(send, fail):
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)  # a job in the background ignores it
    try:
        fail(Sender, "send", 3, lambda: signal.raise_signal(signal.SIGINT))
        assert len(send(rows(100), status=INTERRUPTED)) == 30
    finally:
        signal.signal(signal.SIGINT, usual)
    assert len(sent := send(rows(100))) == counted(sent) == 100


@pytest.mark.parametrize("timed", [True, False])
def test_a_file_that_has_grown_sends_only_its_new_rows(send, timed):
    send(rows(45, timed))
    assert len(sent := send(rows(100, timed))) == counted(sent) == 100


def test_an_edited_file_is_sent_only_if_the_workers_will_know_its_old_events(send):
    late = [*rows(50), {"user": "late", "item": "i", "ts": START + 3}]
    send(rows(50))
    assert len(send(late, status=1)) == 50
    assert "--again" in send.notes
    assert counted(send(late, window=1000)) == 51
    send(rows(50, timed=False))
    send([*rows(20, timed=False), {"user": "other", "item": "i"}], window=1000, status=1)


def test_a_deliberate_second_send_counts_again_and_can_itself_be_resumed(send, fail):
    send(rows(30))
    fail(Bookmark, "write", 3, crash)
    send(rows(30), "--again", status=1)
    assert counted(send(rows(30), "--again")) == 60
    assert counted(send(rows(30), "--again")) == 90


def test_a_topic_that_was_made_again_gets_everything(send, deployment):
    send(rows(30))
    admin, topic = AdminClient({"bootstrap.servers": deployment.brokers}), deployment.topic("events")
    admin.delete_topics([topic])[topic].result()
    wait_for(lambda: topic not in admin.list_topics(timeout=10).topics)
    assert len(send(rows(30))) == 30


def test_a_forget_is_never_repeated_after_later_events_of_its_user(send, fail):
    log = [*rows(2), {"type": "forget", "user": "u"}, *rows(4)[2:]]
    fail(Sender, "flush", 2, crash)
    send(log, status=1)
    assert sum(record.get("type") == "forget" for record in send(log)) == 1


def test_changed_tables_and_files_without_events_are_sent_each_time(send, deployment, tmp_path):
    for price in (5, 5, 9, 5):
        (tmp_path / "items.csv").write_text(f"item,price\ni,{price}\n")
        send(rows(2), "--items", tmp_path / "items.csv")
    assert [json.loads(message.value())["features"]["price"] for message in deployment.read("catalog")] == [5, 9, 5]
    send([{"type": "forget", "user": "u"}])
    assert len(send([{"type": "forget", "user": "u"}])) == 4


def test_a_user_who_may_not_keep_progress_is_told_and_relies_on_ids(send, fail):
    send(rows(10))
    fail(Bookmark, "read", 1, crash)
    sent = send(rows(10))
    assert (len(sent), counted(sent), "no progress is kept" in send.notes) == (20, 10, True)
